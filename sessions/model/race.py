"""A race, folded: the rounds that each drafter would have made, at every k up to the launched one.

A round starts where the one before it ended, so each drafter and k has its own next position. A
draft counts for those that are due at its position, and the others pass over it.
"""

import copy
from collections import Counter
from collections.abc import Sequence

from specview.sessions.model.events import RaceDrafts, RaceStarted

RoundCounts = Counter[tuple[int, int]]  # rounds, by their tokens drafted and tokens accepted
_ANSWERS_REMEMBERED = 256  # to tell an answer that was given before


class RaceCounts:
    """The rounds of some raced text, for each drafter and k."""

    def __init__(self, drafters: int, k: int) -> None:
        self.tokens = 0
        self.prefills = 0  # each gave an answer's first token, in a round with no draft
        self.by_drafter = [[RoundCounts() for _ in range(k)] for _ in range(drafters)]

    def outcomes(self, drafter: int, k: int) -> RoundCounts:
        return self.by_drafter[drafter][k - 1]

    def rounds(self, drafter: int, k: int) -> int:
        return self.outcomes(drafter, k).total() + self.prefills

    def add_position(self, position: int) -> None:
        self.tokens += 1
        if position == 1:
            self.tokens += 1
            self.prefills += 1

    def copy(self) -> "RaceCounts":
        twin = copy.copy(self)
        twin.by_drafter = [[counts.copy() for counts in by_k] for by_k in self.by_drafter]
        return twin


class RacedAnswer:
    """One answer's share of a race."""

    def __init__(self, drafters: int, k: int) -> None:
        self.counts = RaceCounts(drafters, k)
        self.position = 0  # of its newest drafts
        self.digest = 0  # equal for answers whose drafts all fared the same
        self._next_round = [[0] * k for _ in range(drafters)]

    def add(self, event: RaceDrafts, total: RaceCounts | None = None) -> None:
        """Counts the rounds that start at that position, and adds them to `total` too."""
        position = self.position = event.position
        sums = [self.counts, total] if total else [self.counts]
        for counts in sums:
            counts.add_position(position)
        for drafter, draft in enumerate(event.drafts):
            self.digest = hash((self.digest, draft.accepted))
            next_round = self._next_round[drafter]
            for index, start in enumerate(next_round):
                if start <= position:
                    k = index + 1
                    accepted = min(draft.accepted, k)
                    next_round[index] = position + accepted + 1
                    for counts in sums:
                        counts.by_drafter[drafter][index][min(draft.drafted, k), accepted] += 1

    def copy(self) -> "RacedAnswer":
        twin = copy.copy(self)
        twin.counts = self.counts.copy()
        twin._next_round = [list(starts) for starts in self._next_round]
        return twin


class PairedRounds:
    """Running sums of how many rounds each drafter took for the same answers, at one k."""

    def __init__(self, drafters: int) -> None:
        self.answers = 0
        self._sums = [0] * drafters
        self._products = [[0] * drafters for _ in range(drafters)]

    def add(self, rounds: Sequence[int]) -> None:
        self.answers += 1
        for first, count in enumerate(rounds):
            self._sums[first] += count
            for second, other_count in enumerate(rounds):
                self._products[first][second] += count * other_count

    def lead(self, leader: int, rival: int) -> tuple[float, float]:
        """The mean and variance of the rounds that the leader saves in an answer, given two."""
        products = self._products
        mean = (self._sums[rival] - self._sums[leader]) / self.answers
        squares = products[rival][rival] - 2 * products[rival][leader] + products[leader][leader]
        return mean, (squares - self.answers * mean**2) / (self.answers - 1)


class DrafterRace:
    """Some drafters, all scored on the same text. Its size does not grow with that text."""

    def __init__(self, started: RaceStarted, model: str, number: int) -> None:
        self.launch = started.launch  # the newest one that ran it
        self.drafters = started.drafters
        self.model = model
        self.number = number  # among the session's races, from 1
        self.k = max((drafter.k or 1 for drafter in self.drafters), default=1)
        self.total = RaceCounts(len(self.drafters), self.k)
        self.answers = 0
        self.sampled = False  # some answer was not greedy
        # Evidence comes only from answers that have ended, and that were not given before.
        self.distinct_tokens = 0
        self.paired = [PairedRounds(len(self.drafters)) for _ in range(self.k)]
        self._running: dict[int, RacedAnswer] = {}
        self._recent: dict[int, None] = {}  # digests, the oldest first

    def new_answer(self) -> RacedAnswer:
        return RacedAnswer(len(self.drafters), self.k)

    def add(self, event: RaceDrafts) -> bool:
        """Returns False for drafts that do not fit this race, as after a damaged line."""
        answer = self._running.get(event.request)
        newest = answer.position if answer else 0
        if len(event.drafts) != len(self.drafters) or event.position <= newest:
            return False
        if answer is None:
            answer = self._running[event.request] = self.new_answer()
            self.answers += 1
        answer.add(event, self.total)
        return True

    def end_answer(self, request: int) -> None:
        answer = self._running.pop(request, None)
        if answer is None or answer.digest in self._recent:
            return
        self._recent[answer.digest] = None
        if len(self._recent) > _ANSWERS_REMEMBERED:
            del self._recent[next(iter(self._recent))]
        self.distinct_tokens += answer.counts.tokens
        for k, paired in enumerate(self.paired, 1):
            paired.add([answer.counts.rounds(drafter, k) for drafter in range(len(self.drafters))])

    def fork(self) -> "DrafterRace":
        fork = copy.copy(self)
        fork.total = self.total.copy()
        fork.paired = copy.deepcopy(self.paired)
        fork._running = {request: answer.copy() for request, answer in self._running.items()}
        fork._recent = dict(self._recent)
        return fork
