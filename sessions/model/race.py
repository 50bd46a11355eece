"""A race, folded: the rounds that each drafter would have made, at every k up to the launched one.

A round starts where the one before it ended, so each drafter and k has its own next position. A
draft counts for those that are due at its position, and the others pass over it.
"""

import copy
import operator
from collections import Counter
from collections.abc import Sequence

from specview.sessions.model.events import RaceDrafts, RaceStarted

RoundCounts = Counter[tuple[int, int]]  # rounds, by their tokens drafted and tokens accepted
_ANSWERS_REMEMBERED = 256  # to tell an answer that was given before
# Conversations may share a sample, so that a long race takes no more memory. Sums of independent
# conversations are still independent. It is a prime, so that evenly spaced ids spread out.
_MOST_SAMPLES = 251


class RaceCounts:
    """The rounds of some raced text, for each drafter and k."""

    def __init__(self, drafters: int, k: int) -> None:
        self.tokens = 0
        self.prefills = 0  # each gave an answer's first token, in a round with no draft
        self.by_drafter: list[list[RoundCounts]] = []  # and then by k
        for _ in range(drafters):
            self.by_drafter.append([RoundCounts() for _ in range(k)])

    def outcomes(self, drafter: int, k: int) -> RoundCounts:
        return self.by_drafter[drafter][k - 1]

    def rounds(self, drafter: int, k: int) -> int:
        return self.outcomes(drafter, k).total() + self.prefills

    def add_position(self, position: int) -> None:
        self.tokens += 1
        if position == 1:  # the first drafts come after the prefill's token
            self.tokens += 1
            self.prefills += 1

    def copy(self) -> "RaceCounts":
        twin = copy.copy(self)
        twin.by_drafter = [list(map(Counter.copy, by_k)) for by_k in self.by_drafter]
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
    """How many rounds each drafter took for the same conversations, at one k.

    The turns of a conversation share its subject, and so the drafter that suits it. They are added
    up as one sample.
    """

    def __init__(self) -> None:
        self._samples: dict[int, tuple[int, ...]] = {}  # each has the rounds of every drafter

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, conversation: int, rounds: Sequence[int]) -> None:
        sample = conversation % _MOST_SAMPLES
        earlier = self._samples.get(sample, [0] * len(rounds))
        self._samples[sample] = tuple(map(operator.add, earlier, rounds))

    def rounds_saved(self, leader: int, rival: int) -> list[int]:
        """For each sample, how many fewer rounds the leader took than its rival."""
        return [rounds[rival] - rounds[leader] for rounds in self._samples.values()]

    def copy(self) -> "PairedRounds":
        twin = PairedRounds()
        twin._samples = dict(self._samples)
        return twin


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
        self.distinct_answers = 0
        self.distinct_tokens = 0
        self.paired = [PairedRounds() for _ in range(self.k)]
        self._running: dict[int, RacedAnswer] = {}
        self._recent_digests: dict[int, None] = {}  # the oldest first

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

    def end_answer(self, request: int, conversation: int) -> None:
        answer = self._running.pop(request, None)
        if answer is None or answer.digest in self._recent_digests:
            return
        self._recent_digests[answer.digest] = None
        if len(self._recent_digests) > _ANSWERS_REMEMBERED:
            del self._recent_digests[next(iter(self._recent_digests))]
        self.distinct_answers += 1
        self.distinct_tokens += answer.counts.tokens
        for k, paired in enumerate(self.paired, 1):
            rounds = [answer.counts.rounds(drafter, k) for drafter in range(len(self.drafters))]
            paired.add(conversation, rounds)

    def fork(self) -> "DrafterRace":
        fork = copy.copy(self)
        fork.total = self.total.copy()
        fork.paired = [paired.copy() for paired in self.paired]
        fork._running = {request: answer.copy() for request, answer in self._running.items()}
        fork._recent_digests = dict(self._recent_digests)
        return fork
