"""From what a drafter would guess at each point of an answer to the rounds that it would make.

The prefill gives the first token. Each later round starts where the one before it ended.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from specview.sessions.model.tally import Tally
from specview.sessions.whatif.answers import RecordedAnswer

LONGEST_DRAFT = 255  # a length is kept in a byte


class ReplayedRound(NamedTuple):
    """One round of a replayed drafter."""

    start: int  # the place in the answer of the draft's first token
    draft: str
    accepted: int


class Guesses:
    """A draft for each place in the answer. A smaller k takes the first tokens of each."""

    def __init__(self, answer: str, drafts: Sequence[str]) -> None:
        self.drafts = drafts
        self._sizes = bytes(map(len, drafts))
        self._accepted_by_place: dict[int, int] = {}  # tokens accepted, for each place that has any
        for at, (draft, token) in enumerate(zip(drafts, answer, strict=True)):
            if at and draft[:1] == token:
                self._accepted_by_place[at] = right_tokens(draft, answer, at)

    def rounds(self, k: int) -> Iterator[ReplayedRound]:
        at = 1
        while at < len(self.drafts):
            accepted = min(self._accepted_by_place.get(at, 0), k)
            yield ReplayedRound(at, self.drafts[at][:k], accepted)
            at += accepted + 1

    def outcomes(self, k: int) -> Counter[tuple[int, int]]:
        """Counts the rounds at that k by their tokens drafted and tokens accepted.

        It gives what counting `rounds(k)` would, but visits only the places with an accepted token.
        """
        sizes = self._sizes.translate(_capped_at(k))
        outcomes = []
        misses = bytearray()  # the draft's size, for each round that accepts nothing
        start = 1
        for at, right in self._accepted_by_place.items():
            if at >= start:
                accepted = right if right < k else k
                outcomes.append((sizes[at], accepted))
                misses += sizes[start:at]  # each place between two hits is a round of its own
                start = at + accepted + 1
        misses += sizes[start:]
        counts = Counter(outcomes)
        for size in set(misses):
            counts[size, 0] = misses.count(size)
        return counts


@cache
def _capped_at(k: int) -> bytes:
    """A table for `bytes.translate` that lowers each size to at most k."""
    return bytes(min(size, k) for size in range(LONGEST_DRAFT + 1))


# A guesser drafts one answer at some ks. It is given answers in order, and may remember them.
Guesser = Callable[[RecordedAnswer, Sequence[int]], dict[int, Guesses]]


def right_tokens(draft: str, answer: str, at: int) -> int:
    """How many of the draft's first tokens the answer has from that place on."""
    if answer.startswith(draft, at):
        return len(draft)
    count = 0
    tokens_left = len(answer) - at
    while count < tokens_left and draft[count] == answer[at + count]:
        count += 1
    return count


def tally_of(outcomes: Counter[tuple[int, int]]) -> Tally:
    """Adds up the outcomes. As in vLLM, a round without a draft is not counted."""
    tally = Tally()
    for (drafted, accepted), count in outcomes.items():
        if not drafted:
            continue
        tally.widen(drafted)
        tally.rounds += count
        tally.drafted += count * drafted
        tally.accepted += count * accepted
        for position in range(min(accepted + 1, drafted)):
            tally.reached_at[position] += count
            if position < accepted:
                tally.accepted_at[position] += count
    return tally
