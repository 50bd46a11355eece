"""The replicas being watched: which can be read, and what each has counted."""

import asyncio
import time
from dataclasses import dataclass, field, replace

from msgspec import structs

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import Reading, SeveralServers, is_too_much
from specview.engine.vllm.client.address import Address
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters
from specview.sessions.inputs.metrics import no_drafter
from specview.sessions.model import events as ev
from specview.sessions.model.events import SegmentStarted
from specview.sessions.model.settings import Drafting
from specview.sessions.text import figures

_ROUNDS_TO_TRUST_A_K = 8  # fewer drafts of mixed lengths too often average to a whole number
_TORN_READINGS_SKIPPED = 3
_CLOCK_SKEW_SECONDS = 120
_LONGEST_STALL_SECONDS = 30.0
# A real restart is an outage too. This many with none, in so short a time, are other servers.
_SUDDEN_RESTARTS, _SUDDEN_RESTARTS_SECONDS = 3, 600.0


@dataclass(frozen=True)
class AttachOptions:
    servers: tuple[Address, ...] = ()
    prometheus: Address | None = None  # in place of the servers
    match: str = ""  # PromQL label matchers
    model: str | None = None  # None: every model that has a drafter
    interval: float = 1.0
    timeout: float = 5.0  # for a whole reply, however slowly it drips
    wait: float = 1.0  # how long to keep trying at the start, where that can help
    api_key: str | None = field(default=None, repr=False)
    read_only: bool = False  # never change k, and send no prompt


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
class Ledger:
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


class Fleet:
    """Announces the launch with its first good reading, since that names the model and k."""

    def __init__(self, options: AttachOptions, feed: Feed) -> None:
        self.ready = asyncio.Event()
        self.answering: dict[str, Ledger] = {}  # the model that a replica's prompts go to
        self.troubles: dict[str, SpecviewError] = {}
        self.abandoned: set[str] = set()  # these are not tried again
        self._ledgers: dict[str, dict[str, Ledger]] = {}  # by replica, then by model
        self._options = options
        self._feed = feed
        self._launch = feed.new_launch()
        self._k: int | None = None

    def read(self, name: str, reading: Reading, last: bool = False) -> None:
        if name in self.abandoned:
            return
        try:
            reading = replace(reading, models=self.watched(name, reading.models))
        except SpecviewError as error:
            self.fail(name, error)
            return
        if not self.ready.is_set():
            self.troubles.pop(name, None)
            self._announce(reading.models)
        self.recover(name)
        ledgers = self._ledgers.setdefault(name, {})
        for model in reading.models:
            if model not in ledgers:
                label = f"{name} {model}" if ledgers or len(reading.models) > 1 else name
                ledgers[model] = Ledger(self._feed, self._launch, label, model)
            try:
                ledgers[model].take(reading, last)
            except SeveralServers as error:
                self.fail(name, error)
                return
        first = self.answering[name] = ledgers[next(iter(reading.models))]
        if len(self._ledgers) == 1 and first.k != self._k:
            self._k = first.k
            self._feed.emit(ev.Configured(self._feed.now(), Drafting(k=self._k)))

    def fail(self, name: str, error: SpecviewError) -> None:
        if name in self.abandoned:
            return
        known, self.troubles[name] = self.troubles.get(name), error
        ledgers = self._ledgers.get(name, {}).values()
        if isinstance(error, SeveralServers):
            self.abandoned.add(name)
            for ledger in ledgers:
                ledger.withdraw()
            if len(self._options.servers) == 1:
                return  # nothing is left to watch, and the source ends with this error
        for ledger in ledgers:
            ledger.note_outage()
        if self.ready.is_set() and (known is None or known.message != error.message):
            self._warn(name, error)

    def recover(self, name: str) -> None:
        if self.troubles.pop(name, None) and self.ready.is_set():
            self._feed.emit(ev.Notice(self._feed.now(), "info", f"{name} is back.", replica=name))

    def end(self, failure: SpecviewError | None = None) -> None:
        if not self.ready.is_set():
            self._feed.emit(self._started(self._options.model or ""))
        if failure:
            self._feed.fail(failure)
        now = self._feed.now()
        self._feed.emit(ev.LaunchEnded(now, self._launch, "failed" if failure else "stopped"))

    def watched(self, name: str, models: dict[str, Counters]) -> dict[str, Counters]:
        """The wanted models that have a drafter. Raises why, where there are none."""
        wanted = self._options.model
        if wanted and wanted not in models:
            raise SpecviewError(
                f"{name} does not count a model named {wanted}.",
                f"Give --model one of: {', '.join(list(models)[:20])}.",
            )
        watched = {
            model: counters
            for model, counters in models.items()
            if counters.speculates and wanted in (None, model)
        }
        if not watched:
            raise no_drafter(name, models)
        return watched

    def _announce(self, models: dict[str, Counters]) -> None:
        model, counters = next(iter(models.items()))
        self._k = counters.k
        details = {"interval": f"{self._options.interval:g} s", "server": counters.server}
        ready = ev.LaunchReady(self._feed.now(), self._launch, ev.Capabilities(), details=details)
        self._feed.emit(self._started(model), ready)
        self.ready.set()
        before = "What was counted before now is left out"
        if len(self._options.servers) == len(models) == 1 and counters.rounds:
            length = figures.number(1 + counters.accepted / counters.rounds, 2)
            before += f" ({figures.plural(counters.rounds, 'round')}, accepted length {length})"
        self._feed.notice("info", f"Attached. {before}.")
        for name, error in self.troubles.items():
            self._warn(name, error)

    def _started(self, model: str) -> ev.LaunchStarted:
        options = self._options
        urls = [address.root for address in options.servers]
        if options.prometheus:
            urls = ["--prometheus", options.prometheus.root]
        command, drafting = ("specview", "attach", *urls), Drafting(k=self._k)
        now = self._feed.now()
        return ev.LaunchStarted(now, self._launch, "attach", model, "observe", drafting, command)

    def _warn(self, name: str, error: SpecviewError) -> None:
        next_step = error.next_step
        if name not in self.abandoned:
            next_step += " specview keeps trying."
        self._feed.emit(
            ev.Notice(self._feed.now(), "warning", error.message, next_step, error.detail, name)
        )
