"""Turns one replica's successive counter readings into Counts, across restarts."""

import time
from dataclasses import dataclass, field

from msgspec import structs

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import Reading, SeveralServers, is_too_much
from specview.sessions.inputs.counters import Counters
from specview.sessions.model import events as ev
from specview.sessions.model.events import SegmentStarted
from specview.sessions.model.settings import Drafting

_ROUNDS_TO_TRUST_A_K = 8  # fewer drafts of mixed lengths too often average to a whole number
_TORN_READINGS_SKIPPED = 3
_CLOCK_SKEW_SECONDS = 120
_LONGEST_STALL_SECONDS = 30.0
# A real restart is an outage too. This many with none, in so short a time, are other servers.
_SUDDEN_RESTARTS, _SUDDEN_RESTARTS_SECONDS = 3, 600.0


@dataclass
class _Mark:
    """The reading up to which a server has been counted."""

    counters: Counters
    clock: float
    process: float | None
    even: bool = True
    skipped: int = 0
    unspent: float = 0.0  # seconds before the mark in which no step ended

    def time_for(self, growth: Counters, clock: float) -> float:
        """The most that its decoding can have taken: a stalled step counts only once it ends."""
        seconds = clock - self.clock + (self.unspent if growth.engines == 1 else 0)
        self.unspent = min(seconds - (growth.decode_seconds(seconds) or 0), _LONGEST_STALL_SECONDS)
        return seconds

    def looks_torn(self, growth: Counters) -> bool:
        """vLLM keeps counting while it writes the page, and the next page makes up for it."""
        if growth.sparse or not (growth.k and (growth.rounds or growth.drafted or growth.accepted)):
            return False
        return sum(growth.accepted_at) != growth.accepted or (self.even and not growth.even_k)


@dataclass
class ReplicaLedger:
    """One model on one replica. What was counted before its first reading is left out."""

    feed: Feed
    launch: int
    replica: str
    model: str
    k: int | None = None  # in use: dynamic k can be below the launched one
    launched_k: int | None = None
    _segments: dict[int | None, int] = field(default_factory=dict)
    _mark: _Mark | None = None
    _restarts: list[float] = field(default_factory=list)  # their clocks, since the last outage
    _load: ev.Load | None = None
    _attached: float = field(default_factory=time.time)

    @property
    def segment(self) -> int:
        self._use(self.k)
        return self._segments[self.k]

    def take(self, reading: Reading, last: bool = False) -> None:
        """Unless this is the `last` chance, a page that looks torn waits for the next.

        Raises SeveralServers where the readings cannot be those of one server.
        """
        counters, mark = reading.models[self.model], self._mark
        self._tell_load(counters)
        earlier_k, self.launched_k = self.launched_k, counters.k
        if mark is None:
            if counters.k or not counters.sparse:  # else its first drafts will tell its k
                self._use(counters.even_k if _settled(counters) else counters.k)
            if counters.gauges:
                self._count(counters, None)
        elif reading.process != mark.process or counters.restarted_since(mark.counters):
            self._check_restart(reading, mark)
            self._restarted(reading, earlier_k)
        elif is_too_much(growth := counters.since(mark.counters), reading.clock - mark.clock):
            self.feed.notice(
                "warning",
                f"The counters of {self.replica} rose by more than one server can do in that "
                "time. That rise is left out.",
                "If this is a load balancer, give each server's own URL.",
            )
        else:
            if not last and mark.skipped < _TORN_READINGS_SKIPPED and mark.looks_torn(growth):
                mark.skipped += 1
                return
            self._count(growth, mark.time_for(growth, reading.clock))
            mark.even = growth.even_k is not None if growth.rounds else mark.even
            mark.counters, mark.clock, mark.skipped = counters, reading.clock, 0
            return
        self._mark = _Mark(counters, reading.clock, reading.process)

    def note_outage(self) -> None:
        self._restarts.clear()

    def withdraw(self) -> None:
        """Takes back all its counts: any of them may be the difference of two servers."""
        now = self.feed.now()
        self.feed.emit(*(ev.CountsWithdrawn(now, segment) for segment in self._segments.values()))

    def _check_restart(self, reading: Reading, mark: _Mark) -> None:
        """A balancer that stays with each server for a while looks like a restart at first."""
        if reading.process and mark.process and reading.process < mark.process:
            raise SeveralServers(self.replica, "an older process answered after a newer one")
        if is_too_much(reading.models[self.model], reading.clock - mark.clock):
            sign = "its counters went to totals that no server reaches so soon after a restart"
            raise SeveralServers(self.replica, sign)
        if reading.process != mark.process:
            return  # a newer process
        recent = reading.clock - _SUDDEN_RESTARTS_SECONDS
        self._restarts = [clock for clock in self._restarts if clock > recent] + [reading.clock]
        if len(self._restarts) >= _SUDDEN_RESTARTS:
            raise SeveralServers(self.replica, "its counters keep falling, though it is never down")

    def _tell_load(self, counters: Counters) -> None:
        load = counters.as_load(0, self.replica)
        if load and load != self._load:
            self._load = load
            self.feed.emit(structs.replace(load, t=self.feed.now()))

    def _restarted(self, reading: Reading, earlier_k: int | None) -> None:
        counters = reading.models[self.model]
        change = "" if counters.k == earlier_k else f" Its k went from {earlier_k} to {counters.k}."
        self.feed.notice("info", f"{self.replica} restarted: its counters were reset.{change}")
        if change:
            self._use(counters.k)
        # A process that ran before specview came has totals from before then.
        if reading.process is None or reading.process > self._attached - _CLOCK_SKEW_SECONDS:
            self._count(counters, None)

    def _count(self, growth: Counters, elapsed: float | None) -> None:
        if growth.gauges and growth.has_drafts:
            self._use(growth.k or self.k)
        elif growth.rounds:
            steady = growth.even_k is not None and growth.even_k == self.k
            self._use(growth.even_k if steady or _settled(growth) else growth.k)
        if growth.rounds or growth.has_drafts or growth.accepted or growth.tokens:
            positions = None if any(growth.accepted_at[self.k :]) else self.k
            self.feed.emit(growth.as_counts(self.feed.now(), self.segment, elapsed, positions))

    def _use(self, k: int | None) -> None:
        """A k that comes back has its old segment, so a k that follows the load makes few."""
        self.k = k
        if k not in self._segments:
            number = self._segments[k] = self.feed.new_segment()
            self.feed.emit(
                SegmentStarted(
                    self.feed.now(),
                    number,
                    self.launch,
                    Drafting(k=k),
                    replica=self.replica,
                    model=self.model,
                )
            )


def _settled(counters: Counters) -> bool:
    """Whether every draft had one length, which under dynamic k is below the launched k."""
    if counters.even_k is None:
        return False
    if counters.verified_at:
        return counters.verified_at[counters.even_k - 1] == counters.rounds
    return counters.rounds >= _ROUNDS_TO_TRUST_A_K
