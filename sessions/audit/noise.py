"""How far two sound computations of the same log-probabilities can lie apart.

A near-tie is a difference in log-probability that rounding alone can reverse. A token's excess is
how far it lies outside the tokens that its sampling allows. A spread is the root mean square of
the changes between two scorings.
"""

import math
import statistics
from collections import deque
from collections.abc import Sequence

from specview.sessions.audit.scores import TokenScore
from specview.sessions.model.session import Launch

# In log-probability. A bfloat16 logit between 16 and 32 moves in steps of 0.125, and checking
# several tokens at once rounds differently from making them one by one.
NEAR_TIE = 0.3
NEAR_TIE_IN_FLOAT32 = 0.01
COARSEST_NEAR_TIE = 2.0  # a larger difference is no rounding
SPREADS_IN_A_NEAR_TIE = 3
# Rounding may pass a near-tie at this share of tokens, and n near-ties at this share over n**5.
# That tail is far heavier than a normal one, since a MoE router now and then picks another expert.
SHARE_PAST_A_NEAR_TIE = 0.01
_TAIL_POWER = 5
_MEDIAN_MISSES_IN_A_NEAR_TIE = 5  # a near-tie that went the other way has a median of 0.6 spreads
_MOST_WIDENING = 3
_FEWEST_MISSES = 5
_MISSES_KEPT = 200
_WIDEST_GAP_COMPARED = 5.0  # a token further behind the favourite seldom matters
_FLOAT32 = {"float32", "torch.float32", "--dtype=float32"}


def least_near_tie(launch: Launch | None) -> float:
    """The near-tie that the launch's data type alone calls for."""
    if launch and launch.ready:
        words = [*launch.started.command, *launch.ready.details.values()]
        if not _FLOAT32.isdisjoint(words):
            return NEAR_TIE_IN_FLOAT32
    return NEAR_TIE


class RoundingNoise:
    """Estimates the near-tie from the data. It never goes below that of the data type."""

    def __init__(self, least: float) -> None:
        self.least = least
        self.between_scorings = 0.0
        self._in_plain_tokens = 0.0
        self._misses: deque[float] = deque(maxlen=_MISSES_KEPT)

    @property
    def near_tie(self) -> float:
        measured = max(self.least, self.between_scorings)
        # Misses far past that are a fault that plain tokens share, and must not excuse themselves.
        widest = min(_MOST_WIDENING * measured, COARSEST_NEAR_TIE)
        return max(measured, min(self._in_plain_tokens, widest))

    def compare(self, first: Sequence[TokenScore], second: Sequence[TokenScore]) -> None:
        """Learns from two scorings of one text, by the gap between each position's best two."""
        changes = []
        for before, after in zip(first, second, strict=False):
            if len(before.top_ids) < 2:
                continue
            gap = before.top_logprobs[0] - before.top_logprobs[1]
            best = after.logprob_of(before.top_ids[0])
            runner_up = after.logprob_of(before.top_ids[1])
            if gap <= _WIDEST_GAP_COMPARED and best is not None and runner_up is not None:
                changes.append(abs(best - runner_up - gap))
        if changes:
            spread = math.sqrt(statistics.fmean(change**2 for change in changes))
            near_tie = max(SPREADS_IN_A_NEAR_TIE * spread, *changes)
            self.between_scorings = max(self.between_scorings, near_tie)

    def add_plain_misses(self, excesses: Sequence[float]) -> None:
        """Learns from tokens that no draft touched, by how far they lay outside what is allowed."""
        self._misses.extend(excess for excess in excesses if excess > 0)
        if len(self._misses) >= _FEWEST_MISSES:
            self._in_plain_tokens = _MEDIAN_MISSES_IN_A_NEAR_TIE * statistics.median(self._misses)


def chance_by_rounding(excess: float, near_tie: float) -> float:
    """An upper bound on the chance that rounding alone leaves a token that far outside."""
    if excess <= near_tie:
        return 1.0
    return SHARE_PAST_A_NEAR_TIE * (near_tie / excess) ** _TAIL_POWER
