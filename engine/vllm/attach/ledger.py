"""Turns one replica's successive counter readings into Counts, across restarts."""

import time
from dataclasses import dataclass, field

from msgspec import structs

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import MetricsReading, SeveralServers, exceeds_one_server
from specview.sessions.inputs.counters import Counters
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting

_ROUNDS_TO_TRUST_A_K = 8  # fewer drafts of mixed lengths too often average to a whole number
_TORN_READINGS_SKIPPED = 3
_CLOCK_SKEW_SECONDS = 120
_LONGEST_STALL_SECONDS = 30.0
# A real restart is an outage too. This many resets in this time, with no outage, mean that several
# servers answer.
_SUDDEN_RESTARTS = 3
_SUDDEN_RESTARTS_SECONDS = 600.0


@dataclass
class _CountedUpTo:
    """The last reading that was counted. The next one's growth is measured from it."""

    counters: Counters
    clock: float
    process_start: float | None
    had_even_k: bool = True  # whether the last drafts all had one length
    torn_readings: int = 0  # skipped since this one
    stalled_seconds: float = 0.0  # before this reading, in which no step ended

    def take_elapsed(self, growth: Counters, clock: float) -> float:
        """The longest that `growth` can have taken. A stalled step is counted only once it ends."""
        seconds = clock - self.clock
        if growth.engines == 1:
            seconds += self.stalled_seconds
        decoding = growth.decode_seconds(seconds) or 0
        self.stalled_seconds = min(seconds - decoding, _LONGEST_STALL_SECONDS)
        return seconds

    def looks_torn(self, growth: Counters) -> bool:
        """Whether the page disagrees with itself, because vLLM kept counting as it wrote it."""
        if growth.sparse or not growth.k:
            return False
        if not (growth.rounds or growth.drafted or growth.accepted):
            return False
        if sum(growth.accepted_at) != growth.accepted:
            return True
        return self.had_even_k and not growth.even_k


