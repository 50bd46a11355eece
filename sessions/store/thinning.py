"""Keeps a long capture small: some requests are kept as totals, without their text or rounds."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from specview.sessions.model import events as ev
from specview.sessions.model.settings import Prompt
from specview.sessions.model.tally import Speed, Tally
from specview.sessions.store.redact import without_text

_SECONDS_HELD = 10.0  # the most that figures lag behind a running answer, or that a crash loses
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def sampler(share: float) -> Callable[[], bool]:
    """Picks that share of its calls, evenly, and in no period that traffic could fall in with."""
    numbers = itertools.count()
    return lambda: next(numbers) * _GOLDEN_RATIO % 1 < share


@dataclass(slots=True)
class _HeldRounds:
    """What a request's latest rounds in one segment add up to."""

    request: int
    segment: int
    start: float
    end: float = 0.0
    all_rounds: int = 0
    tokens: int = 0
    tally: Tally = field(default_factory=Tally)
    speed: Speed = field(default_factory=Speed)

    def add(self, round_: ev.Round) -> None:
        self.end = round_.t
        self.all_rounds += 1
        self.tokens += round_.kept
        self.tally.add_round(round_)
        if round_.seconds is not None:
            self.speed.add(round_.kept, round_.seconds)

    def as_event(self) -> ev.AnswerTotals:
        return ev.AnswerTotals(
            self.end,
            self.request,
            self.segment,
            all_rounds=self.all_rounds,
            tokens=self.tokens,
            rounds=self.tally.rounds,
            drafted=self.tally.drafted,
            accepted_at=tuple(self.tally.accepted_at),
            reached_at=tuple(self.tally.reached_at),
            timed_tokens=self.speed.tokens,
            seconds=round(self.speed.seconds, 6),
        )


class Thinner:
    """Replaces the rounds of some requests with their totals. The choice is made at their start."""

    def __init__(self, keeps_in_full: Callable[[ev.RequestStarted], bool]) -> None:
        self._keeps_in_full = keeps_in_full
        self._thinned: set[int] = set()  # those that still run
        self._held: dict[int, _HeldRounds] = {}

    def thin(self, events: Iterable[ev.Event]) -> list[ev.Event]:
        kept: list[ev.Event] = []
        for event in events:
            if isinstance(event, ev.RequestStarted):
                kept.append(self._start(event))
            elif getattr(event, "request", None) not in self._thinned:
                kept.append(event)
            elif isinstance(event, ev.Round) and _adds_up(event):
                kept += self._hold(event)
            elif isinstance(event, ev.RequestEnded):
                self._thinned.remove(event.request)
                kept += [*self._release(event.request), event]
            else:
                kept.append(without_text(event))
        return kept

    def release_all(self) -> list[ev.Event]:
        """The totals of the answers that are still running, for the end of a run."""
        return [totals for request in list(self._held) for totals in self._release(request)]

    def _start(self, started: ev.RequestStarted) -> ev.RequestStarted:
        if started.totals_only or self._keeps_in_full(started):
            return started
        self._thinned.add(started.request)
        bare = without_text(started)
        assert isinstance(bare, ev.RequestStarted)
        if started.external:  # its segment has its sampling
            bare = replace(bare, prompt=Prompt())
        return replace(bare, id=started.id, totals_only=True)

    def _hold(self, round_: ev.Round) -> list[ev.Event]:
        released = []
        held = self._held.get(round_.request)
        if held is None or held.segment != round_.segment:
            released = self._release(round_.request)
            held = _HeldRounds(round_.request, round_.segment, round_.t)
            self._held[round_.request] = held
        held.add(round_)
        if round_.t - held.start >= _SECONDS_HELD:
            released += self._release(round_.request)
        return released

    def _release(self, request: int) -> list[ev.Event]:
        held = self._held.pop(request, None)
        return [held.as_event()] if held else []


def _adds_up(round_: ev.Round) -> bool:
    """Totals have no place for an estimate, or for the built-in engine's timing of each round."""
    return not round_.estimated and round_.verify_seconds is None
