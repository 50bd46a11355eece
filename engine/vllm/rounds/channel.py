"""specview's end of the probe's socket, and the order of what the two hooks send through it."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from specview.engine.vllm.probe.link import socket_path
from specview.engine.vllm.probe.messages import (
    LENGTH_BYTES,
    SOCKET,
    Added,
    AnyMessage,
    Drafts,
    Hello,
    Orders,
    Step,
    framed,
)
from specview.engine.vllm.probe_folder import release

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
    """In the probe's folder: never on a port. It answers the hooks of one vLLM, the first."""

    def __init__(
        self,
        orders: Orders,
        take: Callable[[list[AnyMessage]], None],
        damaged: Callable[[str], None],
    ) -> None:
        self.orders = orders
        self.disconnected = asyncio.Event()  # the scheduler's hook has hung up
        self.other_engines: dict[str, str] = {}  # other engines that called, and their releases
        self._take, self._damaged = take, damaged
        self._callers: dict[asyncio.StreamWriter, Hello | None] = {}
        self._answered: dict[str, asyncio.StreamWriter] = {}  # by hook
        self._engine: str | None = None
        self._server: asyncio.Server | None = None

    async def open(self, folder: Path) -> None:
        """Only the folder's owner and root can connect."""
        self._path = folder / SOCKET
        self._path.unlink(missing_ok=True)  # left by a specview that was killed
        listener = socket.socket(socket.AF_UNIX)
        try:
            with socket_path(folder) as path:
                listener.bind(path)
            self._path.chmod(0o600)
            if os.geteuid() == 0:
                os.chown(self._path, folder.stat().st_uid, -1, follow_symlinks=False)
        except OSError:
            listener.close()
            raise
        self._server = await asyncio.start_unix_server(self._read, sock=listener, limit=_READ_BYTES)

    def send(self, orders: Orders) -> None:
        self.orders = orders
        for caller in self._answered.values():
            if not caller.is_closing():
                caller.write(framed(orders))

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None
            self._path.unlink(missing_ok=True)
        for caller in self._callers:
            caller.transport.abort()

    async def _read(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        self._callers[caller] = None
        buffer = bytearray()
        try:
            while self._server and (data := await reader.read(_READ_BYTES)):
                buffer += data
                messages, used = parse_messages(buffer)
                del buffer[:used]
                if caller in self._answered.values() and self._server:
                    self._take(messages)
                elif messages and isinstance(messages[0], Hello):
                    self._greet(caller, messages[0])
        except ConnectionError:
            pass
        except Exception as error:  # else the rounds would just stop, with no word
            if caller in self._answered.values():
                self._damaged(f"A message from the probe could not be used: {error!r}")
        del self._callers[caller]
        caller.transport.abort()
        if caller is self._answered.get("scheduler") and self._server:
            self.disconnected.set()

    def _greet(self, newcomer: asyncio.StreamWriter, hello: Hello) -> None:
        """A worker waits for its scheduler, which says whether this is the vLLM to watch."""
        self._callers[newcomer] = hello
        if hello.hook == "scheduler":
            if self._engine is not None or hello.release != release():
                self.other_engines[hello.engine] = hello.release
                return
            self._engine = hello.engine
        ours = Hello(release(), "worker", self._engine or "")
        for caller, said in self._callers.items():
            if said == ours and self._engine is not None and "worker" not in self._answered:
                self._answer("worker", caller)
        if hello.hook == "scheduler":
            self._answer("scheduler", newcomer)

    def _answer(self, hook: str, caller: asyncio.StreamWriter) -> None:
        self._answered[hook] = caller
        caller.write(framed(self.orders))


class Pairing:
    """Finds the worker's view of each of the scheduler's steps, by its number."""

    def __init__(self) -> None:
        self.waiting: deque[Added | Step] = deque()
        self.expects_drafts = False
        self._drafts: deque[Drafts] = deque(maxlen=_UNPAIRED_KEPT)

    def add(self, message: Added | Step | Drafts) -> None:
        if isinstance(message, Drafts):
            self._drafts.append(message)
            self.expects_drafts = True
        else:
            self.waiting.append(message)

    def ready(self) -> Iterator[tuple[Added | Step, Drafts | None]]:
        """In the scheduler's order, up to a step whose drafts may yet come."""
        drafts = self._drafts
        while self.waiting:
            message, found = self.waiting[0], None
            if isinstance(message, Step) and (number := message.number) is not None:
                while drafts and drafts[0].number < number:
                    drafts.popleft()
                if not drafts and self.expects_drafts:
                    return
                if drafts and (drafts[0].number, drafts[0].batch) == (number, message.batch):
                    found = drafts.popleft()
            yield self.waiting.popleft(), found
