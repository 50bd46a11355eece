"""The source that launches the user's vLLM, and keeps it at the setting last asked for.

A change of k is made live where the probe allows it. Any other change restarts vLLM, and if that
start fails, the last setting that worked is launched again. planner.py says what to launch.
"""

import asyncio
import socket
import threading
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from specview.engine.drafters import bundled
from specview.engine.drafters.methods import PINNED_LENGTH, method_named
from specview.engine.live.event_loop import LoopThread
from specview.engine.live.feed import Feed
from specview.engine.live.requests import QueuedSource, as_failure
from specview.engine.live.source import EngineOptions, KvCacheStats
from specview.engine.vllm.address import ListenAddress
from specview.engine.vllm.installation import find_vllm
from specview.engine.vllm.plan import LaunchPlan
from specview.engine.vllm.planner import LaunchPlanner
from specview.engine.vllm.residents import how_to_make_instant
from specview.engine.vllm.running.answers import LEAD_SECONDS, VllmRequests
from specview.engine.vllm.running.launched import LaunchedServer, WrongK
from specview.engine.vllm.running.resident import ResidentServer
from specview.sessions.audit.scores import TokenScore
from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.model.events import EndReason
from specview.sessions.model.settings import MAX_K, Drafting, Prompt
from specview.sessions.store.redact import with_secrets_of

Result = TypeVar("Result")


