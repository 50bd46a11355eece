"""One running vLLM as its API and its probe show it, whoever started it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from specview.engine.drafters.methods import method_named
from specview.engine.live.feed import Feed, Segmenter
from specview.engine.vllm.client.api import Client, Unavailable
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.rounds.channel import Channel
from specview.engine.vllm.rounds.counting import Counting
from specview.engine.vllm.rounds.tracker import Tracker
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model import events as ev
from specview.sessions.model.settings import NO_DRAFTER, Drafting, Sampling
from specview.sessions.store.redact import drafting_without_secrets

# Waits are counted in ticks, which do not pass while specview itself is held up.
TICK_SECONDS = 0.25
PROBE_TICKS = 20  # for a message that the probe should have sent already
_DEATH_TICKS = 40  # for vLLM to exit, and say why, after its engine core has gone
ESTIMATES = "Acceptance comes from vLLM's counters, colours are estimates, and k changes by restart"
REPORT = "Please report it, with the output of `specview doctor --json`."
_SAMPLERS = {
    "synthetic": "Acceptance is synthetic: vLLM makes it up, and the text is not the model's.",
    "fly": "The rejection method `fly` is lossy: it accepts tokens that the target would not give.",
}
_STOPS_AT_ONE = (
    "k stops at 1: this model has recurrent layers, and before vLLM 0.32 a step with no draft "
    "corrupts their state, and so the running answers."
)

Result = TypeVar("Result")


class RunningVllm(ABC):
    kind: ev.LaunchKind = "inspect"

    def __init__(self, api: Client, feed: Feed, orders: probe.Orders, concurrency: int | None):
        """`concurrency` is None where other clients use it too."""
        self.api, self.feed = api, feed
        self.drafting = Drafting()  # in force
        self.max_k: int | None = None  # the launched k, where k can change live
        self.lowest_k = 0  # of a live change
        self.probed = True
        self.tracker = Tracker(feed, self.segment)
        self.counting = Counting(api, feed, lambda: self.segment(None, None))
        self.context_length = 0
        self.generating = 0  # our requests in the engine
        self.quiet_ticks = 0  # since the last sign of work on them
        self.ready = False
        # Set to what went wrong, once the engine is of no more use.
        self.death: asyncio.Future[SpecviewError] = asyncio.get_running_loop().create_future()
        self._number = feed.new_launch()
        self._shared = concurrency is None
        self._segmenter = Segmenter(feed, concurrency)
        self._channel = Channel(orders, self._take, self._lose_probe)
        self._sampler = ""  # the rejection method, as the probe names it
        self._said_lowered = False
        self._tasks: list[asyncio.Task[None]] = []

    @abstractmethod
    def _failure(self) -> SpecviewError:
        """Why it has stopped answering."""

    def scrubbed(self, text: str) -> str:
        return text

    @property
    def stalled(self) -> bool:
        return False

    def serves(self, drafting: Drafting) -> bool:
        """With no restart."""
        if self.max_k is None or drafting.k is None:
            return drafting == self.drafting
        return replace(self.drafting, k=drafting.k) == drafting and drafting.k <= self.max_k

    def set_k(self, k: int | None) -> None:
        if k is None or self.max_k is None:
            return
        if k < self.lowest_k:
            k = self.lowest_k
            self.feed.notice("error", _STOPS_AT_ONE, "To do without drafts, start with no drafter.")
        self._channel.order(replace(self._channel.orders, k=k))
        self.drafting = replace(self.drafting, k=k)

    def announce_setting(self) -> None:
        self.feed.emit(ev.Configured(self.feed.now(), drafting_without_secrets(self.drafting)))
        k, launched = self.drafting.k or 0, self.max_k or 0
        if k < launched and not self._said_lowered:
            self._said_lowered = True
            message = f"k = {k} is not fairly timed: vLLM was launched at {launched}."
            next_step = "`specview sweep` launches each k, and times it."
            method = method_named(self.drafting.method or "")
            if method.drafts_a_block:  # so acceptance is in doubt too
                message += f" {method.title} also drafts differently when it is launched at that k."
                self.feed.notice("warning", message, next_step)
            else:
                message += f" The drafter may still do the work of k = {launched}."
                self.feed.notice("info", message, next_step)

    def segment(self, k: int | None, sampling: Sampling | None) -> int:
        drafting = self.drafting if k is None or not self.max_k else replace(self.drafting, k=k)
        return self._segmenter.segment(self._number, drafting_without_secrets(drafting), sampling)

    def die(self, error: SpecviewError) -> None:
        if not self.death.done():
            self.death.set_result(error)

    async def unless_dead(self, asking: Awaitable[Result]) -> Result:
        """Where the engine has died of it, never returns: `death` tells the cause, once for all."""
        try:
            return await asking
        except SpecviewError as error:
            if isinstance(error, Unavailable) and not await self.api.healthy():
                await asyncio.wait([self.death], timeout=_DEATH_TICKS * TICK_SECONDS)
                self.die(self._failure())
                await asyncio.Future()
            error.detail = self.scrubbed(error.detail)
            raise

    def stop_listening(self) -> None:
        """The engine is about to go, so what it still does is of no interest."""
        self._channel.close()
        self.tracker.pairing.waiting.clear()

    async def _listen(self, folder: Path) -> None:
        await self._channel.open(folder)
        self._spawn(self._tend_probe())

    async def _stop_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._channel.close()

    async def _look_around(self) -> list[int]:
        """Returns a short prompt."""
        greeting = await self.api.tokenize(prompt="Hello there, how are you?")
        self.context_length = greeting.max_model_len
        return greeting.tokens

    async def _proves_probe(self, prompt: list[int]) -> bool:
        """It can connect where its hooks never run. One token adds to no draft counter."""
        tracker = self.tracker
        if not await self._comes(lambda: tracker.scheduler):
            return False
        await self._comes(lambda: tracker.worker)
        name = tracker.new_name()
        body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "request_id": name}

        def proved() -> bool:
            return tracker.has_seen_ours and tracker.steps > 0

        asking = asyncio.create_task(self.api.complete(**body))
        try:  # a busy server may queue it for minutes, and others' steps serve as well
            while not (asking.done() or (self._shared and proved())):
                await asyncio.wait([asking], timeout=TICK_SECONDS)
            if asking.done():
                asking.result()
        finally:
            asking.cancel()
        if not await self._comes(proved):
            tracker.stop_waiting()
        return proved()

    async def _comes(self, condition: Callable[[], object], ticks: float = PROBE_TICKS) -> bool:
        for _ in range(round(ticks * 10)):
            if condition() or not self.probed:
                break
            await asyncio.sleep(TICK_SECONDS / 10)
        return bool(condition())

    async def _announce_ready(self, versions: dict[str, str], details: dict[str, str]) -> None:
        has_counters = self.probed or await self._count()
        tracker = self.tracker
        worker = tracker.worker if self.probed and tracker.pairing.expects_drafts else None
        self.ready = True
        capabilities = ev.Capabilities(
            draft_text=worker is not None,
            probabilities=worker is not None and worker.probabilities,
            timing=True,
            live_k=self.max_k is not None,
        )
        ready = ev.LaunchReady(
            self.feed.now(),
            self._number,
            capabilities,
            self.drafting.k if self.max_k is None else self.max_k,
            self.context_length,
            versions | (worker.versions if worker else {}),
            tuple(worker.devices if worker else ()),
            (worker.details if worker else {}) | details,
        )
        self.feed.emit(ready)
        for caveat in self._caveats(worker is not None, has_counters):
            self.feed.notice("warning", *caveat)

    def _caveats(self, has_worker: bool, has_counters: bool) -> Iterator[tuple[str, str]]:
        """Where it shows less than it should: a message, and a next step."""
        drafts = self.drafting.method != "none"
        sampler = self._sampler or str(self.drafting.options.get("rejection_sample_method"))
        if drafts and sampler in _SAMPLERS:
            fix = "For real figures, take rejection_sample_method out of the config."
            yield _SAMPLERS[sampler], fix
        if drafts and not has_counters:
            yield "vLLM shows no counters, so acceptance is not known.", "Drop --disable-log-stats."
        if self.probed and not has_worker:
            message = "The probe does not know this vLLM's model runner: there is no rejected text."
            yield message, "Counts are exact all the same."

    @abstractmethod
    def _learn(self, model: str, launched: Drafting) -> None:
        """Takes what vLLM says that it runs, before any of its rounds."""

    def _take(self, messages: list[probe.AnyMessage]) -> None:
        self.quiet_ticks = 0
        if messages and isinstance(messages[0], probe.SchedulerReady):
            said = messages[0].engine
            self._sampler = said.sampler
            launched = Drafting(said.method, said.drafter, said.k)
            self._learn(model_id(said.model), as_named(said.model, launched))
            self.lowest_k = messages[0].lowest_k
            if (self.drafting.k or 0) < self.lowest_k:
                self.set_k(self.drafting.k)
        if messages and isinstance(messages[0], probe.WorkerReady):
            self._channel.order(replace(self._channel.orders, mark=messages[0].mark))
        self.tracker.take(messages)
        for message in messages:
            if isinstance(message, probe.Fault | probe.ScoringFault):
                self._report_fault(message)

    def _report_fault(self, fault: probe.Fault | probe.ScoringFault) -> None:
        if isinstance(fault, probe.ScoringFault):
            message = "The probe could not work out probabilities. Counts and rejected text go on."
            next_step = "If the GPU's memory ran out, --no-probabilities asks for none of it."
            self.feed.notice("warning", message, next_step, fault.error)
        elif fault.hook == "scheduler":
            self._lose_probe(fault.error)
        else:
            self.tracker.stop_waiting()
            effect = "Counts stay exact, with no rejected text or probabilities."
            message = f"The probe failed in vLLM's worker. {effect}"
            self.feed.notice("warning", message, REPORT, fault.error)

    def _lose_probe(self, error: str) -> None:
        """vLLM goes on, and its counters stand in."""
        self.tracker.stop_waiting()
        self._channel.close()
        self.tracker.end_others("error")
        self.probed = False
        message = "The probe failed in vLLM's scheduler: rounds in flight are not counted."
        self.feed.notice("warning", f"{message} {ESTIMATES}.", REPORT, error)
        if self.ready:
            self.max_k = None
            self._segmenter = Segmenter(self.feed, None)
            self._spawn(self._count())

    async def _count(self) -> bool:
        async def poll() -> None:
            while True:
                await asyncio.sleep(4 * TICK_SECONDS)
                if (self.generating or self._shared) and await self.counting.read():
                    self.quiet_ticks = 0

        found = await self.counting.begin()
        self._spawn(poll())
        return found

    async def _tend_probe(self) -> None:
        """Renews the lease, and gives up on drafts that do not come."""
        waited, steps = 0, 0
        while self.probed:
            await asyncio.sleep(2 * TICK_SECONDS)
            if self._channel.orders.lease:
                self._channel.order(self._channel.orders)
            stuck = self.tracker.pairing.waiting and self.tracker.steps == steps
            waited, steps = waited + 2 if stuck and self.ready else 0, self.tracker.steps
            if waited > PROBE_TICKS // 2:
                self.tracker.stop_waiting()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self.die(SpecviewError("specview lost track of vLLM.", "Report it.", repr(error)))

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(check)
        return self._tasks[-1]


def as_named(model: str, said: Drafting) -> Drafting:
    """A setting in vLLM's own words, as a user would have named it."""
    if not said.k:
        return NO_DRAFTER
    has_drafter = said.drafter and said.drafter not in (model, said.method)
    return Drafting(said.method, model_id(said.drafter or "") if has_drafter else None, said.k)
