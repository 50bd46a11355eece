"""specview's end of the probe's socket, and the order of what the two hooks send through it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from specview.engine.vllm.probe.messages import (
    K_BYTES,
    LENGTH_BYTES,
    Added,
    AnyMessage,
    Drafts,
    SchedulerReady,
    Step,
)

MAX_MESSAGE_BYTES = 256 << 20
_READ_BYTES = 256 << 10

_decode = msgspec.msgpack.Decoder(AnyMessage).decode
_UNPAIRED_KEPT = 8192


def parse_messages(data: bytes | bytearray) -> tuple[list[AnyMessage], int]:
    """The whole messages at the start, and how many bytes they took. ValueError on damage."""
    messages, used = [], 0
    while len(data) - used >= LENGTH_BYTES:
        start = used + LENGTH_BYTES
        length = int.from_bytes(data[used:start], "big")
        if length > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message of {length} bytes")
        if len(data) < start + length:
            break
        try:
            messages.append(_decode(data[start : start + length]))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(str(error)) from None
        used = start + length
    return messages, used


class Channel:
    """In the launch's private folder: never on a port."""

    def __init__(
        self, take: Callable[[list[AnyMessage]], None], damaged: Callable[[str], None]
    ) -> None:
        self._take, self._damaged = take, damaged
        self._scheduler: asyncio.StreamWriter | None = None
        self._hooks: list[asyncio.StreamWriter] = []
        self._server: asyncio.Server | None = None

    async def open(self, path: Path) -> None:
        self._server = await asyncio.start_unix_server(self._read, path, limit=_READ_BYTES)

    def set_k(self, k: int) -> None:
        if self._scheduler and not self._scheduler.is_closing():
            self._scheduler.write(k.to_bytes(K_BYTES, "big"))

    def close(self) -> None:
        if self._server:
            self._server.close()
        for hook in self._hooks:
            hook.transport.abort()

    async def _read(self, reader: asyncio.StreamReader, hook: asyncio.StreamWriter) -> None:
        self._hooks.append(hook)
        buffer = bytearray()
        try:
            while (data := await reader.read(_READ_BYTES)) and not hook.is_closing():
                buffer += data
                messages, used = parse_messages(buffer)
                del buffer[:used]
                if messages and isinstance(messages[0], SchedulerReady):
                    self._scheduler = hook
                self._take(messages)
        except ConnectionError:
            pass
        except Exception as error:  # else the rounds would just stop, with no word
            self._damaged(f"A message from the probe could not be used: {error!r}")
        hook.transport.abort()


class Pairing:
    """Finds the worker's view of each step, whose numbers run ahead by its warm-up batches."""

    def __init__(self) -> None:
        self.waiting: deque[Added | Step] = deque()
        self.expects_drafts = True
        self._drafts: deque[Drafts] = deque(maxlen=_UNPAIRED_KEPT)
        self._lead: int | None = None
        self._unscheduled: set[str] = set()

    def add(self, message: Added | Step | Drafts) -> None:
        if isinstance(message, Drafts):
            self._drafts.append(message)
            self.expects_drafts = True
        else:
            self.waiting.append(message)

    def ready(self) -> Iterator[tuple[Added | Step, Drafts | None]]:
        """In the scheduler's order, up to a step whose drafts may yet come."""
        while self.waiting:
            message, drafts = self.waiting[0], None
            if isinstance(message, Added):
                self._unscheduled.add(message.request)
            else:
                if message.number is not None:
                    drafts, may_come = self._find(message.number, message.batch)
                    if may_come and self.expects_drafts:
                        return
                if self._unscheduled:
                    self._unscheduled.difference_update(
                        message.batch, message.missed, message.ended
                    )
            yield self.waiting.popleft(), drafts

    def _find(self, number: int, batch: list[str]) -> tuple[Drafts | None, bool]:
        drafts = self._drafts
        if self._lead is None:  # a request's first step is the first that names it
            if self._unscheduled.isdisjoint(batch):
                return None, False
            first = next((each for each in drafts if each.batch == batch), None)
            if first is None:
                return None, True
            self._lead = first.number - number
        while drafts and drafts[0].number < number + self._lead:
            drafts.popleft()
        if not drafts:
            return None, True
        if drafts[0].number == number + self._lead and drafts[0].batch == batch:
            return drafts.popleft(), False
        return None, False
