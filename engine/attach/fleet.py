"""The replicas being watched: which can be read, and what each has counted."""

import asyncio
from dataclasses import replace

from specview.engine.attach.ledger import Ledger, Reading
from specview.engine.attach.options import AttachOptions
from specview.engine.feed import Feed
from specview.sessions import events as ev
from specview.sessions import figures
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.metrics import Counters
from specview.sessions.settings import Drafting


class Fleet:
    """Announces the launch with its first good reading, since that names the model and k."""

    def __init__(self, options: AttachOptions, feed: Feed) -> None:
        self.ready = asyncio.Event()
        self.answering: dict[str, Ledger] = {}  # the model that a replica's prompts go to
        self.troubles: dict[str, SpecviewError] = {}
        self._ledgers: dict[str, dict[str, Ledger]] = {}  # by replica, then by model
        self._options = options
        self._feed = feed
        self._launch = feed.new_launch()
        self._k: int | None = None

    def read(self, name: str, reading: Reading, last: bool = False) -> None:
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
            ledgers[model].take(reading, last)
        first = self.answering[name] = ledgers[next(iter(reading.models))]
        if len(self._ledgers) == 1 and first.k != self._k:
            self._k = first.k
            self._feed.emit(ev.Configured(self._feed.now(), Drafting(k=self._k)))

    def fail(self, name: str, error: SpecviewError) -> None:
        known, self.troubles[name] = self.troubles.get(name), error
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
            raise SpecviewError(
                f"{name} has no acceptance to show: vLLM runs without a drafter.",
                "Start vLLM with --speculative-config, or try a drafter with `specview run`.",
            )
        return watched

    def _announce(self, models: dict[str, Counters]) -> None:
        model, counters = next(iter(models.items()))
        self._k = counters.k
        details = {"interval": f"{self._options.interval:g} s"}
        ready = ev.LaunchReady(self._feed.now(), self._launch, ev.Capabilities(), details=details)
        self._feed.emit(self._started(model), ready)
        self.ready.set()
        before = "What was counted before now is left out"
        if len(self._options.servers) == len(models) == 1 and counters.rounds:
            length = figures.number(1 + counters.accepted / counters.rounds, 2)
            before += f" ({figures.plural(counters.rounds, 'round')}, accepted length {length})"
        self._feed.notice(
            "info",
            f"Attached. {before}. Rejected text, probabilities and changing k are not "
            "available from this source.",
        )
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
        next_step = f"{error.next_step} specview keeps trying."
        self._feed.emit(
            ev.Notice(self._feed.now(), "warning", error.message, next_step, error.detail, name)
        )