@dataclass
class ReplicaLedger:
    """Counts one model on one replica. What it did before the first reading is left out."""

    feed: Feed
    launch: int
    replica: str
    model: str
    k: int | None = None  # the k in use, which dynamic k can hold below the launched one
    launched_k: int | None = None
    _segments: dict[int | None, int] = field(default_factory=dict)  # by k
    _counted: _CountedUpTo | None = None
    _restart_clocks: list[float] = field(default_factory=list)  # since the last outage
    _load: ev.Load | None = None
    _attached_at: float = field(default_factory=time.time)

    @property
    def segment(self) -> int:
        self._use_k(self.k)
        return self._segments[self.k]

    def take(self, reading: MetricsReading, last: bool = False) -> None:
        """Counts a reading. One that looks torn is skipped, unless it is the `last`.

        Raises SeveralServers where the readings cannot be those of one server.
        """
        counters = reading.models[self.model]
        counted = self._counted
        self._emit_load(counters)
        earlier_k = self.launched_k
        self.launched_k = counters.k
        if counted is None:
            self._take_first(counters)
        elif _has_restarted(reading, counters, counted):
            self._check_restart(reading, counted)
            self._take_after_restart(reading, earlier_k)
        else:
            growth = counters.since(counted.counters)
            if not exceeds_one_server(growth, reading.clock - counted.clock):
                self._take_growth(reading, growth, counted, last)
                return
            self.feed.notice(
                "warning",
                f"The counters of {self.replica} rose by more than one server can do in that "
                "time. That rise is left out.",
                "If this is a load balancer, give each server's own URL.",
            )
        self._counted = _CountedUpTo(counters, reading.clock, reading.process_start)

    def note_outage(self) -> None:
        self._restart_clocks.clear()

    def withdraw(self) -> None:
        """Takes back all its counts, since any of them may be the difference of two servers."""
        now = self.feed.now()
        self.feed.emit(*(ev.CountsWithdrawn(now, segment) for segment in self._segments.values()))

    def _take_first(self, counters: Counters) -> None:
        if counters.k or not counters.sparse:  # otherwise its first drafts will tell its k
            self._use_k(counters.even_k if _has_one_draft_length(counters) else counters.k)
        if counters.gauges:
            self._emit_counts(counters, None)

    def _take_growth(
        self, reading: MetricsReading, growth: Counters, counted: _CountedUpTo, last: bool
    ) -> None:
        may_skip = not last and counted.torn_readings < _TORN_READINGS_SKIPPED
        if may_skip and counted.looks_torn(growth):
            counted.torn_readings += 1
            return
        self._emit_counts(growth, counted.take_elapsed(growth, reading.clock))
        if growth.rounds:
            counted.had_even_k = growth.even_k is not None
        counted.counters = reading.models[self.model]
        counted.clock = reading.clock
        counted.torn_readings = 0

    def _check_restart(self, reading: MetricsReading, counted: _CountedUpTo) -> None:
        """Tells a restart from a load balancer that stays with each server for a while."""
        started = reading.process_start
        started_before = counted.process_start
        if started and started_before and started < started_before:
            raise SeveralServers(self.replica, "an older process answered after a newer one")
        if exceeds_one_server(reading.models[self.model], reading.clock - counted.clock):
            evidence = "its counters went to totals that no server reaches so soon after a restart"
            raise SeveralServers(self.replica, evidence)
        if started != started_before:
            return  # a newer process
        since = reading.clock - _SUDDEN_RESTARTS_SECONDS
        self._restart_clocks = [clock for clock in self._restart_clocks if clock > since]
        self._restart_clocks.append(reading.clock)
        if len(self._restart_clocks) >= _SUDDEN_RESTARTS:
            raise SeveralServers(self.replica, "its counters keep falling, though it is never down")

    def _take_after_restart(self, reading: MetricsReading, earlier_k: int | None) -> None:
        counters = reading.models[self.model]
        message = f"{self.replica} restarted: its counters were reset."
        if counters.k == earlier_k:
            self.feed.notice("info", message)
        else:
            self.feed.notice("info", f"{message} Its k went from {earlier_k} to {counters.k}.")
            self._use_k(counters.k)
        # A process that started before specview attached has totals from before then.
        started = reading.process_start
        if started is None or started > self._attached_at - _CLOCK_SKEW_SECONDS:
            self._emit_counts(counters, None)

    def _emit_load(self, counters: Counters) -> None:
        load = counters.as_load(0, self.replica)
        if load and load != self._load:
            self._load = load
            self.feed.emit(structs.replace(load, t=self.feed.now()))

    def _emit_counts(self, growth: Counters, elapsed: float | None) -> None:
        if growth.gauges and growth.has_drafts:
            self._use_k(growth.k or self.k)
        elif growth.rounds:
            is_same_k = growth.even_k is not None and growth.even_k == self.k
            is_even = is_same_k or _has_one_draft_length(growth)
            self._use_k(growth.even_k if is_even else growth.k)
        if growth.rounds or growth.has_drafts or growth.accepted or growth.tokens:
            accepted_beyond_k = any(growth.accepted_at[self.k :])
            positions = None if accepted_beyond_k else self.k
            self.feed.emit(growth.as_counts(self.feed.now(), self.segment, elapsed, positions))

    def _use_k(self, k: int | None) -> None:
        """Switches to the segment of `k`. It is reused, so dynamic k makes only a few."""
        self.k = k
        if k not in self._segments:
            self._segments[k] = self.feed.new_segment()
            self.feed.emit(
                ev.SegmentStarted(
                    self.feed.now(),
                    self._segments[k],
                    self.launch,
                    Drafting(k=k),
                    replica=self.replica,
                    model=self.model,
                )
            )


def _has_restarted(reading: MetricsReading, counters: Counters, counted: _CountedUpTo) -> bool:
    if reading.process_start != counted.process_start:
        return True
    return counters.restarted_since(counted.counters)


def _has_one_draft_length(counters: Counters) -> bool:
    """Whether every draft had the same length. Under dynamic k, it can be below the launched k."""
    if counters.even_k is None:
        return False
    if counters.verified_at:
        return counters.verified_at[counters.even_k - 1] == counters.rounds
    return counters.rounds >= _ROUNDS_TO_TRUST_A_K
