"""What one file shows of one setting: its pooled traffic, and its timed measurement."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from specview.sessions.acceptance.configuration import Settings, settings_of
from specview.sessions.compare.sides import LETTERS, Side
from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.events import Trial
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.speed.measurement import (
    Conditions,
    Measurement,
    Timing,
    conditions_of,
    grouped,
)
from specview.sessions.speed.results import Contest, contests


class Evidence:
    """One or more sides of a file that ran under the same setting, whatever their sampling."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = sides
        self.file = sides[0].file
        self.session = sides[0].session
        self.segments = {side.segment.id: side.segment for side in sides}
        traffic = self.session.traffic_of(sides[0].segment.id)
        if traffic.segments.keys() != self.segments.keys():
            traffic = traffic.part(self.segments)
        self.traffic = traffic
        self.setting = traffic.setting

    @property
    def label(self) -> str:
        return self.traffic.label

    @property
    def launch(self) -> Launch | None:
        """The launch of its last side."""
        return self.session.launch_of(self.sides[-1].segment)

    @cached_property
    def configuration(self) -> Settings:
        return settings_of(self.session, self.traffic.whole)

    @cached_property
    def conditions(self) -> Conditions:
        return conditions_of(self.session, self.traffic.whole)

    @cached_property
    def requests(self) -> list[Request]:
        by_id = {}
        for side in self.sides:
            for request in side.requests:
                by_id[request.id] = request
        return list(by_id.values())

    @property
    def is_plain_run(self) -> bool:
        """Whether it answered known requests as they came, and not in timed passes."""
        return not self.traffic.whole.trials and bool(self.requests)

    @cached_property
    def measured(self) -> Measurement | None:
        """The measurement made of these sides' timed passes, or None if there are none."""
        parts = []
        for contest in _contests(self.session):
            for row in contest.rows:
                if row.measured and self.segments.keys() & row.measured.segments:
                    parts.append(row.measured)
        if not parts:
            return None
        timings = []
        for part in parts:
            timings += [timing for timing in part.timings if timing.trial.segment in self.segments]
        unfit = dict.fromkeys(reason for part in parts for reason in part.unfit)
        return replace(parts[0], timings=tuple(timings), unfit=tuple(unfit))

    @cached_property
    def contest(self) -> Contest | None:
        """The settings that it competed with, if it was timed."""
        for contest in _contests(self.session):
            timed = (row.measured.segments for row in contest.rows if row.measured)
            if any(self.segments.keys() & segments for segments in timed):
                return contest
        return None

    @cached_property
    def timed_answers(self) -> Measurement | None:
        """A measurement that takes each whole answer as a pass, to show an untimed run's noise."""
        timings = []
        for request in self.requests:
            if len(request.segments) == 1 and request.speed.per_second:
                segment = self.segments[request.segments[0]]
                trial = Trial(0, segment.id, request.speed.tokens, request.speed.seconds)
                timings.append(Timing(trial, segment.started.launch, request.id))
        return Measurement(self.setting, self.conditions, tuple(timings)) if timings else None

    @property
    def untimed_speed(self) -> float | None:
        """Tokens a second by the stream or the counters. Segments that overlapped have no sum."""
        largest = max(self.segments.values(), key=lambda segment: segment.tokens)
        return self.traffic.whole.tokens_per_second or largest.tokens_per_second


def evidence_in(sides: Iterable[Side]) -> list[Evidence]:
    """One file's sides, by setting and server."""
    groups = grouped(sides, lambda side: side.session.traffic_of(side.segment.id))
    return [Evidence(group) for group in groups.values()]


def launches_timed_with(side: Side) -> list[int]:
    """The segments that `report` pools with this side, itself included. Empty if it is untimed."""
    for contest in _contests(side.session):
        for row in contest.rows:
            if row.measured and side.segment.id in row.measured.segments:
                return row.measured.segments
    return []


def is_of_unfinished_sweep(side: Side) -> bool:
    if not side.segment.for_timing:
        return False
    its_contests = _contests(side.session)
    return not its_contests or not all(contest.complete for contest in its_contests)


@weak_lru_cache(maxsize=len(LETTERS))
def _contests(session: Session) -> list[Contest]:
    """Files are compared once they are read whole, so a session does not change here."""
    return contests(session)
