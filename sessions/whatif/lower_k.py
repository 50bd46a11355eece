"""What the recorded drafter would have done at a lower k, from its rounds alone.

The rounds say of each token whether the drafter guessed it, and from how deep in a draft. A lower k
meets the same tokens at other depths. Two things are not recorded, and are filled in from the rates
by position: whether a bonus token would have been guessed, and whether a token that was missed deep
in a draft would have been guessed at the start of one.
"""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from specview.sessions.model.tally import Tally

Outcome = tuple[int, int]  # of a round: the tokens verified, and those accepted
_Token = tuple[int, bool | None]  # its depth in the draft, and whether it was guessed
_ROUNDS_MADE_UP = 50_000
_ROUNDS_FOR_ERROR = 5000
# The largest errors on AMD's sweeps. A lower k also narrows a block, which changes its guesses.
ERROR_IN_TURN = 0.04
ERROR_OF_A_BLOCK = 0.12
# The draft model and the copying methods guess from the text alone, so depth does not matter.
_STATELESS = ("draft_model", "ngram", "ngram_gpu", "suffix")


class LowerK:
    """Estimates the rounds at a lower k, from a recorded drafter's rates by position."""

    def __init__(self, tally: Tally, method: str | None) -> None:
        reached = [tally.rounds, *tally.accepted_at]
        if tally.reached_known:
            reached = tally.reached_at
        rates = [hits / max(n, 1) for hits, n in zip(tally.accepted_at, reached, strict=False)]
        deepest = max((at for at, n in enumerate(reached[: len(rates)]) if n), default=0)
        self._bonus = rates[deepest]  # the chance of guessing a bonus token
        # A rate that rises with depth shows easier text, not a better drafter.
        self._rates = [*itertools.accumulate(rates, min)]
        self._stateless = method in _STATELESS
        in_turn = self._stateless or method in ("mtp", "eagle", "eagle3")
        self._usual_error = ERROR_IN_TURN if in_turn else ERROR_OF_A_BLOCK

    def error(self, rounds: Sequence[Outcome], k: int) -> float:
        """The estimate's error, as a share of the accepted length.

        It is the method's usual error, or more if it matters whether bonus tokens are guessed.
        """

        def accepted_length(bonus: float) -> float:
            outcomes = self.outcomes(rounds[:_ROUNDS_FOR_ERROR], k, bonus)
            return 1 + fmean([accepted for _, accepted in outcomes] or [0])

        never, always = accepted_length(0), accepted_length(1)
        return max(abs(always - never) / (always + never), self._usual_error)

    def outcomes(
        self, rounds: Iterable[Outcome], k: int, bonus: float | None = None
    ) -> Iterator[Outcome]:
        """The rounds of one answer at that k. Chances are spread evenly, never drawn."""
        if bonus is None:
            bonus = self._bonus
        depth = 0
        owed = 0.5  # chances add up here, and each whole one makes a hit
        for recorded_depth, guessed in _tokens(rounds):
            if depth == k or (recorded_depth < 0 and not depth):
                yield depth, depth
                depth = 0
                continue
            chance = bonus if guessed is None else self._chance(recorded_depth, guessed, depth)
            hit, owed = divmod(owed + chance, 1)
            if hit:
                depth += 1
            else:
                yield k, depth
                depth = 0
        if depth:
            yield k, depth

    def _chance(self, recorded_depth: int, guessed: bool, depth: int) -> float:
        """The chance of guessing a token at `depth`, given how it went at the recorded one."""
        if self._stateless or recorded_depth < 0:
            return guessed
        then, now = self._rates[recorded_depth], self._rates[depth]
        if guessed:
            return now / then if now < then else 1.0
        return (now - then) / (1 - then) if now > then else 0.0


def made_up_rounds(tally: Tally) -> tuple[Sequence[Outcome], float]:
    """Rounds that add up to totals, in a seeded order, and how many each stands for."""
    scale = max(tally.rounds / _ROUNDS_MADE_UP, 1)
    k = len(tally.accepted_at)
    at_least = [round(count / scale) for count in (tally.rounds, *tally.accepted_at, 0)]
    exactly = Counter({(k, n): at_least[n] - at_least[n + 1] for n in range(k + 1)})
    rounds = list(exactly.elements())
    random.Random(0).shuffle(rounds)
    return rounds, scale


def _tokens(rounds: Iterable[Outcome]) -> Iterator[_Token]:
    """Yields each token of the answer. One that had no draft has a depth of -1."""
    for verified, accepted in rounds:
        for depth in range(accepted):
            yield depth, True
        if not verified:
            yield -1, False
        elif accepted < verified:
            yield accepted, False
        else:  # a bonus token, which the drafter never tried
            yield accepted, None
