"""Observes a server through the probe, which reports every round exactly and can change k."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from specview.engine.live.feed import Feed
from specview.engine.vllm.client.api import Client
from specview.engine.vllm.probe import messages as probe
from specview.engine.vllm.rounds.channel import ProbeChannel
from specview.engine.vllm.rounds.tracker import RoundTracker
from specview.engine.vllm.rounds.vocabulary import Vocabulary
from specview.engine.vllm.running.ticks import TICK_SECONDS
from specview.sessions.model.settings import Sampling

OVERDUE_TICKS = 20  # how long to wait for a message that the probe should have sent already
PLEASE_REPORT = "Please report it, with the output of `specview doctor --json`."
_CHECKS_PER_TICK = 10
_KEEP_ALIVE_TICKS = 2
_DRAFTS_OVERDUE_TICKS = 10


class ProbeListener(Protocol):
    """What the observer needs from its server."""

    ready: bool

    def segment(self, k: int | None, sampling: Sampling | None) -> int: ...

    def note_progress(self) -> None: ...

    def probe_connected(self, scheduler: probe.SchedulerReady, vocabulary: Vocabulary) -> None: ...

    def probe_failed(self, error: str) -> None: ...


class ProbeObserver:
    """Passes the probe's messages from the channel to the tracker, and handles its faults."""

    def __init__(self, feed: Feed, orders: probe.Orders, server: ProbeListener) -> None:
        self.tracker = RoundTracker(feed, server.segment)
        self.channel = ProbeChannel(orders, self._receive, server.probe_failed)
        self._feed = feed
        self._server = server
        self._closed = False

    @property
    def worker(self) -> probe.WorkerReady | None:
        """What the worker's hook has said of itself, as long as it sends drafts."""
        return self.tracker.worker if self.tracker.pairing.expects_drafts else None

    async def open(self, folder: Path) -> None:
        await self.channel.open(folder)

    def close(self) -> None:
        self._closed = True
        self.channel.close()

    def abandon(self) -> None:
        """Closes, and drops the steps in flight, because the engine is about to go."""
        self.close()
        self.tracker.pairing.waiting.clear()

    def set_k(self, k: int | None) -> None:
        """None goes back to the launched k."""
        self.channel.send(replace(self.channel.orders, k=k))

    async def wait_for(self, condition: Callable[[], object]) -> bool:
        """Waits a few seconds at most for something that the probe is due to report."""
        for _ in range(OVERDUE_TICKS * _CHECKS_PER_TICK):
            if condition() or self._closed:
                break
            await asyncio.sleep(TICK_SECONDS / _CHECKS_PER_TICK)
        return bool(condition())

    async def verify(self, api: Client, prompt: list[int], has_other_clients: bool) -> bool:
        """Checks that the probe sees a request sent to `api`.

        A probe can connect from a vLLM that never calls its hooks. The request asks for one token,
        so it adds nothing to vLLM's draft counters.
        """
        tracker = self.tracker
        if not await self.wait_for(lambda: tracker.scheduler):
            return False
        await self.wait_for(lambda: tracker.worker)

        def is_verified() -> bool:
            return tracker.has_seen_own_request and tracker.steps > 0

        request = asyncio.create_task(
            api.complete(prompt=prompt, max_tokens=1, temperature=0, request_id=tracker.new_name())
        )
        try:
            # A busy server may queue the request for minutes. Other clients' steps will do.
            while not request.done() and not (has_other_clients and is_verified()):
                await asyncio.wait([request], timeout=TICK_SECONDS)
            if request.done():
                request.result()  # raises if it failed
        finally:
            request.cancel()
        if not await self.wait_for(is_verified):
            tracker.stop_waiting()
        return is_verified()

    async def keep_alive(self) -> None:
        """Renews the lease on the orders, and stops waiting for drafts that do not come."""
        stuck_ticks = 0
        steps_before = 0
        while not self._closed:
            await asyncio.sleep(_KEEP_ALIVE_TICKS * TICK_SECONDS)
            if self.channel.orders.lease:
                self.channel.send(self.channel.orders)
            is_stuck = self.tracker.pairing.waiting and self.tracker.steps == steps_before
            if is_stuck and self._server.ready:
                stuck_ticks += _KEEP_ALIVE_TICKS
            else:
                stuck_ticks = 0
            steps_before = self.tracker.steps
            if stuck_ticks > _DRAFTS_OVERDUE_TICKS:
                self.tracker.stop_waiting()

    def _receive(self, messages: list[probe.AnyMessage]) -> None:
        self._server.note_progress()
        # Each hook introduces itself in its first message. The server must know its setting
        # before the tracker asks it for the segment of a round.
        first = messages[0] if messages else None
        if isinstance(first, probe.SchedulerReady):
            self.tracker.take([first])
            self._server.probe_connected(first, self.tracker.vocabulary)
            messages = messages[1:]
        elif isinstance(first, probe.WorkerReady):
            self.channel.send(replace(self.channel.orders, mark=first.mark))
        self.tracker.take(messages)
        for message in messages:
            if isinstance(message, probe.Fault | probe.ScoringFault):
                self._report_fault(message)

    def _report_fault(self, fault: probe.Fault | probe.ScoringFault) -> None:
        if isinstance(fault, probe.ScoringFault):
            message = "The probe could not work out probabilities. Counts and rejected text go on."
            next_step = "If the GPU's memory ran out, --no-probabilities asks for none of it."
            self._feed.notice("warning", message, next_step, fault.error)
        elif fault.hook == "scheduler":
            self._server.probe_failed(fault.error)
        else:
            self.tracker.stop_waiting()
            effect = "Counts stay exact, with no rejected text or probabilities."
            message = f"The probe failed in vLLM's worker. {effect}"
            self._feed.notice("warning", message, PLEASE_REPORT, fault.error)
