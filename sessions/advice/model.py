"""Speed-up at every k from a few measured ones: accepted length over the cost of a round.

Cost is linear in k between measured points. Accepted length comes from the per-position curve of
the next larger k, corrected: a shorter draft does better than that curve's first positions say,
as more of its rounds start inside easy text. The next smaller k shows by how much.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

WORTH_DRAFTING = 0.30  # the acceptance rate at which a position usually pays for itself
# With one k measured, what a round costs beyond a decode step may be all fixed or all per token.
_FIXED_SHARE = 0.5


class MeasuredK(NamedTuple):
    """The speed-up at one k, and the acceptance rate of each of its positions."""

    k: int
    speedup: float
    per_position: tuple[float, ...]

    def length_at(self, k: int) -> float:
        """The accepted length that its first k positions add up to."""
        return 1 + sum(self.per_position[:k])

    @property
    def cost(self) -> float:
        """The time of one round, in decode steps."""
        return self.length_at(self.k) / self.speedup


class Prediction(NamedTuple):
    k: int
    speedup: float | None
    measured: bool  # the speed-up was timed at this k, and not predicted
    accepted_length: float | None


def ks_to_launch(ks: Collection[int]) -> list[int]:
    """The smallest and the largest k. With the baseline, they are all that a prediction needs."""
    return sorted({min(ks), max(ks)}) if ks else []


def predict(points: Iterable[MeasuredK]) -> list[Prediction]:
    """A prediction for each k from 1 to the largest measured. Takes one point for each k."""
    measured = {point.k: point for point in points if point.k > 0 and point.speedup > 0}
    with_rates = [measured[k] for k in sorted(measured) if measured[k].per_position]
    predictions = []
    for k in range(1, max(measured, default=0) + 1):
        point = measured.get(k)
        if point is None:
            predictions.append(_predict_untimed(k, with_rates))
        else:
            length = point.length_at(k) if point.per_position else None
            predictions.append(Prediction(k, point.speedup, True, length))
    return predictions


def best_k(predictions: Iterable[Prediction], among: Collection[int] | None = None) -> int:
    """The fastest k, or 0 if none beats the baseline. The smallest k wins a tie."""
    speedups = {0: 1.0}
    for prediction in predictions:
        if prediction.speedup and (among is None or prediction.k in among):
            speedups[prediction.k] = prediction.speedup
    return max(sorted(speedups), key=lambda k: speedups[k])


def k_by_acceptance(per_position: Sequence[float]) -> int:
    """The number of positions worth drafting: a rule of thumb for when no speed is known."""
    return max(sum(rate >= WORTH_DRAFTING for rate in per_position), 1)


def _predict_untimed(k: int, points: Sequence[MeasuredK]) -> Prediction:
    """Predicts a k that was not timed. The points are in order of k."""
    above = [point for point in points if point.k > k]
    if not above:
        return Prediction(k, None, False, None)
    below = [point for point in points if point.k < k]
    high = above[0]
    length = high.length_at(k)
    if below:
        low = below[-1]
        nearness = (high.k - k) / (high.k - low.k)
        # How far the higher k's curve is off at the lower k, where the length is known.
        correction = low.length_at(low.k) / high.length_at(low.k)
        length *= 1 + nearness * (correction - 1)
        cost = _cost_on_line(k, low, high)
    elif len(above) > 1:
        # Extend the line downwards, but no lower than a cost that is all per token.
        without_fixed_cost = 1 + (high.cost - 1) * k / high.k
        cost = max(_cost_on_line(k, high, above[1]), min(without_fixed_cost, high.cost))
    else:
        cost = 1 + (high.cost - 1) * (_FIXED_SHARE + (1 - _FIXED_SHARE) * k / high.k)
    return Prediction(k, length / cost, False, length)


def _cost_on_line(k: int, low: MeasuredK, high: MeasuredK) -> float:
    return low.cost + (high.cost - low.cost) * (k - low.k) / (high.k - low.k)
