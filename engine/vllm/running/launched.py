"""The lifecycle of a vLLM that specview starts: its start, its stalls and its end."""

import asyncio
import re
from collections.abc import Iterator

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.live.source import KvCacheStats
from specview.engine.vllm.command import behaviour_variables, withheld_variables
from specview.engine.vllm.plan import LaunchPlan
from specview.engine.vllm.probe.messages import Orders
from specview.engine.vllm.rounds.vocabulary import read_vocabulary
from specview.engine.vllm.running.process import VllmProcess
from specview.engine.vllm.running.server import WITHOUT_PROBE, Server, as_user_names_it
from specview.engine.vllm.running.ticks import TICK_SECONDS, TICKS_PER_SECOND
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

STALL_WARNING_TICKS = 60 * TICKS_PER_SECOND
STALL_LIMIT_TICKS = 600 * TICKS_PER_SECOND
UNREACHABLE_TICKS = 30 * TICKS_PER_SECOND  # counted from when vLLM says that it serves
_FIRST_POLL_SECONDS = 0.5
_LOG_LINES_QUOTED = 8
_KV_CACHE = re.compile(r"KV cache size: (\d[\d,]{0,16}) tokens")


class WrongK(Exception):
    """vLLM was launched above the wanted k, and came up without the probe that would lower it."""


