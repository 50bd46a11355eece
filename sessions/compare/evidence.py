"""What one file shows of one setting: its pooled traffic, and its timed measurement."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from specview.sessions.acceptance.configuration import Settings, settings_of
from specview.sessions.compare.sides import LETTERS, Side
from specview.sessions.model.caching import weak_lru_cache
from specview.sessions.model.events import Trial
from specview.sessions.model.request import Request
from specview.sessions.model.session import Launch, Session
from specview.sessions.speed.grouping import grouped
from specview.sessions.speed.measurement import Conditions, Measurement, Timing, conditions_of
from specview.sessions.speed.results import Contest, contests
from specview.sessions.speed.unfit import Unfit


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
    def is_untimed_run(self) -> bool:
        """Whether it answered known requests as they came, and not in timed passes."""
        return not self.traffic.whole.trials and bool(self.requests)

    @cached_property
    def measured(self) -> Measurement | None:
        """The measurement made of these sides' timed passes, or None if there are none."""
        parts = [part for part in _measurements(self.session) if self._is_part_of(part)]
        if not parts:
            return None
        timings: list[Timing] = []
        unfit: list[Unfit] = []
        for part in parts:
            timings += [timing for timing in part.timings if timing.trial.segment in self.segments]
            unfit += part.unfit
        return replace(parts[0], timings=tuple(timings), unfit=tuple(dict.fromkeys(unfit)))

    @cached_property
    def contest(self) -> Contest | None:
        """The settings that it competed with, if it was timed."""
        for contest in _contests(self.session):
            if any(row.measured and self._is_part_of(row.measured) for row in contest.rows):
                return contest
        return None

    def _is_part_of(self, measurement: Measurement) -> bool:
        return not self.segments.keys().isdisjoint(measurement.segments)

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
        """Tokens a second, by the stream or the counters.

        Segments that overlapped in time have no joint speed, so the largest stands for them.
        """
        largest = max(self.segments.values(), key=lambda segment: segment.tokens)
        return self.traffic.whole.tokens_per_second or largest.tokens_per_second


def by_file(sides: Iterable[Side]) -> dict[str, list[Side]]:
    return grouped(sides, lambda side: side.file)


def evidence_in(sides: Iterable[Side]) -> list[Evidence]:
    """One file's sides, by setting and server."""
    groups = grouped(sides, lambda side: side.session.traffic_of(side.segment.id))
    return [Evidence(group) for group in groups.values()]


def segments_timed_with(side: Side) -> list[int]:
    """The segments that `report` pools with this side, itself included. Empty if it is untimed."""
    for measurement in _measurements(side.session):
        if side.segment.id in measurement.segments:
            return measurement.segments
    return []


def pooled_with(side: Side, sides: Iterable[Side]) -> list[Side]:
    """This side, and those of `sides` that timed the same setting in the same file."""
    segments = segments_timed_with(side)
    same_file = [other for other in sides if other.session is side.session]
    return [other for other in same_file if other.segment.id in segments] or [side]


def is_of_unfinished_sweep(side: Side) -> bool:
    if not side.segment.for_timing:
        return False
    its_contests = _contests(side.session)
    return not its_contests or not all(contest.complete for contest in its_contests)


def _measurements(session: Session) -> Iterator[Measurement]:
    for contest in _contests(session):
        for row in contest.rows:
            if row.measured:
                yield row.measured


@weak_lru_cache(maxsize=len(LETTERS))
def _contests(session: Session) -> list[Contest]:
    """The session's contests. They can be cached, since a file is compared only once it is read."""
    return contests(session)
