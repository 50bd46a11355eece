"""Reads a server's counters again and again."""

import asyncio
import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable

from specview.engine.api.client import Client
from specview.engine.attach.fleet import Fleet
from specview.engine.attach.ledger import Reading
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.metrics import is_metrics, parse_metrics

_FIRST_RETRY_SECONDS = 0.25
_SLOWEST_RETRY_SECONDS = 5.0
_LAST_READING_SECONDS = 1.5
_PROCESS_START = re.compile(rb"\nprocess_start_time_seconds (\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s")


class Poller(ABC):
    def __init__(self, client: Client, fleet: Fleet) -> None:
        self.client = client
        self.fleet = fleet
        self.name = client.name
        self._turn = asyncio.Lock()  # readings that overtook each other would look like a reset
        self._failures = 0

    @abstractmethod
    async def read(self, last: bool) -> None:
        """Hands the fleet its readings, or raises SpecviewError."""

    async def poll(self, last: bool = False) -> None:
        async with self._turn:
            try:
                await self.read(last)
                self._failures = 0
            except SpecviewError as error:
                self._failures += 1
                self.fleet.fail(self.name, error)

    async def keep_polling(self, interval: float) -> None:
        due = time.monotonic()  # a fleet that stays in step wakes the process least often
        while True:
            await self.poll()
            if self._failures:
                pause = _FIRST_RETRY_SECONDS * 1.5 ** min(self._failures - 1, 20)
                await asyncio.sleep(min(pause, max(interval, _SLOWEST_RETRY_SECONDS)))
            else:
                now = time.monotonic()
                due += interval * max((now - due) // interval + 1, 1)
                await asyncio.sleep(due - now)


class ServerPoller(Poller):
    async def read(self, last: bool) -> None:
        page = await self.client.get("/metrics")
        clock = time.monotonic()
        try:
            models = parse_metrics(page.decode(errors="replace"))
        except SpecviewError as error:
            message = f"{self.name} sent a damaged metrics page."
            raise SpecviewError(message, "Look at it with curl.", error.message) from None
        if not models:
            raise self._no_counters(page)
        started = _PROCESS_START.search(page)
        process = float(started[1]) if started else None
        self.fleet.read(self.name, Reading(models, clock, process), last)

    def _no_counters(self, page: bytes) -> SpecviewError:
        if b"\nprometheus_build_info" in page:
            return SpecviewError(
                f"{self.name} is a Prometheus, not a vLLM.",
                f"Use --prometheus {self.client.address.root}",
            )
        if is_metrics(page[:4096]):
            return SpecviewError(
                f"{self.name} has metrics, but none of vLLM's counters.",
                "Give vLLM's own port, not a router's, and start it without --disable-log-stats.",
            )
        return SpecviewError(
            f"{self.name} answered /metrics with something that is not a metrics page.",
            "Check that the URL is vLLM's own, and not a web page or a login in front of it.",
        )


async def last_reading(pollers: Iterable[Poller]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_READING_SECONDS):
            await asyncio.gather(*(poller.poll(last=True) for poller in pollers))
