"""Brings the engine to the setting that was last asked for, or back to the one that worked."""

import asyncio
import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Literal, TypeVar

from specview.engine.feed import Feed
from specview.engine.requests.queue import RequestQueue
from specview.engine.requests.tasks import as_failure
from specview.engine.source import EngineOptions
from specview.engine.vllm.installation import Installation, examine, find_vllm
from specview.engine.vllm.plan import Plan, plan_launch
from specview.engine.vllm.running.answers import VllmRequests
from specview.engine.vllm.running.launch import EndReason, Unsuitable, VllmLaunch
from specview.sessions import events as ev
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.log.failures import ProbeRefused
from specview.sessions.redact import drafting_without_secrets
from specview.sessions.settings import Drafting

Result = TypeVar("Result")


class Supervisor:
    def __init__(self, options: EngineOptions, requests: RequestQueue, feed: Feed) -> None:
        self.answers = VllmRequests(options, requests, feed)
        self.launch: VllmLaunch | None = None
        self._options, self._requests, self._feed = options, requests, feed
        self._wanted: Drafting | None = None  # asked for, and not yet taken up
        self._attempted: Drafting | None = None  # that of the newest launch
        self._working: Drafting | None = None  # the last that was in force
        self._starting = self._give_up = self._closing = False
        self._news = asyncio.Event()
        self._installation: Installation | None = None
        self._no_probe = ""  # what earlier launches taught about this vLLM
        self._no_live_k: set[str | None] = set()

    def start(self) -> None:
        if self.launch and self.launch.stalled:
            self._give_up = True
        elif self._is_alive():
            return
        self.configure(self._working or self._attempted or self._options.drafting)

    def configure(self, drafting: Drafting) -> None:
        self._wanted = drafting
        self._news.set()

    def cancel_launch(self) -> None:
        self._wanted, self._give_up = None, self._starting
        if not self._is_alive():
            self._requests.engine_gone("cancelled")
        self._news.set()

    def close(self) -> None:
        self._closing = True
        self._news.set()

    async def run(self) -> None:
        try:
            while not self._closing:
                if self.launch and self.launch.death.done():
                    await self._report_death(self.launch.death.result())
                elif drafting := self._wanted:
                    self._wanted = None
                    await self._apply(drafting)
                else:
                    await self._wait_for_news()
        finally:
            await self.answers.suspend()
            self._requests.close()
            await self._stop("stopped")

    def _is_alive(self) -> bool:
        return bool(self.launch or self._wanted or self._starting)

    async def _apply(self, drafting: Drafting) -> None:
        if self.launch and self.launch.plan.serves(drafting) and not self._give_up:
            self.launch.set_k(drafting.k)
            self._put_in_force(self.launch)
            return
        self._attempted, self._give_up, self._starting = drafting, False, True
        self._requests.open()
        await self.answers.suspend()
        await self._stop("stopped")
        outcome: Literal["error", "cancelled"] = "cancelled"
        try:
            await self._bring_up(drafting)
        except _Abandoned:
            await self._stop("cancelled")
        except Exception as error:
            self._feed.fail(_start_failure(error))
            await self._stop("failed")
            outcome = "error"
        self._give_up = self._starting = False
        if self.launch:
            self._put_in_force(self.launch)
        elif not (self._wanted or self._closing):
            if self._working and self._working != drafting:
                self._feed.notice("info", f"Going back to {self._working.label}.")
                self._wanted = self._working
            else:
                self._requests.engine_gone(outcome)

    def _put_in_force(self, launch: VllmLaunch) -> None:
        self._working = launch.plan.drafting
        self._feed.emit(
            ev.Configured(self._feed.now(), drafting_without_secrets(launch.plan.drafting))
        )
        if not self._wanted:
            self.answers.send_to(launch)

    async def _bring_up(self, drafting: Drafting) -> None:
        """Starts again, with less, where this vLLM turns out to lack a seam."""
        while True:
            plan = await self._unless_abandoned(self._plan(drafting))
            self.launch = VllmLaunch(plan, self._feed)
            try:
                return await self._unless_abandoned(asyncio.create_task(self.launch.start()))
            except ProbeRefused as refusal:
                if not plan.probed:
                    raise
                self._no_probe = refusal.message
                self._feed.notice("info", "Starting again without the probe.", "", refusal.detail)
            except Unsuitable as lack:
                self._no_probe = lack.plan.no_probe
                self._no_live_k.add(plan.drafting.method)
                self._feed.notice("info", "Here k cannot change live: starting again at one k.")
            await self._stop("failed")

    def _plan(self, drafting: Drafting) -> asyncio.Future[Plan]:
        """On a thread that nothing has to wait for, since it may ask the hub."""
        planned: Future[Plan] = Future()

        def work() -> None:
            try:
                program = find_vllm(self._options.vllm)
                self._installation = self._installation or examine(program)
                plan = plan_launch(replace(self._options, drafting=drafting), self._installation)
                if self._no_probe or plan.drafting.method in self._no_live_k:
                    plan = replace(plan, max_k=None, no_probe=plan.no_probe or self._no_probe)
                planned.set_result(plan)
            except Exception as error:
                planned.set_exception(error)

        planned.set_running_or_notify_cancel()
        threading.Thread(target=work, name="specview-plan", daemon=True).start()
        return asyncio.wrap_future(planned)

    async def _unless_abandoned(self, work: asyncio.Future[Result]) -> Result:
        launch = self.launch
        try:
            while not work.done():
                if launch and launch.death.done():
                    raise launch.death.result()
                newer = self._wanted and not (launch and launch.plan.serves(self._wanted))
                if newer or self._give_up or self._closing:
                    raise _Abandoned
                await self._wait_for_news(work)
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _wait_for_news(self, *others: asyncio.Future[Any]) -> None:
        self._news.clear()
        news = asyncio.create_task(self._news.wait())
        awaited: list[asyncio.Future[Any]] = [news, *others]
        awaited += [self.launch.death] if self.launch else []
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        news.cancel()

    async def _report_death(self, cause: SpecviewError) -> None:
        self._feed.fail(cause)
        await self.answers.suspend()
        await self._stop("died")
        self._requests.engine_gone("error")

    async def _stop(self, reason: EndReason) -> None:
        if self.launch:
            await self.launch.stop(reason)
            self.launch = None


class _Abandoned(Exception):
    """The launch in progress is no longer wanted."""


def _start_failure(error: Exception) -> SpecviewError:
    if isinstance(error, OSError):
        return SpecviewError(
            f"vLLM could not be started: {error}.",
            "Check that TMPDIR can be written, and has room.",
        )
    return as_failure(error, "specview failed while starting vLLM.")
