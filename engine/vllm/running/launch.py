"""One launch: its start, what it turned out to offer, and its end."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterator
from dataclasses import replace
from typing import Any, Literal, TypeVar

from specview.engine.api.client import Unavailable
from specview.engine.feed import Feed, Segmenter
from specview.engine.vllm.command import behaviour_variables
from specview.engine.vllm.plan import Plan
from specview.engine.vllm.probe.messages import AnyMessage, Fault, WorkerReady
from specview.engine.vllm.rounds.channel import Channel
from specview.engine.vllm.rounds.counting import Counting
from specview.engine.vllm.rounds.tracker import Tracker
from specview.engine.vllm.rounds.vocabulary import read_vocabulary
from specview.engine.vllm.running.server import VllmServer
from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.log.failures import explain
from specview.sessions.redact import command_without_secrets, drafting_without_secrets
from specview.sessions.settings import Sampling

# Waits are counted in ticks, which do not pass while specview itself is held up.
TICK_SECONDS = 0.25
PROBE_TICKS = 20  # for a message that the probe should have sent already
_DEATH_TICKS = 40  # for vLLM to exit, and say why, after its engine core has gone
STALL_WARNING_TICKS = 60 * 4
STALL_LIMIT_TICKS = 600 * 4

_REPORT = "Please report it, with the output of `specview doctor --json`."
_ESTIMATES = (
    "Acceptance comes from vLLM's counters, colours are estimates, and k changes by restart"
)
_SAMPLERS = {
    "synthetic": "Acceptance is synthetic: vLLM makes it up, and the text is not the model's.",
    "fly": "The rejection method `fly` is lossy: it accepts tokens that the target would not give.",
}

EndReason = Literal["stopped", "cancelled", "failed", "died"]
Result = TypeVar("Result")


class Unsuitable(Exception):
    """The engine came up without what its plan counted on, and runs at the wrong k."""


class VllmLaunch:
    def __init__(self, plan: Plan, feed: Feed) -> None:
        self.plan, self.feed = plan, feed
        self.server = VllmServer(plan, feed)
        self.api = self.server.api
        self.tracker = Tracker(feed, self.segment)
        self.counting = Counting(self.api, feed, lambda: self.segment(None, None))
        self.context_length = 0
        self.generating = 0  # our requests in the engine
        self.quiet_ticks = 0  # since the last sign of work on them
        self.ready = False
        # Set to what went wrong, once the engine is of no more use.
        self.death: asyncio.Future[SpecviewError] = asyncio.get_running_loop().create_future()
        self._number = feed.new_launch()
        self._segmenter = Segmenter(feed, None if self.server.shared else plan.options.concurrency)
        self._channel = Channel(self._take, self._lose_probe)
        self._tasks: list[asyncio.Task[None]] = []
        feed.emit(self._started_event(), ev.Stage(feed.now(), "start", "starting vLLM"))

    async def start(self) -> None:
        if self.plan.probed:
            await self._channel.open(self.server.probe_socket)
        self.server.start()
        self._spawn(self._watch())
        while not await self.api.healthy():  # no limit: compiling can be silent for many minutes
            await asyncio.sleep(TICK_SECONDS)
        await self.unless_dead(self._look_around())

    async def _look_around(self) -> None:
        greeting = await self.api.tokenize(prompt="Hello there, how are you?")
        self.context_length = greeting.max_model_len
        if self.plan.probed:
            await self._prove_probe(greeting.tokens)
        self._confirm_live_k()
        if not self.tracker.vocabulary:
            user = self.plan.options.arguments
            self.tracker.vocabulary = await asyncio.to_thread(
                read_vocabulary,
                user.value("--tokenizer") or self.plan.options.model,
                user.value("--tokenizer-revision") or user.value("--revision"),
            )
        has_counters = self.plan.probed or await self._count()
        self.server.log.started()
        self.ready = True
        worker = self.tracker.worker if self.plan.probed else None
        self.feed.emit(self._ready_event(worker))
        for caveat in _caveats(self.plan, worker is not None, has_counters):
            self.feed.notice("warning", *caveat)

    def set_k(self, k: int | None) -> None:
        if k is not None and self.plan.max_k is not None:
            self._channel.set_k(k)
            self.plan = self.plan.at(k)

    def segment(self, k: int | None, sampling: Sampling | None) -> int:
        plan = self.plan if k is None else self.plan.at(k)
        return self._segmenter.segment(
            self._number, drafting_without_secrets(plan.drafting), sampling
        )

    @property
    def stalled(self) -> bool:
        return self.quiet_ticks >= STALL_WARNING_TICKS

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
            error.detail = self.server.log.scrubbed(error.detail)
            raise

    def stop_listening(self) -> None:
        """The engine is about to go, so what it still does is of no interest."""
        self._channel.close()
        self.tracker.pairing.waiting.clear()

    async def stop(self, reason: EndReason) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._channel.close()
        self.tracker.end_others("error" if reason == "died" else "cancelled")
        await self.server.stop()
        self.feed.emit(ev.LaunchEnded(self.feed.now(), self._number, reason))

    def _started_event(self) -> ev.LaunchStarted:
        options, server = self.plan.options, self.server
        return ev.LaunchStarted(
            self.feed.now(),
            self._number,
            "vllm",
            server.log.scrubbed(options.model),
            options.kind,
            drafting_without_secrets(options.drafting),
            command_without_secrets(server.command),
            behaviour_variables(server.user_env, also=options.env),
        )

    def _ready_event(self, worker: WorkerReady | None) -> ev.LaunchReady:
        plan, details = self.plan, dict(worker.details) if worker else {}
        if "attention" not in details:
            details |= self.server.log.backends
        if self.server.shared:
            details["serving"] = self.server.address.label
        version = {"vllm": plan.installation.version} if plan.installation.version else {}
        return ev.LaunchReady(
            self.feed.now(),
            self._number,
            ev.Capabilities(
                draft_text=worker is not None,
                probabilities=worker is not None and worker.probabilities,
                timing=True,
                live_k=plan.max_k is not None,
            ),
            plan.drafting.k if plan.max_k is None else plan.max_k,
            self.context_length,
            version | (worker.versions if worker else {}),
            tuple(worker.devices if worker else ()),
            details,
        )

    async def _prove_probe(self, prompt: list[int]) -> None:
        """Its imports can succeed where its hooks never run. One token adds to no draft counter."""
        tracker = self.tracker
        name = tracker.new_name()
        await self.api.complete(prompt=prompt, max_tokens=1, temperature=0, request_id=name)
        for _ in range(PROBE_TICKS * 10):
            if tracker.steps or not self.plan.probed:
                break
            await asyncio.sleep(TICK_SECONDS / 10)
        if not tracker.steps and tracker.pairing.waiting:
            tracker.stop_waiting()
        if not tracker.steps and self.plan.probed:
            self._channel.close()
            self.plan = replace(self.plan, no_probe="The probe did not report from this vLLM.")

    def _confirm_live_k(self) -> None:
        scheduler = self.tracker.scheduler
        if self.plan.max_k is not None and not (
            self.plan.probed and scheduler and scheduler.live_k
        ):
            launched_k, self.plan = self.plan.max_k, replace(self.plan, max_k=None)
            if launched_k != self.plan.drafting.k or self.server.shared:
                raise Unsuitable

    def _take(self, messages: list[AnyMessage]) -> None:
        self.quiet_ticks = 0
        self.tracker.take(messages)
        for fault in (message for message in messages if isinstance(message, Fault)):
            if fault.hook == "scheduler":
                self._lose_probe(fault.error)
            else:
                self.tracker.stop_waiting()
                effect = "Counts stay exact, with no rejected text or probabilities."
                message = f"The probe failed in vLLM's worker. {effect}"
                self.feed.notice("warning", message, _REPORT, fault.error)

    def _lose_probe(self, error: str) -> None:
        """vLLM goes on at the k that it has, and its counters stand in."""
        self.tracker.stop_waiting()
        self._channel.close()
        self.tracker.end_others("error")
        self.plan = replace(self.plan, no_probe="The probe failed.")
        message = "The probe failed in vLLM's scheduler: rounds in flight are not counted."
        self.feed.notice("warning", f"{message} {_ESTIMATES}.", _REPORT, error)
        if self.ready:
            self.plan = replace(self.plan, max_k=None)
            self._segmenter = Segmenter(self.feed, None)
            self._spawn(self._count())

    async def _count(self) -> bool:
        async def poll() -> None:
            while True:
                await asyncio.sleep(4 * TICK_SECONDS)
                if (self.generating or self.server.shared) and await self.counting.read():
                    self.quiet_ticks = 0

        found = await self.counting.begin()
        self._spawn(poll())
        return found

    async def _watch(self) -> None:
        waited, steps = 0, 0
        while self.server.status is None:
            await asyncio.sleep(0 if self.server.log.read() and not self.ready else TICK_SECONDS)
            stuck = self.tracker.pairing.waiting and self.tracker.steps == steps
            waited, steps = waited + 1 if stuck and self.ready else 0, self.tracker.steps
            if waited > PROBE_TICKS // 2:
                self.tracker.stop_waiting()
            self._notice_stall()
        self.tracker.stop_waiting()
        self.die(self._failure())

    def _notice_stall(self) -> None:
        self.quiet_ticks = self.quiet_ticks + 1 if self.generating else 0
        nothing = f"produced nothing for {self.quiet_ticks * TICK_SECONDS:.0f} seconds"
        if self.quiet_ticks == STALL_WARNING_TICKS:
            hint = "It may be compiling a kernel: see its log. If it hangs, restart the engine."
            self.feed.notice("warning", f"vLLM has {nothing}.", hint)
        if self.quiet_ticks >= STALL_LIMIT_TICKS:
            hint = "If it hangs again, try -- --enforce-eager to rule out the graphs."
            log = "\n".join(list(self.server.log.lines)[-8:])
            message = f"vLLM {nothing}, and was stopped."
            self.die(SpecviewError(message, f"Start it again. {hint}", log))

    def _failure(self) -> SpecviewError:
        while self.server.log.read():
            pass
        message = "vLLM died." if self.ready else "vLLM failed to start."
        return explain(self.server.log.lines, self.server.status, message)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self.die(SpecviewError("specview lost track of vLLM.", "Report it.", repr(error)))

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(check)


def _caveats(plan: Plan, has_worker: bool, has_counters: bool) -> Iterator[tuple[str, str]]:
    """Where a launch shows less than it should: a message, and a next step."""
    drafts = plan.drafting.method != "none"
    sampler = _SAMPLERS.get(str(plan.drafting.options.get("rejection_sample_method")))
    if drafts and sampler:
        yield sampler, "For real figures, take rejection_sample_method out of the config."
    if plan.no_probe:
        others = "Rejected text, probabilities and other clients' requests are not available."
        yield f"{plan.no_probe} {_ESTIMATES}.", others
    if drafts and not has_counters:
        yield "vLLM shows no counters, so acceptance is not known.", "Drop --disable-log-stats."
    if plan.probed and not has_worker:
        message = "The probe does not know this vLLM's model runner, so there is no rejected text."
        yield message, "Counts are exact all the same."
