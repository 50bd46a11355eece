"""Turns one server's lines into launches, segments and counts."""

import re
from calendar import timegm
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.log.readings import Reading, read_lines
from specview.sessions.importers.log.startup import Startup
from specview.sessions.settings import NO_DRAFTER, Drafting

LOG_INTERVAL = 10.0  # vLLM's default, in seconds
STARTS_KEPT_APART = 1000
MAX_SEGMENTS = 5000
_FULL_DETAIL = 500  # windows; after them, ever more lines share one
_STAMP = re.compile(r"(0[1-9]|1[0-2])-(\d\d)[ T](\d\d):(\d\d):(\d\d)")
_LAST_LINES_APART = 16  # a launch's last windows are never merged, so a late collapse shows
_ESCAPES = ("\x1b", "\\u001b", "\\u001B", "#033")
# As a terminal, a JSON line and syslog spell them.
_COLOURS = {start: re.compile(re.escape(start) + r"\[[\d;]*m") for start in _ESCAPES}
_NOTHING_YET = Reading(None, 0, 0)


class Timeline:
    """What the servers of one log share: its clock, its numbering and its limits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.events: list[ev.Event] = []
        self.damaged = 0
        self.t = 0.0
        self.on_rocm = False
        self.numbered: Counter[str] = Counter()  # launches and segments
        self.windows = 0
        self.merged_restarts = 0
        self.lines_per_window = 1
        self._latest_stamp: int | None = None

    def advance(self, line_head: str, lines: int) -> None:
        """To the time on a line, or by the usual interval where there is none."""
        found = _STAMP.search(line_head)
        if not found:
            self.t += LOG_INTERVAL * lines
            return
        stamp = timegm((2025, *map(int, found.groups())))  # vLLM prints no year
        step = stamp - (stamp if self._latest_stamp is None else self._latest_stamp)
        if not -86400 < step <= 0 or self._latest_stamp is None:  # servers' lines can interleave
            self.t += max(step, 0)
            self._latest_stamp = stamp

    def add_window(self, counts: ev.Counts) -> None:
        self.events.append(counts)
        self.windows += 1
        self.lines_per_window = 1 + (self.windows // _FULL_DETAIL) ** 2

    def number(self, kind: str) -> int:
        self.numbered[kind] += 1
        if self.numbered[kind] > MAX_SEGMENTS:
            raise SpecviewError(
                f"{self.path} holds more than {MAX_SEGMENTS:,} starts or settings, the limit.",
                "Pass a part of it.",
            )
        return self.numbered[kind]


class ServerLog:
    def __init__(self, timeline: Timeline, name: str | None) -> None:
        self._timeline = timeline
        self._name = name
        # Metrics lines not yet read: head, body, and the throughput totals up to each.
        self._waiting: list[tuple[str, str, float, int]] = []
        self._begin(None)

    def _begin(self, startup: Startup | None) -> None:
        self._startup = startup
        self._engine_started = False
        self._launch: int | None = None
        self._segments: dict[tuple[int | None, bool], int] = {}
        self._totals = _NOTHING_YET
        self._engines: set[str] = set()
        self._speed_sum, self._speed_lines = 0.0, 0
        self._speed_counted = (0.0, 0)

    def add_metrics(self, head: str, body: str) -> None:
        waiting = self._waiting
        waiting.append((head, body, self._speed_sum, self._speed_lines))
        if len(waiting) >= self._timeline.lines_per_window + _LAST_LINES_APART:
            self._waiting = waiting[-_LAST_LINES_APART:]
            self._read(waiting[:-_LAST_LINES_APART])

    def add_throughput(self, engine: str, tokens_per_second: float) -> None:
        self._engines.add(engine)
        self._speed_sum += tokens_per_second
        self._speed_lines += 1

    def add_startup(self, startup: Startup, *, from_engine: bool) -> None:
        """A start prints its arguments, then each engine its configuration."""
        known = self._startup
        if known and not (self._waiting or self._speed_lines):
            if from_engine:
                self._startup, self._engine_started = known.filled_from(startup), True
                return
            if known == startup and not self._engine_started:
                return  # another API process of the same start
        if known and known.filled_from(startup) == known and self._merges_restart(startup):
            return
        self.finish()
        self._begin(startup)
        self._engine_started = from_engine

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        if earlier := waiting[:-_LAST_LINES_APART]:
            self._read(earlier)
        for line in waiting[-_LAST_LINES_APART:]:
            self._read([line])
        if self._startup and not self._segments:
            self._add_idle_launch(self._startup.drafting)

    def _merges_restart(self, startup: Startup) -> bool:
        same = self._startup is None or self._startup.drafting.k == startup.drafting.k
        merges = same and self._timeline.numbered["launch"] >= STARTS_KEPT_APART
        self._timeline.merged_restarts += merges
        return merges

    def _read(self, lines: list[tuple[str, str, float, int]]) -> None:
        text = "\n".join([line[1].partition('"')[0] for line in lines])  # a JSON line goes on
        for start, colour in _COLOURS.items():
            if start[0] in text:
                text = colour.sub("", text)
        head, _, *speed_so_far = lines[-1]
        self._timeline.advance(head, len(lines))
        readings = list(read_lines(text.encode("latin-1").split(b"\n")))
        self._timeline.damaged += readings.count(None)
        carried = _NOTHING_YET
        for reading in filter(None, readings):
            if not reading.running:
                self._count(reading, *speed_so_far)
                continue
            if reading.drafted < self._totals.drafted or reading.accepted < self._totals.accepted:
                self._totals = _NOTHING_YET
                if not self._merges_restart(self._startup or Startup()):
                    self._count(carried, *speed_so_far)
                    carried, self._launch, self._segments = _NOTHING_YET, None, {}
            drafted = carried.drafted + reading.drafted - self._totals.drafted
            accepted = carried.accepted + reading.accepted - self._totals.accepted
            carried, self._totals = Reading(reading.k, drafted, min(accepted, drafted)), reading
        self._count(carried, *speed_so_far)

    def _count(self, reading: Reading, speed_sum: float, speed_lines: float) -> None:
        if not reading.drafted:
            return
        drafting = self._startup.drafting if self._startup else Drafting()
        k, rounds = reading.k or drafting.k, reading.rounds
        if k and not reading.accepted_at and reading.drafted % k == 0:
            even = reading.drafted // k
            if not drafting.copies and (rounds or even) <= even * 1.05:
                rounds = even
        segment = self._segment(replace(drafting, k=k), by_position=bool(reading.accepted_at))
        counts = ev.Counts(
            self._timeline.t,
            segment,
            rounds,
            reading.drafted,
            reading.accepted,
            reading.accepted_at,
            unverified=reading.unverified,
        )
        self._timeline.add_window(self._with_speed(counts, speed_sum, int(speed_lines)))

    def _with_speed(self, counts: ev.Counts, speed_sum: float, speed_lines: int) -> ev.Counts:
        """vLLM logs at a steady interval, so its throughputs weigh the same. Engines add up."""
        earlier_sum, earlier_lines = self._speed_counted
        if speed_lines <= earlier_lines:
            return counts
        self._speed_counted = (speed_sum, speed_lines)
        seconds = (speed_lines - earlier_lines) * LOG_INTERVAL / len(self._engines)
        tokens = round((speed_sum - earlier_sum) * LOG_INTERVAL)
        return replace(counts, tokens=tokens, seconds=seconds)

    def _add_idle_launch(self, drafting: Drafting) -> None:
        """A start with no metrics line: it had no drafter, no traffic, or it failed."""
        self._announce()
        if self._speed_lines and drafting == Drafting():
            counts = ev.Counts(self._timeline.t, self._segment(NO_DRAFTER, by_position=False))
            self._timeline.events.append(
                self._with_speed(counts, self._speed_sum, self._speed_lines)
            )

    def _segment(self, drafting: Drafting, *, by_position: bool) -> int:
        key, timeline = (drafting.k, by_position), self._timeline
        if key not in self._segments:
            launch = self._announce()
            number = self._segments[key] = timeline.number("segment")
            model = self._startup.model if self._startup and self._name else None
            timeline.events.append(
                ev.SegmentStarted(
                    timeline.t, number, launch, drafting, None, None, self._name, model
                )
            )
        return self._segments[key]

    def _announce(self) -> int:
        if self._launch is None:
            timeline, startup = self._timeline, self._startup or Startup()
            launch = self._launch = timeline.number("launch")
            versions = {"vllm": startup.version} if startup.version else {}
            details = dict(startup.details) | ({"platform": "ROCm"} if timeline.on_rocm else {})
            timeline.events += (
                ev.LaunchStarted(
                    timeline.t, launch, "log", startup.model, "observe", startup.drafting
                ),
                ev.LaunchReady(timeline.t, launch, versions=versions, details=details),
            )
        return self._launch
