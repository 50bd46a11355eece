"""The same prompt's answer on several sides, on one clock of decode time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from specview.sessions.compare.sides import Side
from specview.sessions.model.request import Request
from specview.sessions.model.settings import Message, Prompt


@dataclass(frozen=True)
class Lane:
    """One side's answer in a race."""

    side: Side
    request: Request

    @cached_property
    def times(self) -> list[float]:
        """When each round ended, from the first token. Queueing, prefill and pauses are out."""
        return list(accumulate(round_.seconds or 0.0 for round_ in self.request.rounds))

    @cached_property
    def tokens(self) -> list[int]:
        """How long the answer was after each round."""
        return list(accumulate(round_.kept for round_ in self.request.rounds))

    @property
    def seconds(self) -> float:
        return self.request.speed.seconds

    @cached_property
    def estimated(self) -> bool:
        """Whether its rounds are the stream's chunks, which need not be the target's passes."""
        return any(round_.estimated for round_ in self.request.rounds)

    def rounds_at(self, seconds: float) -> int:
        return bisect_right(self.times, seconds + 1e-9)


@dataclass(frozen=True)
class Race:
    """One prompt, and the answer that each side gave to it."""

    prompt: Prompt
    lanes: tuple[Lane, ...]

    @property
    def seconds(self) -> float:
        return max(lane.seconds for lane in self.lanes)

    @cached_property
    def same_text(self) -> bool:
        return len({lane.request.text for lane in self.lanes}) == 1

    @property
    def remark(self) -> str:
        if self.same_text:
            remark = "All wrote the same text."
        else:
            remark = "The texts differ, so the work did too."
        if any(lane.estimated for lane in self.lanes):
            remark += " Rounds are estimated."
        return remark


def races_between(sides: Sequence[Side]) -> list[Race]:
    """A race for each prompt that two or more sides answered, with timing, from start to end."""
    lanes: dict[tuple[Message, ...], dict[str, Lane]] = {}
    for side in sides:
        for request in side.requests:
            if request.prompt.messages and _ran_whole(request):
                entrants = lanes.setdefault(request.prompt.messages, {})
                entrants[side.letter] = Lane(side, request)  # the last: the first may be a warm-up
    races = []
    for messages, entrants in lanes.items():
        if len(entrants) > 1:
            races.append(Race(Prompt(messages), tuple(entrants.values())))
    return sorted(races, key=lambda race: -len(race.lanes))


def _ran_whole(request: Request) -> bool:
    finished = request.ended is not None and request.ended.reason in ("stop", "length")
    return finished and len(request.segments) == 1 and request.speed.seconds > 0
