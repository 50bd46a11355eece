"""The replicas being watched: which can be read, and what each has counted."""

import asyncio
from dataclasses import dataclass, field, replace

from specview.engine.live.feed import Feed
from specview.engine.vllm.attach.identity import MetricsReading, SeveralServers
from specview.engine.vllm.attach.ledger import ReplicaLedger
from specview.engine.vllm.client.address import Address
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters
from specview.sessions.inputs.metrics import no_drafter
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.text import figures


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


class Fleet:
    """All replicas, as one launch. It starts at the first good reading, which gives model and k."""

    def __init__(self, options: AttachOptions, feed: Feed) -> None:
        self.ready = asyncio.Event()
        self.prompt_ledgers: dict[str, ReplicaLedger] = {}  # of the model that prompts go to
        self.errors: dict[str, SpecviewError] = {}  # why a replica cannot be read now
        self.abandoned: set[str] = set()  # replicas that are not tried again
        self._ledgers: dict[str, dict[str, ReplicaLedger]] = {}  # by replica, then by model
        self._options = options
        self._feed = feed
        self._launch = feed.new_launch()
        self._k: int | None = None

    def read(self, name: str, reading: MetricsReading, last: bool = False) -> None:
        if name in self.abandoned:
            return
        try:
            reading = replace(reading, models=self.watched(name, reading.models))
        except SpecviewError as error:
            self.fail(name, error)
            return
        if not self.ready.is_set():
            self.errors.pop(name, None)
            self._announce(reading.models)
        self.recover(name)
        ledgers = self._ledgers.setdefault(name, {})
        for model in reading.models:
            if model not in ledgers:
                has_other_models = bool(ledgers) or len(reading.models) > 1
                label = f"{name} {model}" if has_other_models else name
                ledgers[model] = ReplicaLedger(self._feed, self._launch, label, model)
            try:
                ledgers[model].take(reading, last)
            except SeveralServers as error:
                self.fail(name, error)
                return
        first = ledgers[next(iter(reading.models))]
        self.prompt_ledgers[name] = first
        if len(self._ledgers) == 1 and first.k != self._k:
            self._k = first.k
            self._feed.emit(ev.Configured(self._feed.now(), Drafting(k=self._k)))

    def fail(self, name: str, error: SpecviewError) -> None:
        if name in self.abandoned:
            return
        previous = self.errors.get(name)
        self.errors[name] = error
        ledgers = self._ledgers.get(name, {}).values()
        if isinstance(error, SeveralServers):
            self.abandoned.add(name)
            for ledger in ledgers:
                ledger.withdraw()
            if len(self._options.servers) == 1:
                return  # nothing is left to watch, and the source ends with this error
        for ledger in ledgers:
            ledger.note_outage()
        if self.ready.is_set() and (previous is None or previous.message != error.message):
            self._warn(name, error)

    def recover(self, name: str) -> None:
        if self.errors.pop(name, None) and self.ready.is_set():
            self._feed.emit(ev.Notice(self._feed.now(), "info", f"{name} is back.", replica=name))

    def end(self, failure: SpecviewError | None = None) -> None:
        if not self.ready.is_set():
            self._feed.emit(self._started_event(self._options.model or ""))
        if failure:
            self._feed.fail(failure)
        now = self._feed.now()
        self._feed.emit(ev.LaunchEnded(now, self._launch, "failed" if failure else "stopped"))

    def watched(self, name: str, models: dict[str, Counters]) -> dict[str, Counters]:
        """Returns the wanted models that have a drafter. If there are none, raises the reason."""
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
        self._feed.emit(self._started_event(model), ready)
        self.ready.set()
        before = "What was counted before now is left out"
        if len(self._options.servers) == len(models) == 1 and counters.rounds:
            length = figures.number(1 + counters.accepted / counters.rounds, 2)
            before += f" ({figures.plural(counters.rounds, 'round')}, accepted length {length})"
        self._feed.notice("info", f"Attached. {before}.")
        for name, error in self.errors.items():
            self._warn(name, error)

    def _started_event(self, model: str) -> ev.LaunchStarted:
        options = self._options
        urls = [address.root for address in options.servers]
        if options.prometheus:
            urls = ["--prometheus", options.prometheus.root]
        command = ("specview", "attach", *urls)
        drafting = Drafting(k=self._k)
        now = self._feed.now()
        return ev.LaunchStarted(now, self._launch, "attach", model, "observe", drafting, command)

    def _warn(self, name: str, error: SpecviewError) -> None:
        next_step = error.next_step
        if name not in self.abandoned:
            next_step += " specview keeps trying."
        self._feed.emit(
            ev.Notice(self._feed.now(), "warning", error.message, next_step, error.detail, name)
        )
