"""What every running vLLM has in common, whoever started it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from specview.engine.drafters.methods import method_named
from specview.engine.live.feed import Feed, Segmenter
from specview.engine.vllm.client.api import Client, Unavailable
from specview.engine.vllm.probe.messages import Orders, SchedulerReady
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.engine.vllm.running.counter_observer import CounterObserver
from specview.engine.vllm.running.probe_observer import PLEASE_REPORT, ProbeObserver
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model import events as ev
from specview.sessions.model.notices import LOWERED_K
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from specview.sessions.store.redact import drafting_without_secrets

WITHOUT_PROBE = (
    "Acceptance comes from vLLM's counters, colours are estimates, and k changes by restart"
)
_EXIT_SECONDS = 10.0  # for vLLM to exit, and log why, after its engine core has died
_COUNTER_POLL_SECONDS = 1.0
_INEXACT_SAMPLERS = {
    "synthetic": "Acceptance is synthetic: vLLM makes it up, and the text is not the model's.",
    "fly": "The rejection method `fly` is lossy: it accepts tokens that the target would not give.",
}
_K_STOPS_AT_ONE = (
    "k stops at 1: this model has recurrent layers, and before vLLM 0.32 a step with no draft "
    "corrupts their state, and so the running answers."
)

Result = TypeVar("Result")


class Server(ABC):
    """One running vLLM: its API, its setting, and the observer that reports its rounds.

    A subclass supplies the lifecycle. The observer is `probe` where there is one, and otherwise
    `counters`. The counters also take over if the probe fails.
    """

    def __init__(
        self,
        api: Client,
        feed: Feed,
        kind: ev.LaunchKind,
        probe_orders: Orders | None,
        concurrency: int | None,
    ) -> None:
        """`probe_orders` is None for no probe. `concurrency` is None if there are other clients."""
        self.api = api
        self.feed = feed
        self.kind = kind
        self.drafting = Drafting()  # the setting in force
        self.max_k: int | None = None  # the launched k, if k can change live
        self.lowest_k = 0  # the lowest k that a live change may set
        self.context_length = 0
        self.vocabulary = Vocabulary()
        self.probe = ProbeObserver(feed, probe_orders, self) if probe_orders else None
        self.counters = CounterObserver(api, feed, lambda: self.segment(None, None))
        self.open_requests = 0  # specview's own requests in the engine
        self.quiet_ticks = 0  # since the last sign of progress on them
        self.ready = False
        # This is set to the cause once the engine is of no more use.
        self.death: asyncio.Future[SpecviewError] = asyncio.get_running_loop().create_future()
        self._launch = feed.new_launch()
        self.largest_graph: int | None = None  # in tokens, where its log is at hand
        self._has_other_clients = concurrency is None
        self._segmenter = Segmenter(feed, concurrency)
        self._rejection_method = ""  # as the probe names it
        self._warned_of_lowered_k = False
        self._tasks: list[asyncio.Task[None]] = []

    # The lifecycle

    @abstractmethod
    async def stop(self, reason: ev.EndReason) -> None:
        """Stops observing the server, and ends its launch in the recording."""

    @abstractmethod
    def _adopt_config(self, model: str, launched: Drafting) -> None:
        """Takes the model and setting that vLLM says it runs. Called before its first round."""

    @abstractmethod
    def _cause_of_death(self) -> SpecviewError:
        """Explains why the server has stopped answering."""

    @property
    def stalled(self) -> bool:
        return False

    def without_secrets(self, text: str) -> str:
        """Hides the secrets that the server was started with, where specview knows them."""
        return text

    def die(self, cause: SpecviewError) -> None:
        if not self.death.done():
            self.death.set_result(cause)

    async def unless_dead(self, request: Awaitable[Result]) -> Result:
        """Awaits a request to the API.

        If it fails because the engine has died, this waits until it is cancelled. The cause is
        then reported once, through `death`, and not once for each open request.
        """
        try:
            return await request
        except SpecviewError as error:
            if isinstance(error, Unavailable) and not await self.api.healthy():
                await asyncio.wait([self.death], timeout=_EXIT_SECONDS)
                self.die(self._cause_of_death())
                await asyncio.Future()
            error.detail = self.without_secrets(error.detail)
            raise

    async def _read_context_length(self) -> list[int]:
        """/tokenize states the context length. Returns the short prompt that it tokenized."""
        greeting = await self.api.tokenize(prompt="Hello there, how are you?")
        self.context_length = greeting.max_model_len
        return greeting.tokens

    async def _announce_ready(self, version: str | None, details: dict[str, str]) -> None:
        counts_acceptance = self.probe is not None or await self._start_counters()
        worker = self.probe.worker if self.probe else None
        versions = {"vllm": version} if version else {}
        devices: tuple[str, ...] = ()
        if worker:
            versions |= worker.versions
            devices = tuple(worker.devices)
            details = worker.details | details
        capabilities = ev.Capabilities(
            draft_text=worker is not None,
            probabilities=worker is not None and worker.probabilities,
            timing=True,
            live_k=self.max_k is not None,
        )
        max_k = self.drafting.k if self.max_k is None else self.max_k
        self.ready = True
        self.feed.emit(
            ev.LaunchReady(
                self.feed.now(),
                self._launch,
                capabilities,
                max_k,
                self.context_length,
                versions,
                devices,
                details,
                self.largest_graph,
            )
        )
        for message, next_step in self._caveats(counts_acceptance):
            self.feed.notice("warning", message, next_step)

    def _caveats(self, counts_acceptance: bool) -> Iterator[tuple[str, str]]:
        """Yields a message and a next step for each thing that this server cannot show."""
        has_drafter = self.drafting.method != "none"
        configured = str(self.drafting.options.get("rejection_sample_method"))
        rejection_method = self._rejection_method or configured
        if has_drafter and rejection_method in _INEXACT_SAMPLERS:
            fix = "For real figures, take rejection_sample_method out of the config."
            yield _INEXACT_SAMPLERS[rejection_method], fix
        if has_drafter and not counts_acceptance:
            yield "vLLM shows no counters, so acceptance is not known.", "Drop --disable-log-stats."
        if self.probe and not self.probe.worker:
            message = "The probe does not know this vLLM's model runner: there is no rejected text."
            yield message, "Counts are exact all the same."

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        """Runs background work until the server stops. An error in it counts as a death."""

        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception():
                detail = repr(task.exception())
                self.die(SpecviewError("specview lost track of vLLM.", "Report it.", detail))

        task = asyncio.create_task(work)
        task.add_done_callback(check)
        self._tasks.append(task)
        return task

    async def _stop_observing(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self.probe:
            self.probe.close()

    # The setting

    def serves(self, drafting: Drafting) -> bool:
        """Whether the server can run this setting without a restart."""
        if self.max_k is None or drafting.k is None:
            return drafting == self.drafting
        differs_only_in_k = replace(self.drafting, k=drafting.k) == drafting
        return differs_only_in_k and drafting.k <= self.max_k

    def change_to(self, drafting: Drafting) -> None:
        """Puts in force a setting that it `serves`."""
        self.set_k(drafting.k)

    def set_k(self, k: int | None) -> None:
        if k is None or self.max_k is None:
            return
        if k < self.lowest_k:
            k = self.lowest_k
            next_step = "To do without drafts, start with no drafter."
            self.feed.notice("error", _K_STOPS_AT_ONE, next_step)
        if self.probe:
            self.probe.set_k(k)
        self.drafting = replace(self.drafting, k=k)

    def announce_setting(self) -> None:
        self.feed.emit(ev.Configured(self.feed.now(), drafting_without_secrets(self.drafting)))
        is_lowered = (self.drafting.k or 0) < (self.max_k or 0)
        if is_lowered and not self._warned_of_lowered_k:
            self._warned_of_lowered_k = True
            self.feed.emit(self._lowered_k_notice())

    def _lowered_k_notice(self) -> ev.Notice:
        """The screen shows this whenever k is lowered, so its words must hold for any such k."""
        message = f"A k below {self.max_k} is not fairly timed: vLLM was launched at {self.max_k}."
        next_step = "`specview sweep` launches each k, and times it."
        method = method_named(self.drafting.method or "")
        level: ev.Level = "info"
        if method.drafts_a_block:  # so acceptance is in doubt too
            level = "warning"
            message += f" {method.title} also drafts differently when it is launched at a lower k."
        else:
            message += f" The drafter may still do the work of k = {self.max_k}."
        now = self.feed.now()
        return ev.Notice(now, level, message, next_step, launch=self._launch, topic=LOWERED_K)

    def segment(self, k: int | None, sampling: Sampling | None) -> int:
        """The segment of a round that was drafted under `k`. None means the k in force."""
        drafting = self.drafting
        if k is not None and self.max_k:
            drafting = replace(drafting, k=k)
        return self._segmenter.segment(self._launch, drafting_without_secrets(drafting), sampling)

    # The observers

    async def _start_probe(self, probe: ProbeObserver, folder: Path) -> None:
        await probe.open(folder)
        self._spawn(probe.keep_alive())

    async def _start_counters(self) -> bool:
        """Returns whether this vLLM has counters."""
        has_counters = await self.counters.take_first_reading()
        self._spawn(self._poll_counters())
        return has_counters

    async def _poll_counters(self) -> None:
        while True:
            await asyncio.sleep(_COUNTER_POLL_SECONDS)
            may_be_busy = self.open_requests or self._has_other_clients
            if may_be_busy and await self.counters.read():
                self.note_progress()

    def note_progress(self) -> None:
        self.quiet_ticks = 0

    def probe_connected(self, scheduler: SchedulerReady, vocabulary: Vocabulary) -> None:
        config = scheduler.engine
        self.vocabulary = vocabulary
        self._rejection_method = config.sampler
        launched = Drafting(config.method, config.drafter, config.k)
        self._adopt_config(model_id(config.model), as_user_names_it(config.model, launched))
        self.lowest_k = scheduler.lowest_k
        if (self.drafting.k or 0) < self.lowest_k:
            self.set_k(self.drafting.k)

    def probe_failed(self, error: str) -> None:
        """vLLM runs on without the probe, so its counters take over."""
        if self.probe:
            self.probe.tracker.stop_waiting()
            self.probe.close()
            self.probe.tracker.end_others("error")
        self.probe = None
        message = "The probe failed in vLLM's scheduler: rounds in flight are not counted."
        self.feed.notice("warning", f"{message} {WITHOUT_PROBE}.", PLEASE_REPORT, error)
        if self.ready:
            self.max_k = None
            self._segmenter = Segmenter(self.feed, None)
            self._spawn(self._start_counters())


def as_user_names_it(model: str, reported: Drafting) -> Drafting:
    """Normalises a setting from vLLM, which may give the target or the method as the drafter."""
    if not reported.k:
        return NO_DRAFTER
    drafter = None
    if reported.drafter and reported.drafter not in (model, reported.method):
        drafter = model_id(reported.drafter)
    return Drafting(reported.method, drafter, reported.k)