class VllmSource(QueuedSource):
    """Commands check what they can on the spot, and post the rest to the loop's thread."""

    def __init__(self, options: EngineOptions, feed: Feed) -> None:
        super().__init__(feed, options.concurrency)
        _check_setting(options.drafting, options.model)
        self._options = options
        self.lead_seconds = LEAD_SECONDS if options.kind == "measure" else 0.0
        self._address = ListenAddress.chosen_by(options)
        self._reservation: socket.socket | None = None
        self._started = False
        self._lock = threading.Lock()
        self._answers = VllmRequests(options, self._requests, feed)
        self._planner = LaunchPlanner(options, feed)
        self._server: LaunchedServer | None = None
        self._wanted: Drafting | None = None  # asked for, and not yet taken up
        self._attempted: Drafting | None = None  # the setting of the newest launch
        self._working: Drafting | None = None  # the last setting that was in force
        self._starting = False
        self._give_up = False  # on the launch in progress, or on a stalled server
        self._closing = False
        self._changed = asyncio.Event()  # wakes `_run` after a command
        self._thread = LoopThread("specview-vllm", self._run(), busy=options.kind == "measure")

    def start(self) -> None:
        self._check_and_reserve()
        self._thread.post(self._start)

    def configure(self, drafting: Drafting) -> None:
        _check_setting(drafting, self._options.model)
        self._check_and_reserve()
        self._thread.post(self._want, with_secrets_of(self._options.drafting, drafting))

    def needs_restart(self, drafting: Drafting) -> bool:
        return not self._serves(with_secrets_of(self._options.drafting, drafting))

    def cancel_launch(self) -> None:
        self._thread.post(self._cancel_launch)

    def score(self, ids: Sequence[int], start: int, top: int) -> list[TokenScore]:
        return self._thread.call(self._answers.score(ids, start, top))

    def decode_greedily(self, ids: Sequence[int], count: int, top: int) -> list[TokenScore]:
        return self._thread.call(self._answers.decode_greedily(ids, count, top))

    def tokenize(self, prompt: Prompt) -> tuple[int, ...]:
        return self._thread.ask(self._answers.tokenize(prompt)) or ()

    @property
    def cache(self) -> KvCacheStats:
        return self._answers.cache

    def close(self) -> None:
        self._thread.close(self._close)
        if self._reservation:
            self._reservation.close()

    def _wake(self) -> None:
        self._thread.post(self._answers.advance)

    def _serves(self, drafting: Drafting) -> bool:
        server = self._server
        return bool(server and server.serves(drafting))

    def _check_and_reserve(self) -> None:
        """Refuses a missing program or a port in use before anything is loaded."""
        with self._lock:
            if self._thread.closed:
                return
            if not self._started:
                if not self._options.launcher:
                    find_vllm(self._options.vllm)
                self._address.check_free()
                self._reservation = self._address.reserve()
                self._started = True
            self._requests.open()

    def _start(self) -> None:
        if self._server and self._server.stalled:
            self._give_up = True
        elif self._is_up_or_starting():
            return
        self._want(self._working or self._attempted or self._options.drafting)

    def _want(self, drafting: Drafting) -> None:
        self._wanted = drafting
        self._changed.set()

    def _cancel_launch(self) -> None:
        self._wanted = None
        self._give_up = self._starting
        if not self._is_up_or_starting():
            self._requests.engine_gone("cancelled")
        self._changed.set()

    def _close(self) -> None:
        self._closing = True
        self._changed.set()

    async def _run(self) -> None:
        try:
            while not self._closing:
                if self._server and self._server.death.done():
                    await self._report_death(self._server.death.result())
                elif drafting := self._wanted:
                    self._wanted = None
                    await self._apply(drafting)
                else:
                    await self._wait_for_change()
        finally:
            await self._answers.suspend()
            self._requests.close()
            await self._stop("stopped")

    def _is_up_or_starting(self) -> bool:
        return bool(self._server or self._wanted or self._starting)

    async def _apply(self, drafting: Drafting) -> None:
        if self._server and self._server.serves(drafting) and not self._give_up:
            self._server.change_to(drafting)
            self._put_in_force(self._server)
            return
        if isinstance(self._server, ResidentServer) and not self._planner.is_resident(drafting):
            message = f"{drafting.label} is not resident, so vLLM is started again."
            self.feed.notice("info", message, how_to_make_instant(drafting))
        self._attempted = drafting
        self._give_up = False
        self._starting = True
        self._requests.open()
        await self._answers.suspend()
        await self._stop("stopped")
        outcome: Literal["error", "cancelled"] = "cancelled"
        try:
            await self._launch(drafting)
        except _LaunchAbandoned:
            await self._stop("cancelled")
        except Exception as error:
            self.feed.fail(_start_failure(error))
            await self._stop("failed")
            outcome = "error"
        self._give_up = False
        self._starting = False
        if self._server:
            self._put_in_force(self._server)
        elif not (self._wanted or self._closing):
            if self._working and self._working != drafting:
                self.feed.notice("info", f"Going back to {self._working.label}.")
                self._wanted = self._working
            else:
                self._requests.engine_gone(outcome)

    def _put_in_force(self, server: LaunchedServer) -> None:
        self._working = server.drafting
        server.announce_setting()
        if not self._wanted:
            self._answers.send_to(server)

    async def _launch(self, drafting: Drafting) -> None:
        """Starts vLLM. If residents, the probe or the headroom above k fail, does without."""
        planner = self._planner
        headroom = planner.allows_headroom(drafting)
        while True:
            plan = await self._unless_abandoned(planner.plan(drafting, headroom))
            if plan.residents or plan.no_residents:
                try:
                    await self._start_residents(plan)
                    return
                except SpecviewError as error:
                    await self._stop("failed")
                    drafting = planner.give_up_residents(drafting, error)
                    self._attempted = drafting
                    continue
            self._server = LaunchedServer(plan, self.feed)
            try:
                await self._unless_abandoned(asyncio.create_task(self._server.start()))
            except SpecviewError as error:
                if not (self._server.crashed and plan.has_default_headroom):
                    raise
                headroom = False
                planner.warn_of_failed_headroom(plan, error)
            except WrongK:
                planner.give_up_probe(self._server.why_no_probe)
            else:
                planner.note_start(drafting, plan, headroom)
                return
            await self._stop("failed")

    async def _start_residents(self, plan: LaunchPlan) -> None:
        if plan.residents is None:
            raise SpecviewError(plan.no_residents)
        self._server = ResidentServer(plan, plan.residents, self.feed)
        await self._unless_abandoned(asyncio.create_task(self._server.start()))

    async def _unless_abandoned(self, work: asyncio.Future[Result]) -> Result:
        """Awaits a step of the launch, unless the server dies or is no longer wanted."""
        server = self._server
        try:
            while not work.done():
                if server and server.death.done():
                    raise server.death.result()
                superseded = self._wanted and not self._serves(self._wanted)
                if superseded or self._give_up or self._closing:
                    raise _LaunchAbandoned
                await self._wait_for_change(work)
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _wait_for_change(self, *others: asyncio.Future[Any]) -> None:
        self._changed.clear()
        changed = asyncio.create_task(self._changed.wait())
        awaited: list[asyncio.Future[Any]] = [changed, *others]
        if self._server:
            awaited.append(self._server.death)
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        changed.cancel()

    async def _report_death(self, cause: SpecviewError) -> None:
        if isinstance(self._server, ResidentServer):
            self._planner.forget_residents()
            cause.message += " The residents may be the cause, so it will start without them."
        self.feed.fail(cause)
        await self._answers.suspend()
        await self._stop("died")
        self._requests.engine_gone("error")

    async def _stop(self, reason: EndReason) -> None:
        if self._server:
            await self._server.stop(reason)
            self._server = None


class _LaunchAbandoned(Exception):
    """The launch in progress is no longer wanted."""


def _start_failure(error: Exception) -> SpecviewError:
    if isinstance(error, OSError):
        return SpecviewError(
            f"vLLM could not be started: {error}.",
            "Check that TMPDIR can be written, and has room.",
        )
    return as_failure(error, "specview failed while starting vLLM.")


def _check_setting(drafting: Drafting, model: str) -> None:
    bundled.check(drafting, model)
    method = method_named(drafting.method or "")
    k = drafting.k or 0
    if not 0 <= k <= MAX_K:
        raise UsageError(f"k = {k} is out of range.", f"Give a k from 0 to {MAX_K}.")
    pinned = drafting.options.get(PINNED_LENGTH)
    if isinstance(pinned, list) and k > len(pinned) and method.name != "none":
        raise UsageError(
            f"k = {k} is above the {len(pinned)} positions of {PINNED_LENGTH}.",
            "Lower k, or give a rate for each position.",
        )
    if method.lacks_drafter(drafting):
        raise UsageError(f"{method.title} needs a drafter.", "Name one with --drafter.")