class LaunchedServer(Server):
    def __init__(self, plan: LaunchPlan, feed: Feed) -> None:
        options = plan.options
        self.plan = plan
        self.process = VllmProcess(plan, feed)
        orders = None
        if plan.probed:
            first_k = plan.drafting.k if plan.max_k else None
            orders = Orders(first_k, options.probabilities)
        concurrency = None if self.process.shared else options.concurrency
        super().__init__(self.process.api, feed, options.kind, orders, concurrency)
        self.drafting = plan.drafting
        self.max_k = plan.max_k
        self.why_no_probe = plan.no_probe
        self._knows_config = False
        self._unreachable = False
        self._warned_of_stall = False
        feed.emit(self._started_event(), ev.Stage(feed.now(), "start", "starting vLLM"))

    async def start(self) -> None:
        await self.process.prepare()
        if self.probe:
            await self._start_probe(self.probe, self.process.probe_folder)
        self.process.start()
        self._spawn(self._watch_process())
        address_check = self._spawn(self._die_if_unreachable())
        # No vLLM is up this soon, and the first request's imports would delay the first frame.
        await asyncio.sleep(_FIRST_POLL_SECONDS)
        while not await self.api.healthy():  # no limit: compiling can be silent for many minutes
            await asyncio.sleep(TICK_SECONDS)
        address_check.cancel()
        await self.unless_dead(self._finish_start())

    async def stop(self, reason: ev.EndReason) -> None:
        self._report_a_hang()
        await self._stop_observing()
        if self.probe:
            self.probe.tracker.end_others("error" if reason == "died" else "cancelled")
        await self.process.stop()
        self.feed.emit(ev.LaunchEnded(self.feed.now(), self._launch, reason))

    @property
    def crashed(self) -> bool:
        """Whether vLLM itself failed. If it was only unreachable, no other setting would help."""
        return self.death.done() and not self._unreachable

    @property
    def stalled(self) -> bool:
        return self.quiet_ticks >= STALL_WARNING_TICKS

    def without_secrets(self, text: str) -> str:
        return self.process.log.without_secrets(text)

    async def _finish_start(self) -> None:
        prompt = await self._read_context_length()
        await self._verify_probe(prompt)
        if self.max_k is not None and not self.probe:
            launched_k = self.max_k
            self.max_k = None
            if launched_k != self.drafting.k:
                raise WrongK
        self._read_startup_log()
        if not self.vocabulary:
            await self._load_vocabulary()
        details = self._details()
        version = self.plan.installation.version or await self.api.version()
        await self._announce_ready(version, details)

    async def _verify_probe(self, prompt: list[int]) -> None:
        probe = self.probe
        if probe is None:
            return
        verified = await probe.verify(self.api, prompt, self._has_other_clients)
        if not verified or self.probe is None:  # it may also have failed during the check
            probe.close()
            probe.tracker.end_others("error")
            self.probe = None
            self.why_no_probe = "The probe did not report from this vLLM."

    def _read_startup_log(self) -> None:
        log = self.process.log
        log.end_startup()
        self.largest_graph = log.largest_graph
        cache_sizes = _KV_CACHE.findall("\n".join(log.lines))
        if len(cache_sizes) == 1:  # older releases state it only in the log
            self.counters.cache = KvCacheStats(int(cache_sizes[0].replace(",", "")))
        if log.startup and not self._knows_config:
            model = log.startup.model
            self._adopt_config(model_id(model), as_user_names_it(model, log.startup.drafting))

    async def _load_vocabulary(self) -> None:
        options = self.plan.options
        arguments = options.arguments
        tokenizer = arguments.value("--tokenizer") or options.model
        revision = arguments.value("--tokenizer-revision") or arguments.value("--revision")
        self.vocabulary = await asyncio.to_thread(read_vocabulary, tokenizer, revision)
        if self.probe:
            self.probe.tracker.vocabulary = self.vocabulary

    def _details(self) -> dict[str, str]:
        clues = self.process.log.clues
        details = dict(clues.named)
        worker = self.probe.tracker.worker if self.probe else None
        if not (worker and "attention" in worker.details):
            details |= clues.backends.named
        if self.process.shared:
            details["serving"] = self.process.address.label
        launcher = self.plan.options.launcher
        if launcher:
            details["launcher"] = self.without_secrets(launcher_without_secrets(launcher))
            # The image's own variables were not known when the launch was announced.
            details |= behaviour_variables(self.process.user_env)
        return details

    def _adopt_config(self, model: str, launched: Drafting) -> None:
        """A script, a checkpoint or a variable can overrule the command. Then vLLM's word wins."""
        self._knows_config = True
        if self._is_as_planned(launched):
            return
        planned = self._planned_drafting()
        same_drafter = _has_same_drafter(planned, launched)
        k = launched.k or 0
        drafter = self.without_secrets(launched.drafter) if launched.drafter else None
        if same_drafter:
            self.drafting = replace(self.drafting, k=k)
        else:
            self.drafting = replace(launched, drafter=drafter)
        self.max_k = None
        if self.probe:
            self.max_k = k or None
            self.probe.set_k(None)
        runs = f"{launched.label}, {drafter}" if drafter else launched.label
        self.feed.notice(
            "warning",
            f"vLLM runs {runs}, where {planned.label} was asked for. Its rounds are labelled so.",
            "Look for a speculative config in the model's own files, or in a launch script.",
        )

    def _is_as_planned(self, launched: Drafting) -> bool:
        planned = self._planned_drafting()
        return _has_same_drafter(planned, launched) and planned.k == launched.k

    def _planned_drafting(self) -> Drafting:
        config = self.plan.config() or {}
        k = config.get("num_speculative_tokens")
        drafting = Drafting(config.get("method"), config.get("model"), k)
        return as_user_names_it(self.plan.options.model, drafting)

    def _caveats(self, counts_acceptance: bool) -> Iterator[tuple[str, str]]:
        if self.why_no_probe:
            missing = "Rejected text, probabilities and other clients' requests are not available."
            yield f"{self.why_no_probe} {WITHOUT_PROBE}.", missing
        yield from super()._caveats(counts_acceptance)

    def _started_event(self) -> ev.LaunchStarted:
        options = self.plan.options
        return ev.LaunchStarted(
            self.feed.now(),
            self._launch,
            "vllm",
            self.without_secrets(options.model),
            options.kind,
            drafting_without_secrets(options.drafting),
            command_without_secrets(self.process.command),
            behaviour_variables(self.process.user_env, also=options.env),
            withheld_variables(self.process.user_env, also=options.env),
        )

    async def _watch_process(self) -> None:
        """Reads the log and looks for a stall, until vLLM exits."""
        while self.process.status is None:
            had_output = self.process.log.read()
            may_have_more = had_output and not self.ready
            await asyncio.sleep(0 if may_have_more else TICK_SECONDS)
            self._check_for_stall()
        if self.probe:
            self.probe.tracker.stop_waiting()
        self.die(self._cause_of_death())

    async def _die_if_unreachable(self) -> None:
        """Gives up on a vLLM that serves where specview cannot connect. Cancelled once it can."""
        process = self.process
        ticks = 0
        while ticks < UNREACHABLE_TICKS:
            await asyncio.sleep(TICK_SECONDS)
            if process.log.serving or process.address.is_forbidden:
                ticks += 1
        self._unreachable = True
        self.die(process.connection_problem() or process.address.why_unreachable())

    def _check_for_stall(self) -> None:
        if self.open_requests:
            self.quiet_ticks += 1
        else:
            self.quiet_ticks = 0
        silence = f"produced nothing for {self.quiet_ticks * TICK_SECONDS:.0f} seconds"
        if self.quiet_ticks == STALL_WARNING_TICKS:
            hint = "It may be compiling a kernel: see its log. If it hangs, restart the engine."
            self._warned_of_stall = True
            self._emit_stall_notice("warning", f"vLLM has {silence}.", hint)
        elif self._warned_of_stall and self.quiet_ticks < STALL_WARNING_TICKS:
            self._warned_of_stall = False
            self._emit_stall_notice("info", "vLLM is no longer stalled.")
        if self.quiet_ticks >= STALL_LIMIT_TICKS:
            hint = "If it hangs again, try -- --enforce-eager to rule out the graphs."
            log = "\n".join(list(self.process.log.lines)[-_LOG_LINES_QUOTED:])
            message = f"vLLM {silence}, and was stopped."
            self.die(SpecviewError(message, f"Start it again. {hint}", log))

    def note_progress(self) -> None:
        super().note_progress()
        self.process.log.hangs.note_token()

    def _report_a_hang(self) -> None:
        """Judges the log as it ends, before the lines of a shutdown can pass for silence."""
        hang = self.process.log.hangs.notice()
        if hang and hang.code:
            self.feed.emit(replace(hang, t=self.feed.now(), launch=self._launch))

    def _emit_stall_notice(self, level: ev.Level, message: str, next_step: str = "") -> None:
        now = self.feed.now()
        notice = ev.Notice(now, level, message, next_step, launch=self._launch, topic="stall")
        self.feed.emit(notice)

    def _cause_of_death(self) -> SpecviewError:
        process = self.process
        process.log.read_to_end()
        if self.ready:
            return explain(process.log.lines, process.status, "vLLM died.")
        problem = process.connection_problem()
        if problem:
            self._unreachable = True
            return problem
        return explain(process.log.lines, process.status, "vLLM failed to start.")


def _has_same_drafter(planned: Drafting, launched: Drafting) -> bool:
    """The checkpoints are compared only if both settings name one."""
    if planned.drafter and launched.drafter and planned.drafter != launched.drafter:
        return False
    return planned.method == launched.method
