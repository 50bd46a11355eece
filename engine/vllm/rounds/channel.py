"""specview's end of the probe's socket, which the scheduler's and the worker's hooks call."""

import asyncio
import os
import socket
from collections.abc import Callable
from pathlib import Path

import msgspec

from specview.engine.vllm.probe.link import socket_path
from specview.engine.vllm.probe.messages import (
    LENGTH_BYTES,
    SOCKET,
    AnyMessage,
    Hello,
    Orders,
    framed,
)
from specview.engine.vllm.probe_folder import release

MAX_MESSAGE_BYTES = 256 << 20
_READ_BYTES = 256 << 10

_decode = msgspec.msgpack.Decoder(AnyMessage).decode


def parse_messages(data: bytes | bytearray) -> tuple[list[AnyMessage], int]:
    """Returns the complete messages in `data`, and their size. Raises ValueError on damage."""
    messages = []
    used = 0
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


class ProbeChannel:
    """A Unix socket in the probe's folder. It answers only the first vLLM that calls."""

    def __init__(
        self,
        orders: Orders,
        on_messages: Callable[[list[AnyMessage]], None],
        on_damage: Callable[[str], None],
    ) -> None:
        self.orders = orders
        self.disconnected = asyncio.Event()  # set when the scheduler's hook hangs up
        self.other_engines: dict[str, str] = {}  # the release of each other vLLM that called
        self._on_messages = on_messages
        self._on_damage = on_damage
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
            while self._server:
                data = await reader.read(_READ_BYTES)
                if not data:
                    break
                buffer += data
                messages, used = parse_messages(buffer)
                del buffer[:used]
                if caller in self._answered.values() and self._server:
                    self._on_messages(messages)
                elif messages and isinstance(messages[0], Hello):
                    self._greet(caller, messages[0])
        except ConnectionError:
            pass
        except Exception as error:  # otherwise the rounds would stop with no explanation
            if caller in self._answered.values():
                self._on_damage(f"A message from the probe could not be used: {error!r}")
        del self._callers[caller]
        caller.transport.abort()
        if caller is self._answered.get("scheduler") and self._server:
            self.disconnected.set()

    def _greet(self, newcomer: asyncio.StreamWriter, hello: Hello) -> None:
        """Answers a new hook. A worker is answered only once its scheduler has been chosen."""
        self._callers[newcomer] = hello
        if hello.hook == "scheduler":
            if self._engine is not None or hello.release != release():
                self.other_engines[hello.engine] = hello.release
                return
            self._engine = hello.engine
        if self._engine is not None:
            expected_worker = Hello(release(), "worker", self._engine)
            for caller, greeting in self._callers.items():
                if greeting == expected_worker and "worker" not in self._answered:
                    self._answer("worker", caller)
        if hello.hook == "scheduler":
            self._answer("scheduler", newcomer)

    def _answer(self, hook: str, caller: asyncio.StreamWriter) -> None:
        self._answered[hook] = caller
        caller.write(framed(self.orders))
