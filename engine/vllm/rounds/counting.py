"""Acceptance from /metrics, for a launch that has no probe."""

import asyncio
import time
from collections.abc import Callable

from specview.engine.api.client import Client
from specview.engine.feed import Feed
from specview.sessions.errors import SpecviewError
from specview.sessions.importers.metrics import Counters, parse_metrics

_SETTLE_SECONDS = 3.0


class Counting:
    def __init__(self, api: Client, feed: Feed, new_segment: Callable[[], int]) -> None:
        self.segment: int | None = None  # that of our newest round
        self._new_segment = new_segment
        self.streamed = 0  # tokens that reached us, which the counters must reach too
        self._api, self._feed = api, feed
        self._reading: Counters | None = None
        self._turn = asyncio.Lock()

    async def begin(self) -> bool:
        """Tells whether this vLLM has counters."""
        async with self._turn:
            self._reading = await self._counters()
        self.streamed += self._reading.tokens if self._reading else 0
        return self._reading is not None

    async def read(self) -> bool:
        """Emits what is new, and tells whether anything was."""
        async with self._turn:
            earlier = self._reading
            if earlier is None:
                return False
            now = self._reading = await self._counters() or earlier
            growth = now.since(earlier)
            if growth.rounds or growth.drafted:
                self.segment = self.segment or self._new_segment()
                self._feed.emit(growth.as_counts(self._feed.now(), self.segment))
            return now.tokens != earlier.tokens or now.drafted != earlier.drafted

    async def settle(self) -> None:
        """The counters can lag the last chunk: reads until they cover it, and stand still."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        await self.read()
        while self._reading and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            if not await self.read() and self._reading.tokens >= self.streamed:
                return

    async def _counters(self) -> Counters | None:
        try:
            page = await self._api.get("/metrics")
            return next(iter(parse_metrics(page.decode(errors="replace")).values()), None)
        except SpecviewError:
            return None
