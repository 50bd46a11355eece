"""A transport for httpx that keeps its times under hundreds of streams.

Chunks are stamped as they are read and parsed in short slices, with no task to wake for each.
"""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import httptools
import httpx

from specview.engine.vllm.client.address import Address

_Take = Callable[[bytes, float], bool]  # a block, and the `time.monotonic()` at which it was read

_SLICE_SECONDS = 0.0005  # of parsing, after which the loop reads and sends again
_MAX_HEAD_BYTES = 1 << 20


class Departure(NamedTuple):
    due: float  # by `time.monotonic()`
    on_sent: Callable[[], None]


class BusyTransport(httpx.AsyncBaseTransport):
    """Each request has a connection of its own, so none waits for another, or meets a stale one.

    A request with a Departure as its extension `departure` connects at once, and is sent when it
    is due. A response's extension `pour` is its `_Exchange.pour`.
    """

    def __init__(self, address: Address, tls: ssl.SSLContext) -> None:
        self._socket_path, self._tls = address.socket_path, tls
        self._backlog = _Backlog()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        exchange, content = _Exchange(self._backlog), _on_the_wire(request)
        try:
            connection = await self._connect(request.url, exchange)
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        due, on_sent = request.extensions.get("departure") or Departure(0, lambda: None)

        def send() -> None:
            connection.write(content)
            on_sent()

        timer = asyncio.get_running_loop().call_at(due, send)
        try:
            return await exchange.response()
        except BaseException:
            await exchange.aclose()
            raise
        finally:
            timer.cancel()

    async def _connect(self, url: httpx.URL, exchange: "_Exchange") -> asyncio.Transport:
        loop, host = asyncio.get_running_loop(), url.raw_host.decode()
        tls, name = (self._tls, host) if url.scheme == "https" else (None, None)
        if self._socket_path:
            made = loop.create_unix_connection(
                lambda: exchange, self._socket_path, ssl=tls, server_hostname=name
            )
        else:
            port = url.port or (443 if tls else 80)
            made = loop.create_connection(
                lambda: exchange, host, port, ssl=tls, happy_eyeballs_delay=0.25
            )
        return (await made)[0]


def _on_the_wire(request: httpx.Request) -> bytes:
    request.headers["Connection"] = "close"
    lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += map(b": ".join, request.headers.raw)
    if any(b"\n" in line or b"\r" in line for line in lines):
        raise httpx.LocalProtocolError("A header holds a line break.")
    return b"\r\n".join((*lines, b"", request.content))


class _Backlog:
    """What has been read and not yet parsed, in the order in which it came. b"" ends a reply."""

    def __init__(self) -> None:
        self._reads: deque[tuple[_Exchange, bytes, float]] = deque()

    def add(self, exchange: "_Exchange", data: bytes) -> None:
        if not self._reads:
            asyncio.get_running_loop().call_soon(self._parse)
        self._reads.append((exchange, data, time.monotonic()))

    def _parse(self) -> None:
        reads, until = self._reads, time.monotonic() + _SLICE_SECONDS
        while reads:
            exchange, data, read_at = reads.popleft()
            exchange.parse(data, read_at)
            if reads and time.monotonic() > until:
                asyncio.get_running_loop().call_later(0, self._parse)  # behind what is due
                return


class _Exchange(asyncio.Protocol, httpx.AsyncByteStream):
    """One connection, and the body of its response. The parser calls the `on_` methods."""

    def __init__(self, backlog: _Backlog) -> None:
        self._backlog, self._parser = backlog, httptools.HttpResponseParser(self)
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes, self._read_at = 0, 0.0
        self._response: httpx.Response | None = None
        self._blocks: list[tuple[bytes, float]] = []
        self._take: _Take | None = None
        self._ended = False
        self._error: Exception | None = None
        self._news = asyncio.Event()

    async def response(self) -> httpx.Response:
        while self._response is None:
            await self._wait()
        return self._response

    async def pour(self, take: _Take) -> None:
        """Gives `take` each block of the body, until it returns True or raises."""
        if not any(take(*block) for block in self._blocks):
            self._take = take
            while await self._wait():
                pass

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._blocks or await self._wait():
            blocks, self._blocks = self._blocks, []
            yield b"".join(block for block, _ in blocks)

    async def aclose(self) -> None:
        self._end()
        self._response = self._take = None  # each holds this, and a full collection is rare

    async def _wait(self) -> bool:
        """Whether there may be more."""
        if self._error:
            raise self._error
        if self._ended:
            return False
        self._news.clear()
        await self._news.wait()
        return True

    def _end(self, error: Exception | None = None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._connection.abort()
            self._news.set()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._connection = transport

    def data_received(self, data: bytes) -> None:
        self._backlog.add(self, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost_to = exc
        self._backlog.add(self, b"")

    def parse(self, data: bytes, read_at: float) -> None:
        if not data:
            self._end(self._cut_short())
            del self._parser  # each holds the other
        elif not self._ended:
            self._read_at = read_at
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self._end(httpx.RemoteProtocolError(str(error)))
            if self._response is None:
                self._head_bytes += len(data)
                if self._head_bytes > _MAX_HEAD_BYTES:
                    self._end(httpx.RemoteProtocolError("Its headers do not end."))

    def _cut_short(self) -> Exception | None:
        """Only a body of no stated length ends with its connection."""
        sized = {"content-length", "transfer-encoding"}
        if self._response and sized.isdisjoint(self._response.headers) and not self._lost_to:
            return None
        return httpx.ReadError(str(self._lost_to or "It closed the connection."))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        headers, self._headers = self._headers, []
        if (status := self._parser.get_status_code()) >= 200 and self._response is None:
            pour = {"pour": self.pour}
            self._response = httpx.Response(status, headers=headers, stream=self, extensions=pour)
            self._news.set()

    def on_body(self, block: bytes) -> None:
        if self._ended:
            return
        if self._take is None:
            self._blocks.append((block, self._read_at))
            self._news.set()
            return
        try:
            if self._take(block, self._read_at):
                self._end()
        except Exception as error:  # raised again in the task that pours
            self._end(error)

    def on_message_complete(self) -> None:
        if self._response:
            self._end()
