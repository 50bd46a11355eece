"""Speed-up at every k from a few measured ones: accepted length over the cost of a round.

Cost is linear in k between measured points. Accepted length comes from the per-position curve of
the next larger k, corrected: a shorter draft does better than that curve's first positions say,
as more of its rounds start inside easy text. The next smaller k shows by how much.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

WORTH_DRAFTING = 0.30
# With one k measured, what a round costs beyond a plain step may be all fixed or all per token.
_FIXED_SHARE = 0.5


class MeasuredK(NamedTuple):
    k: int
    speedup: float
    per_position: tuple[float, ...]

    def length_at(self, k: int) -> float:
        return 1 + sum(self.per_position[:k])

    @property
    def cost(self) -> float:
        """Of one round, in plain steps."""
        return self.length_at(self.k) / self.speedup


class Prediction(NamedTuple):
    k: int
    speedup: float | None
    measured: bool
    accepted_length: float | None


def ks_to_launch(ks: Collection[int]) -> list[int]:
    """Besides the baseline, these are all that a prediction needs."""
    return sorted({min(ks), max(ks)}) if ks else []


def predict(points: Iterable[MeasuredK]) -> list[Prediction]:
    """For k from 1 to the largest measured, from one point for each k."""
    at = {point.k: point for point in points if point.k > 0 and point.speedup > 0}
    curves = [at[k] for k in sorted(at) if at[k].per_position]
    return [
        Prediction(k, at[k].speedup, True, at[k].length_at(k) if at[k].per_position else None)
        if k in at
        else _predict_one(k, curves)
        for k in range(1, max(at, default=0) + 1)
    ]


def best_k(predictions: Iterable[Prediction], among: Collection[int] | None = None) -> int:
    """0 means: do not speculate. Of equals, the smallest k."""
    speedups = {
        0: 1.0,
        **{p.k: p.speedup for p in predictions if p.speedup and (among is None or p.k in among)},
    }
    return max(sorted(speedups), key=speedups.__getitem__)


def k_by_acceptance(per_position: Sequence[float]) -> int:
    """A rule of thumb for when no speed is known."""
    return max(sum(rate >= WORTH_DRAFTING for rate in per_position), 1)


def _predict_one(k: int, points: Sequence[MeasuredK]) -> Prediction:
    above = [point for point in points if point.k > k]
    if not above:
        return Prediction(k, None, False, None)
    high, length = above[0], above[0].length_at(k)
    if low := next((point for point in reversed(points) if point.k < k), None):
        nearness = (high.k - k) / (high.k - low.k)
        length *= 1 + nearness * (low.length_at(low.k) / high.length_at(low.k) - 1)
        cost = _cost_on_line(k, low, high)
    elif len(above) > 1:
        without_fixed_cost = 1 + (high.cost - 1) * k / high.k
        cost = max(_cost_on_line(k, high, above[1]), min(without_fixed_cost, high.cost))
    else:
        cost = 1 + (high.cost - 1) * (_FIXED_SHARE + (1 - _FIXED_SHARE) * k / high.k)
    return Prediction(k, length / cost, False, length)


def _cost_on_line(k: int, low: MeasuredK, high: MeasuredK) -> float:
    return low.cost + (high.cost - low.cost) * (k - low.k) / (high.k - low.k)
