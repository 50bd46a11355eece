"""Reads one server again and again."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable

from specview.engine.api.client import Client
from specview.engine.attach.fleet import Fleet
from specview.sessions.errors import SpecviewError

_FIRST_RETRY_SECONDS = 0.25
_SLOWEST_RETRY_SECONDS = 5.0
_LAST_READING_SECONDS = 1.5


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


async def last_reading(pollers: Iterable[Poller]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_READING_SECONDS):
            await asyncio.gather(*(poller.poll(last=True) for poller in pollers))
