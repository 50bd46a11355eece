"""Scores a race's drafts against the tokens that each answer goes on with.

In a race, several drafters draft at every position of the same answer, and none affects it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specview.sessions.model.events import RaceDrafts, Round, ScoredDraft

Draft = Sequence[int]


@dataclass
class _OpenAnswer:
    length: int = 0
    # Every drafter's draft, by position. The oldest position comes first.
    undecided: dict[int, Sequence[Draft]] = field(default_factory=dict)
    tokens: dict[int, int] = field(default_factory=dict)  # by position, while a draft needs them


class RaceScorer:
    """Holds each position's drafts until the answer has decided them all.

    It must be given every round of an answer, including those that a drafter in use made.
    """

    def __init__(self, text_of: Callable[[int], str]) -> None:
        self._text_of = text_of
        self._answers: dict[int, _OpenAnswer] = {}

    def resume(self, request: int, length: int) -> None:
        """Takes up an answer that already has this many tokens, from an earlier launch."""
        self._answers[request] = _OpenAnswer(length)

    def add_round(self, round_: Round) -> list[RaceDrafts]:
        """Returns the events to emit after that round."""
        answer = self._answers.setdefault(round_.request, _OpenAnswer())
        if answer.undecided:
            answer.tokens.update(enumerate(round_.kept_ids, answer.length))
        answer.length += round_.kept
        return self._score(round_.t, round_.request, answer, ended=False)

    def add_drafts(self, request: int, drafts: Sequence[Draft]) -> None:
        """Takes every drafter's draft of what follows the answer's newest round."""
        answer = self._answers.get(request)
        if answer:
            answer.undecided.setdefault(answer.length, drafts)

    def end(self, t: float, request: int) -> list[RaceDrafts]:
        """Returns the events to emit before the request's end."""
        answer = self._answers.pop(request, None)
        return self._score(t, request, answer, ended=True) if answer else []

    def _score(self, t: float, request: int, answer: _OpenAnswer, ended: bool) -> list[RaceDrafts]:
        events = []
        for position, drafts in list(answer.undecided.items()):
            if position >= answer.length:
                break
            accepted = [_accepted(draft, answer.tokens, position) for draft in drafts]
            # A round also needs the target's own token, which follows the accepted ones.
            if not ended and position + max(accepted, default=0) >= answer.length:
                break
            del answer.undecided[position]
            answer.tokens.pop(position, None)
            scored = tuple(map(self._scored, drafts, accepted))
            events.append(RaceDrafts(t, request, position, scored))
        if not answer.undecided:
            answer.tokens.clear()
        return events

    def _scored(self, draft: Draft, accepted: int) -> ScoredDraft:
        return ScoredDraft(len(draft), accepted, tuple(map(self._text_of, draft[accepted:])))


def _accepted(draft: Draft, tokens: dict[int, int], position: int) -> int:
    count = 0
    while count < len(draft) and draft[count] == tokens.get(position + count):
        count += 1
    return count
