"""Acceptance from /metrics, for a launch that has no probe."""

import asyncio
import re
import time
from collections.abc import Callable

from specview.engine.live.feed import Feed
from specview.engine.live.source import CacheFacts
from specview.engine.vllm.client.api import Client
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters
from specview.sessions.inputs.metrics import parse_metrics

_SETTLE_SECONDS = 3.0
# One for each engine. Blocks times their size would be wrong for hybrid models.
_CAPACITY = re.compile(r'\nvllm:cache_config_info\{[^\n]*?\bkv_cache_size_tokens="(\d{1,13})"')
_PREEMPTIONS = re.compile(r"\nvllm:num_preemptions_total(?:\{[^\n]*\})? (\d{1,9})(?:\.0)?(?=\n)")


class Counting:
    def __init__(self, api: Client, feed: Feed, new_segment: Callable[[], int]) -> None:
        self.segment: int | None = None  # that of our newest round
        self._new_segment = new_segment
        self.streamed = 0  # tokens that reached us, which the counters must reach too
        self._api, self._feed = api, feed
        self.reading: Counters | None = None
        self.cache = CacheFacts()
        self._turn = asyncio.Lock()

    async def begin(self) -> bool:
        """Tells whether this vLLM has counters."""
        async with self._turn:
            self.reading = await self._counters()
        self.streamed += self.reading.tokens if self.reading else 0
        return self.reading is not None

    async def read(self) -> bool:
        """Emits what is new, and tells whether anything was."""
        async with self._turn:
            earlier = self.reading
            if earlier is None:
                return False
            now = self.reading = await self._counters() or earlier
            growth = now.since(earlier)
            if growth.rounds or growth.drafted:
                self.segment = self.segment or self._new_segment()
                self._feed.emit(growth.as_counts(self._feed.now(), self.segment))
            return now.tokens != earlier.tokens or now.drafted != earlier.drafted

    async def settle(self) -> None:
        """The counters can lag the last chunk: reads until they cover it, and stand still."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        await self.read()
        while self.reading and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            if not await self.read() and self.reading.tokens >= self.streamed:
                return

    async def _counters(self) -> Counters | None:
        try:
            page = "\n" + (await self._api.get("/metrics")).decode(errors="replace")
            room, preempted = ([*map(int, one.findall(page))] for one in (_CAPACITY, _PREEMPTIONS))
            self.cache = CacheFacts(
                sum(room) or self.cache.tokens, sum(preempted) if preempted else None
            )
            return next(iter(parse_metrics(page).values()), None)
        except SpecviewError:
            return None
