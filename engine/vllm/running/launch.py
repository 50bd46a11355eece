"""A vLLM that we start: its start, what it turned out to run and to offer, and its end."""

import asyncio
import re
from collections.abc import Iterator

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.source import CacheFacts
from specview.engine.vllm.command import behaviour_variables
from specview.engine.vllm.plan import Plan
from specview.engine.vllm.probe.messages import Orders
from specview.engine.vllm.rounds.vocabulary import read_vocabulary
from specview.engine.vllm.running.engine import (
    ESTIMATES,
    TICK_SECONDS,
    RunningVllm,
    as_named,
)
from specview.engine.vllm.running.server import VllmServer
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.log.failures import explain
from specview.sessions.inputs.metrics import model_id
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Drafting
from specview.sessions.store.redact import (
    command_without_secrets,
    drafting_without_secrets,
    launcher_without_secrets,
)

STALL_WARNING_TICKS = 60 * 4
STALL_LIMIT_TICKS = 600 * 4
UNREACHABLE_TICKS = 30 * 4  # after vLLM has said that it serves
_KV_CACHE = re.compile(r"KV cache size: (\d[\d,]{0,16}) tokens")


class Unsuitable(Exception):
    """The engine came up without the probe that its plan counted on, and runs at the wrong k."""


class VllmLaunch(RunningVllm):
    def __init__(self, plan: Plan, feed: Feed) -> None:
        options = plan.options
        self.plan, self.server = plan, VllmServer(plan, feed)
        orders = Orders(plan.drafting.k if plan.max_k else None, options.probabilities)
        concurrency = None if self.server.shared else options.concurrency
        super().__init__(self.server.api, feed, orders, concurrency)
        self.kind, self.drafting, self.max_k = options.kind, plan.drafting, plan.max_k
        self.probed, self.no_probe = plan.probed, plan.no_probe
        self._out_of_reach = False
        self._stalled = False
        feed.emit(self._started_event(), ev.Stage(feed.now(), "start", "starting vLLM"))

    async def start(self) -> None:
        await self.server.prepare()
        if self.probed:
            await self._listen(self.server.probe_folder)
        self.server.start()
        self._spawn(self._watch())
        doubt = self._spawn(self._doubt_address())
        while not await self.api.healthy():  # no limit: compiling can be silent for many minutes
            await asyncio.sleep(TICK_SECONDS)
        doubt.cancel()
        await self.unless_dead(self._get_ready())

    @property
    def failed_by_itself(self) -> bool:
        """And not for want of a way to it, which no other setting would mend."""
        return self.death.done() and not self._out_of_reach

    @property
    def stalled(self) -> bool:
        return self.quiet_ticks >= STALL_WARNING_TICKS

    def scrubbed(self, text: str) -> str:
        return self.server.log.scrubbed(text)

    async def stop(self, reason: ev.EndReason) -> None:
        await self._stop_tasks()
        self.tracker.end_others("error" if reason == "died" else "cancelled")
        await self.server.stop()
        self.feed.emit(ev.LaunchEnded(self.feed.now(), self._number, reason))

    async def _get_ready(self) -> None:
        prompt, log = await self._look_around(), self.server.log
        if self.probed and not (await self._proves_probe(prompt) and self.probed):
            self._channel.close()
            self.probed, self.no_probe = False, "The probe did not report from this vLLM."
        if self.max_k is not None and not self.probed:
            launched_k, self.max_k = self.max_k, None
            if launched_k != self.drafting.k:
                raise Unsuitable
        log.started()
        if len(room := _KV_CACHE.findall("\n".join(log.lines))) == 1:  # older releases only log it
            self.counting.cache = CacheFacts(int(room[0].replace(",", "")))
        if log.startup and not self.tracker.scheduler:
            model = log.startup.model
            self._learn(model_id(model), as_named(model, log.startup.drafting))
        if not self.tracker.vocabulary:
            user = self.plan.options.arguments
            self.tracker.vocabulary = await asyncio.to_thread(
                read_vocabulary,
                user.value("--tokenizer") or self.plan.options.model,
                user.value("--tokenizer-revision") or user.value("--revision"),
            )
        worker = self.tracker.worker if self.probed else None
        details = {} if worker and "attention" in worker.details else dict(log.backends)
        if self.server.shared:
            details["serving"] = self.server.address.label
        if self.plan.options.launcher:
            details["launcher"] = self.scrubbed(
                launcher_without_secrets(self.plan.options.launcher)
            )
            details |= behaviour_variables(self.server.user_env)  # the image's, unknown until now
        version = self.plan.installation.version or await self.api.version()
        await self._announce_ready({"vllm": version} if version else {}, details)

    def _learn(self, model: str, launched: Drafting) -> None:
        """A script, a checkpoint or a variable can overrule the command. Then vLLM's word wins."""
        asked, config = self.plan.options.model, self.plan.config() or {}
        given = config.get("method"), config.get("model"), config.get("num_speculative_tokens")
        planned = as_named(asked, Drafting(*given))
        drafters = planned.drafter and launched.drafter
        same_drafter = planned.method == launched.method and not (
            drafters and planned.drafter != launched.drafter
        )
        if same_drafter and planned.k == launched.k:
            return
        k = launched.k or 0
        drafter = launched.drafter and self.scrubbed(launched.drafter)
        self.drafting = (
            replace(self.drafting, k=k) if same_drafter else replace(launched, drafter=drafter)
        )
        self.max_k = k if self.probed and k else None
        self._channel.order(replace(self._channel.orders, k=None))
        runs = ", ".join(filter(None, (launched.label, drafter)))
        self.feed.notice(
            "warning",
            f"vLLM runs {runs}, where {planned.label} was asked for. Its rounds are labelled so.",
            "Look for a speculative config in the model's own files, or in a launch script.",
        )

    def _caveats(self, has_worker: bool, has_counters: bool) -> Iterator[tuple[str, str]]:
        if self.no_probe:
            others = "Rejected text, probabilities and other clients' requests are not available."
            yield f"{self.no_probe} {ESTIMATES}.", others
        yield from super()._caveats(has_worker, has_counters)

    def _started_event(self) -> ev.LaunchStarted:
        options, server = self.plan.options, self.server
        return ev.LaunchStarted(
            self.feed.now(),
            self._number,
            "vllm",
            self.scrubbed(options.model),
            options.kind,
            drafting_without_secrets(options.drafting),
            command_without_secrets(server.command),
            behaviour_variables(server.user_env, also=options.env),
        )

    async def _watch(self) -> None:
        while self.server.status is None:
            await asyncio.sleep(0 if self.server.log.read() and not self.ready else TICK_SECONDS)
            self._notice_stall()
        self.tracker.stop_waiting()
        self.die(self._failure())

    async def _doubt_address(self) -> None:
        server, ticks = self.server, 0
        while ticks < UNREACHABLE_TICKS:
            await asyncio.sleep(TICK_SECONDS)
            ticks += server.log.serving or server.address.is_forbidden
        self._out_of_reach = True
        self.die(server.obstacle() or server.address.why_unreachable())

    def _tell_of_stall(self, level: ev.Level, message: str, next_step: str = "") -> None:
        now = self.feed.now()
        self.feed.emit(
            ev.Notice(now, level, message, next_step, launch=self._number, topic="stall")
        )

    def _notice_stall(self) -> None:
        self.quiet_ticks = self.quiet_ticks + 1 if self.generating else 0
        nothing = f"produced nothing for {self.quiet_ticks * TICK_SECONDS:.0f} seconds"
        if self.quiet_ticks == STALL_WARNING_TICKS:
            hint = "It may be compiling a kernel: see its log. If it hangs, restart the engine."
            self._stalled = True
            self._tell_of_stall("warning", f"vLLM has {nothing}.", hint)
        elif self._stalled and self.quiet_ticks < STALL_WARNING_TICKS:
            self._stalled = False
            self._tell_of_stall("info", "vLLM is no longer stalled.")
        if self.quiet_ticks >= STALL_LIMIT_TICKS:
            hint = "If it hangs again, try -- --enforce-eager to rule out the graphs."
            log = "\n".join(list(self.server.log.lines)[-8:])
            message = f"vLLM {nothing}, and was stopped."
            self.die(SpecviewError(message, f"Start it again. {hint}", log))

    def _failure(self) -> SpecviewError:
        server = self.server
        while server.log.read():
            pass
        if not self.ready and (obstacle := server.obstacle()):
            self._out_of_reach = True
            return obstacle
        message = "vLLM died." if self.ready else "vLLM failed to start."
        return explain(server.log.lines, server.status, message)
