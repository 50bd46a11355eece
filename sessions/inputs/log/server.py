"""Turns the lines of one launch into its segments, its counts and its ending.

A window is the stretch of time that one metrics line, or a run of merged ones, reports on.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path

from msgspec.structs import replace

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log.clues import StartClues
from specview.sessions.inputs.log.hangs import HangWatch
from specview.sessions.inputs.log.lines import stamp_of
from specview.sessions.inputs.log.readings import (
    LogReading,
    draft_length_in,
    read_lines,
    sglang_k_in,
)
from specview.sessions.inputs.log.speeds import LOG_INTERVAL, Speeds
from specview.sessions.inputs.log.startup import LLAMA_CPP, SGLANG, VLLM, Startup
from specview.sessions.inputs.log.trouble import TroubleLog
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting

STARTS_KEPT_APART = 1000
MAX_SEGMENTS = 5000
_FULL_DETAIL = 500  # windows; after these, more and more lines are merged into each
_LAST_LINES_APART = 16  # a launch's last windows are never merged, so a late collapse shows
_DAY = 86400  # seconds
_NEW_YEAR = 300 * _DAY  # stamps have no year, so January seems to lie this far before December
_ESCAPES = ("\x1b", "\\u001b", "\\u001B", "#033")
# As a terminal, a JSON line and syslog spell them.
_COLOURS = {start: re.compile(re.escape(start) + r"\[[\d;]*m") for start in _ESCAPES}
_NOTHING_YET = LogReading(None, 0, 0)


class LogTimeline:
    """What the launches of one log share: its clock, its numbering and its limits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.events: list[ev.Event] = []
        self.damaged = 0
        self.t = 0.0
        self.on_rocm = False
        self.variables: dict[str, str] = {}  # set by a command that is pasted with the log
        self.numbered: Counter[str] = Counter()  # launches, segments and windows
        self.merged_restarts = 0
        self.doubt = ""  # why lines that were read as one server's may be those of two
        self.lines_per_window = 1
        self._latest_stamp: int | None = None
        # Each window's place in `events`, and how many throughputs came before it.
        self._windows: dict[Speeds, dict[int, int]] = defaultdict(dict)

    @property
    def is_crowded(self) -> bool:
        """Whether there are so many launches that restarts are no longer kept apart."""
        return self.numbered["launch"] >= STARTS_KEPT_APART

    @property
    def tells_something(self) -> bool:
        return any(isinstance(event, ev.Counts | ev.Notice) for event in self.events)

    def advance(self, stamp: int | None, lines: int) -> None:
        """Moves the clock to a line's time or, if it has none, on by the usual interval."""
        if stamp is None:
            self.t += LOG_INTERVAL * lines
            return
        if self._latest_stamp is not None:
            step = stamp - self._latest_stamp
            if -_DAY < step <= 0:  # the lines of several servers can interleave
                return
            self.t += max(step, 0)
        self._latest_stamp = stamp

    def add_window(self, counts: ev.Counts, speeds: Speeds, throughputs: int) -> None:
        self._windows[speeds][len(self.events)] = throughputs
        self.events.append(counts)
        self.numbered["window"] += 1
        self.lines_per_window = 1 + (self.numbered["window"] // _FULL_DETAIL) ** 2

    def add_speeds(self) -> None:
        """Adds each window's speed. Only the whole log tells which windows were partly idle."""
        for speeds, windows in self._windows.items():
            spans = speeds.spans(list(windows.values()))
            for at, (tokens, seconds) in zip(windows, spans, strict=True):
                if seconds:
                    self.events[at] = replace(
                        self.events[at], tokens=round(tokens), seconds=seconds
                    )

    def number(self, kind: str) -> int:
        """The number of the next launch or segment."""
        self.numbered[kind] += 1
        if self.numbered[kind] > MAX_SEGMENTS:
            raise SpecviewError(
                f"{self.path} holds more than {MAX_SEGMENTS:,} starts or settings, the limit.",
                "Pass a part of it.",
            )
        return self.numbered[kind]


class ServerLog:
    """One launch of a server, as its log shows it."""

    def __init__(self, timeline: LogTimeline, name: str | None, startup: Startup | None) -> None:
        self.program = VLLM
        self.pid = 0  # of the first process that logged figures
        self.starter = 0  # the process that printed the arguments
        self.engine_started = False
        self.trouble = TroubleLog()
        self.hangs = HangWatch()
        self.clues = StartClues()
        self._details: dict[str, str] = {}  # of its LaunchReady, which later lines add to
        self._timeline = timeline
        self._name = name
        self._startup = startup
        self._speeds = Speeds()
        # Metrics lines not yet read: head, body, and how many throughputs came before each.
        self._waiting: list[tuple[str, str, int]] = []
        self._has_metrics = False
        self._ended = False
        self._launch: int | None = None
        self._segments: dict[tuple[int | None, str], int] = {}  # by k, and by what is known
        self._totals = _NOTHING_YET
        self._stamp: int | None = None  # of the latest window
        self._k: int | None = None  # of the latest window
        self._draft_length: float | None = None  # of llama.cpp's first answers

    @property
    def has_several_api_processes(self) -> bool:
        return bool(self._startup and "api_server_count" in dict(self._startup.details))

    def add_metrics(self, head: str, body: str) -> None:
        if self.trouble.lines or not self._has_metrics:
            self._has_metrics = True
            self.trouble.serving()
        waiting = self._waiting
        waiting.append((head, body, len(self._speeds.tokens)))
        if len(waiting) >= self._timeline.lines_per_window + _LAST_LINES_APART:
            self._read(len(waiting) - _LAST_LINES_APART)

    def extend_metrics(self, more: str) -> None:
        if self._waiting:
            head, body, throughputs = self._waiting[-1]
            self._waiting[-1] = (head, body.partition('"')[0][:10_000] + more, throughputs)

    def add_throughput(self, engine: object, tokens_per_second: float, running: bool) -> None:
        self._speeds.add_throughput(engine, tokens_per_second, running)
        if self.trouble.lines or not self.trouble.served:
            self.trouble.serving()

    def add_answer(self, tokens: int, seconds: float) -> None:
        self._speeds.add_answer(tokens, seconds)
        self.trouble.serving()

    def awaits_engine(self, startup: Startup) -> bool:
        """Whether this launch is still starting, and with the engine's model."""
        return bool(self._startup and self._startup.model == startup.model and not self._served)

    def continues_with(self, startup: Startup, later: bool) -> bool:
        """Whether these settings belong to this launch, which then takes them in.

        A start prints its arguments first, and `later` each engine prints its configuration.
        """
        known = self._startup
        if known and not self._served:
            if later and not (self.engine_started and self.trouble.raised):
                self._startup = known.filled_from(startup)
                return True
            if known == startup and not (self.engine_started or self.trouble.raised):
                return True  # another API process of the same start
        is_unchanged_restart = bool(known and known.filled_from(startup) == known)
        return is_unchanged_restart and self._merges(startup)

    def finish(self, superseded: bool = False) -> None:
        """Writes out what is left. `superseded` means that another start follows.

        More lines may still come, if that start turns out to be another server's.
        """
        if len(self._waiting) > _LAST_LINES_APART:
            self._read(len(self._waiting) - _LAST_LINES_APART)
        while self._waiting:
            self._read(1)
        if self._startup:
            self._launch_number()
        has_no_drafter = not self._has_metrics and self._drafting == Drafting()
        if has_no_drafter and any(self._speeds.tokens):
            counts = ev.Counts(self._timeline.t, self._segment(NO_DRAFTER, "speed"))
            self._timeline.add_window(counts, self._speeds, len(self._speeds.tokens))
        if not self._ended:
            self._add_trouble(superseded)
        self._details |= self.clues.details

    @property
    def _served(self) -> bool:
        return self._has_metrics or bool(self._speeds.tokens)

    @property
    def _drafting(self) -> Drafting:
        return self._startup.drafting if self._startup else Drafting()

    def _add_trouble(self, superseded: bool) -> None:
        t = self._timeline.t
        ending = self.trouble.ending(self._startup is not None, superseded, self.program == VLLM)
        for notice in self.trouble.take_notices():
            self._add_notice(notice)
        if ending:
            reason, notice = ending
            self._add_notice(notice)
            self._ended = True
            self._timeline.events.append(ev.LaunchEnded(t, self._launch_number(), reason))
            return
        hang = self.hangs.notice()
        # Before another start, a weak sign may only mean that this server's lines go on later.
        if hang and (hang.code or not superseded):
            self._add_notice(hang)
            self.hangs = HangWatch()

    def _add_notice(self, notice: ev.Notice) -> None:
        launch = self._launch_number()
        self._timeline.events.append(replace(notice, t=self._timeline.t, launch=launch))

    def _merges(self, startup: Startup) -> bool:
        """Whether a restart is merged into this launch, as in a crowded log. Counts it if so."""
        if not (self._timeline.is_crowded and self._drafting.k == startup.drafting.k):
            return False
        self._timeline.merged_restarts += 1
        return True

    def _read(self, count: int) -> None:
        """Turns the first `count` waiting lines into one window."""
        if self.program == SGLANG and not (self._segments or self._k):
            self._k = self._drafting.k or sglang_k_in(body for _, body, _ in self._waiting)
        if self.program == LLAMA_CPP and not self._draft_length:
            latest = self._waiting[-_LAST_LINES_APART:]
            self._draft_length = draft_length_in(body for _, body, _ in latest)
        lines = self._waiting[:count]
        del self._waiting[:count]
        # In a JSON line, other fields follow the quote that closes the message.
        text = "\n".join([body.partition('"')[0] for _, body, _ in lines])
        for start, colour in _COLOURS.items():
            if start[0] in text and start in text:  # one character is far quicker to look for
                text = colour.sub("", text)
        head, _, throughputs = lines[-1]
        self._advance(stamp_of(head), count)
        carried = _NOTHING_YET
        for reading in read_lines(text.encode("latin-1").split(b"\n"), self._k):
            if reading is None:
                self._timeline.damaged += 1
            elif reading.rates:
                self._add_rates(reading.rates, throughputs)
            elif reading.running:
                carried = self._carry(carried, reading, throughputs)
            else:
                self._count(reading, throughputs)
        self._count(carried, throughputs)

    def _advance(self, stamp: int | None, lines: int) -> None:
        if stamp and self._stamp and LOG_INTERVAL < self._stamp - stamp < _NEW_YEAR:
            self._timeline.doubt = "its time runs backwards, as where one log follows another"
        self._stamp = stamp
        self._timeline.advance(stamp, lines)

    def _carry(self, carried: LogReading, totals: LogReading, throughputs: int) -> LogReading:
        """Adds the growth of running totals. Where they fall, the server was restarted."""
        if totals.drafted < self._totals.drafted or totals.accepted < self._totals.accepted:
            self._totals = _NOTHING_YET
            if not self._merges(self._startup or Startup()):
                self._count(carried, throughputs)
                carried = _NOTHING_YET
                self._launch = None
                self._segments = {}
        drafted = carried.drafted + totals.drafted - self._totals.drafted
        accepted = carried.accepted + totals.accepted - self._totals.accepted
        self._totals = totals
        return LogReading(totals.k, drafted, min(accepted, drafted))

    def _count(self, reading: LogReading, throughputs: int) -> None:
        if not reading.drafted:
            return
        drafting = self._drafting
        self._k = reading.k
        k = reading.k or drafting.k
        rounds = reading.rounds
        if rounds is None and self._draft_length:  # an answer in which nothing was accepted
            rounds = max(round(reading.drafted / self._draft_length), 1)
        if k and not reading.accepted_at and reading.drafted % k == 0:
            # A model drafter always drafts k tokens, which is more exact than a rounded length.
            rounds_at_k = reading.drafted // k
            if not drafting.copies_from_text and (rounds is None or rounds <= rounds_at_k * 1.05):
                rounds = rounds_at_k
        known = "positions" if reading.accepted_at else "counts"
        counts = ev.Counts(
            self._timeline.t,
            self._segment(replace(drafting, k=k), known),
            rounds,
            reading.drafted,
            reading.accepted,
            reading.accepted_at,
            unverified=reading.unverified,
        )
        self._timeline.add_window(counts, self._speeds, throughputs)

    def _add_rates(self, rates: ev.StatedRates, throughputs: int) -> None:
        if any(known != "rates" for _, known in self._segments):  # its other lines have counts
            self._timeline.damaged += 1
            return
        k = len(rates.per_position) or self._k or self._drafting.k
        if self.program == SGLANG and k and rates.length:
            rates = replace(rates, acceptance=min((rates.length - 1) / k, 1.0))
        segment = self._segment(replace(self._drafting, k=k), "rates")
        counts = ev.Counts(self._timeline.t, segment, rates=rates)
        self._timeline.add_window(counts, self._speeds, throughputs)

    def _segment(self, drafting: Drafting, known: str) -> int:
        """The number of the segment for this k and this level of detail, started if it is new."""
        timeline = self._timeline
        key = (drafting.k, known)
        if key not in self._segments:
            launch = self._launch_number()
            number = timeline.number("segment")
            self._segments[key] = number
            model = self._startup.model if self._startup and self._name else None
            timeline.events.append(
                ev.SegmentStarted(
                    timeline.t, number, launch, drafting, None, None, self._name, model
                )
            )
        return self._segments[key]

    def _launch_number(self) -> int:
        """The launch's number. The first call adds the events that start it."""
        if self._launch is None:
            timeline = self._timeline
            startup = self._startup or Startup()
            launch = timeline.number("launch")
            self._launch = launch
            versions = {"vllm": startup.version} if startup.version else {}
            details = self._details = dict(startup.details) | timeline.variables
            if timeline.on_rocm:
                details["platform"] = "ROCm"
            details["server"] = self.program
            timeline.events += (
                ev.LaunchStarted(
                    timeline.t, launch, "log", startup.model, "observe", startup.drafting
                ),
                ev.LaunchReady(timeline.t, launch, versions=versions, details=details),
            )
        return self._launch
