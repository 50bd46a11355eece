"""Observes a server through the counters on its /metrics page, where there is no probe."""

import asyncio
import re
import time
from collections.abc import Callable

from specview.engine.live.feed import Feed
from specview.engine.live.source import KvCacheStats
from specview.engine.vllm.client.api import Client
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.counters import Counters
from specview.sessions.inputs.metrics import parse_metrics

_SETTLE_SECONDS = 3.0
_SETTLE_POLL_SECONDS = 0.02
# Each engine has one such line. Blocks times their size would be wrong for hybrid models.
_CAPACITY = re.compile(r'\nvllm:cache_config_info\{[^\n]*?\bkv_cache_size_tokens="(\d{1,13})"')
_PREEMPTIONS = re.compile(r"\nvllm:num_preemptions_total(?:\{[^\n]*\})? (\d{1,9})(?:\.0)?(?=\n)")
# Prometheus writes a million and more with an exponent.
_PREFIX_HITS = re.compile(
    r"\nvllm:prefix_cache_hits_total(?:\{[^\n]*\})? "
    r"(\d{1,15}(?:\.\d+)?(?:e\+(?:0\d|1[0-4]))?)(?=\n)"
)


class CounterObserver:
    """Emits the growth of vLLM's acceptance counters as Counts."""

    def __init__(self, api: Client, feed: Feed, new_segment: Callable[[], int]) -> None:
        self.segment: int | None = None  # where counts go: the segment of the newest round
        self.expected_tokens = 0  # the first reading's total, plus the tokens streamed since
        self.latest: Counters | None = None
        self.cache = KvCacheStats()
        self._api = api
        self._feed = feed
        self._new_segment = new_segment
        self._lock = asyncio.Lock()  # so that readings cannot overtake each other

    async def take_first_reading(self) -> bool:
        """Returns whether this vLLM has counters."""
        async with self._lock:
            self.latest = await self._fetch()
        if self.latest is None:
            return False
        self.expected_tokens += self.latest.tokens
        return True

    async def read(self) -> bool:
        """Emits what was counted since the last reading. Returns whether anything was."""
        async with self._lock:
            earlier = self.latest
            if earlier is None:
                return False
            latest = await self._fetch() or earlier
            self.latest = latest
            growth = latest.since(earlier)
            if growth.rounds or growth.drafted:
                self.segment = self.segment or self._new_segment()
                self._feed.emit(growth.as_counts(self._feed.now(), self.segment))
            return latest.tokens != earlier.tokens or latest.drafted != earlier.drafted

    async def settle(self) -> None:
        """Reads until the counters cover every streamed token and stand still, as they can lag."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        await self.read()
        while self.latest and time.monotonic() < deadline:
            await asyncio.sleep(_SETTLE_POLL_SECONDS)
            changed = await self.read()
            if not changed and self.latest.tokens >= self.expected_tokens:
                return

    async def _fetch(self) -> Counters | None:
        try:
            page = "\n" + (await self._api.get("/metrics")).decode(errors="replace")
            self._read_cache_facts(page)
            models = parse_metrics(page)
        except SpecviewError:
            return None
        return next(iter(models.values()), None)

    def _read_cache_facts(self, page: str) -> None:
        capacity = sum(map(int, _CAPACITY.findall(page)))
        per_engine = _PREEMPTIONS.findall(page)
        preemptions = sum(map(int, per_engine)) if per_engine else None
        per_engine = _PREFIX_HITS.findall(page)
        hits = round(sum(map(float, per_engine))) if per_engine else None
        self.cache = KvCacheStats(capacity or self.cache.tokens, preemptions, hits)
