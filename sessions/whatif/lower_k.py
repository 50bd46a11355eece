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
_ROUNDS_MADE_UP, _ROUNDS_FOR_ERROR = 50_000, 5000
# The largest errors on AMD's sweeps. A lower k also narrows a block, which changes its guesses.
ERROR_IN_TURN, ERROR_OF_A_BLOCK = 0.04, 0.12
# The draft model and the copying methods guess from the text alone, so depth does not matter.
_STATELESS = ("draft_model", "ngram", "ngram_gpu", "suffix")


class LowerK:
    def __init__(self, tally: Tally, method: str | None) -> None:
        reached = [tally.rounds, *tally.accepted_at]
        if tally.reached_known:
            reached = tally.reached_at
        rates = [hits / max(n, 1) for hits, n in zip(tally.accepted_at, reached, strict=False)]
        deepest = max((at for at, n in enumerate(reached[: len(rates)]) if n), default=0)
        self._bonus = rates[deepest]
        # A rate that rises with depth shows easier text, not a better drafter.
        self._rates = [*itertools.accumulate(rates, min)]
        self._stateless = method in _STATELESS
        in_turn = self._stateless or method in ("mtp", "eagle", "eagle3")
        self._usual_error = ERROR_IN_TURN if in_turn else ERROR_OF_A_BLOCK

    def error(self, rounds: Sequence[Outcome], k: int) -> float:
        """A share of the accepted length: the method's usual, or what bonus tokens leave open."""
        never, always = (
            1 + fmean([n for _, n in self.outcomes(rounds[:_ROUNDS_FOR_ERROR], k, bonus)] or [0])
            for bonus in (0, 1)
        )
        return max(abs(always - never) / (always + never), self._usual_error)

    def outcomes(
        self, rounds: Iterable[Outcome], k: int, bonus: float | None = None
    ) -> Iterator[Outcome]:
        """The rounds of one answer at that k. Chances are spread evenly, never drawn."""
        depth, owed, bonus = 0, 0.5, self._bonus if bonus is None else bonus
        for was_at, guessed in _tokens(rounds):
            if depth == k or (was_at < 0 and not depth):
                yield depth, depth
                depth = 0
                continue
            chance = bonus if guessed is None else self._chance(was_at, guessed, depth)
            hit, owed = divmod(owed + chance, 1)
            if not hit:
                yield k, depth
            depth = depth + 1 if hit else 0
        if depth:
            yield k, depth

    def _chance(self, was_at: int, guessed: bool, depth: int) -> float:
        if self._stateless or was_at < 0:
            return guessed
        then, now = self._rates[was_at], self._rates[depth]
        if guessed:
            return now / then if now < then else 1.0
        return (now - then) / (1 - then) if now > then else 0.0


def made_up_rounds(tally: Tally) -> tuple[Sequence[Outcome], float]:
    """Rounds that add up to totals, in a seeded order, and how many each stands for."""
    scale, k = max(tally.rounds / _ROUNDS_MADE_UP, 1), len(tally.accepted_at)
    at_least = [round(count / scale) for count in (tally.rounds, *tally.accepted_at, 0)]
    exactly = Counter({(k, n): at_least[n] - at_least[n + 1] for n in range(k + 1)})
    rounds = list(exactly.elements())
    random.Random(0).shuffle(rounds)
    return rounds, scale


def _tokens(rounds: Iterable[Outcome]) -> Iterator[_Token]:
    """A token for which there was no draft has a depth of -1."""
    for verified, accepted in rounds:
        for depth in range(accepted):
            yield depth, True
        yield (accepted, False if accepted < verified else None) if verified else (-1, False)
