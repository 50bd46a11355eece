"""The OpenAI API of one server: bounded in time and size, with each failure put as its cause."""

from __future__ import annotations

import asyncio
import os
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from specview.engine.vllm.client.address import API_KEY_VARIABLE, Address
from specview.engine.vllm.client.completions import CompletionChoice
from specview.engine.vllm.client.departure import Departure
from specview.engine.vllm.client.errors import Refused as Refused
from specview.engine.vllm.client.errors import Unavailable as Unavailable
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import MAX_PAGE_BYTES
from specview.sessions.store.redact import HIDDEN, hide_secrets

# aiohttp takes long to import, so it waits for the first request: the first frame comes sooner.
if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from specview.engine.vllm.client.connections import ServerConnections

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
_MAX_ERROR_BYTES = 1 << 16
_MAX_LINE_BYTES = 16 << 20  # the first chunk lists the prompt's token ids
_QUOTED_LENGTH = 2000
_STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

Reply = TypeVar("Reply")
TakeChunk = Callable[[CompletionChoice, float], None]


class TokenizeReply(msgspec.Struct):
    tokens: list[int]
    max_model_len: int


class _VersionReply(msgspec.Struct):
    version: str


class _CompletionReply(msgspec.Struct):
    choices: list[CompletionChoice] = []
    error: object = None
    metrics: object = None


_decode_completion = msgspec.json.Decoder(_CompletionReply).decode


class Client:
    """Makes requests of one server. Close it in the event loop that used it."""

    def __init__(
        self, address: Address, timeout: float, api_key: str | None = None, *, busy: bool = False
    ) -> None:
        """`timeout` bounds a whole `get`. An answer takes as long as the caller lets it.

        A `busy` client carries the load of a sweep. It opens a connection for each request, so
        that no measurement meets one that the server has just closed.
        """
        self.address = address
        self.name = address.name
        self._timeout = timeout
        self._api_key = None if address.login else api_key
        self._authorization = _authorization(address.login, api_key)
        self._keep_alive = not (busy or address.ours)
        self._connections: ServerConnections | None = None

    async def close(self) -> None:
        if self._connections:
            await self._connections.close()

    async def get(self, path: str) -> bytes:
        with self._connected() as connections:
            async with asyncio.timeout(self._timeout):
                async with await connections.send(path) as response:
                    await self._check(response, path.partition("?")[0])
                    content = await _read(response, MAX_PAGE_BYTES)
        if len(content) > MAX_PAGE_BYTES:
            raise SpecviewError(
                f"{self.name} sent more than {MAX_PAGE_BYTES >> 20} MB, the limit.",
                "Check the URL: a page of vLLM's metrics is far smaller.",
            )
        return content

    async def healthy(self) -> bool:
        socket_path = self.address.socket_path
        if socket_path and not os.path.exists(socket_path):
            return False  # as while vLLM starts
        with suppress(SpecviewError):
            await self.get("/health")
            return True
        return False

    async def version(self) -> str | None:
        with suppress(SpecviewError):
            return self.decode(await self.get("/version"), _VersionReply).version[:100]
        return None

    async def tokenize(self, **body: Any) -> TokenizeReply:
        async with self._post("/tokenize", body) as response:
            return self.decode(await response.read(), TokenizeReply)

    async def complete(self, path: str = COMPLETIONS, /, **body: Any) -> CompletionChoice:
        async with self._post(path, body) as response:
            choice = self._choice_in(await response.read())
        if choice is None:
            raise Unavailable(f"{self.name} sent no answer.", "Read its log.")
        return choice

    async def follow(
        self,
        path: str,
        body: dict[str, Any],
        take: TakeChunk,
        departure: Departure | None = None,
    ) -> None:
        """Gives `take` each chunk of a stream, and the `time.monotonic()` at which it came."""
        events = _EventStream(self, take)
        async with self._post(path, body | {"stream": True}, departure) as response:
            content = response.content
            while not events.done and (block := await content.readany()):
                events.read(block, time.monotonic())
        events.check_finished()

    def decode(self, content: bytes, reply: type[Reply]) -> Reply:
        try:
            return msgspec.json.decode(content, type=reply)
        except _DECODE_ERRORS:
            raise self._not_an_answer() from None

    def _choice_in(self, content: bytes) -> CompletionChoice | None:
        """Reads a whole answer, or one chunk of a stream. A chunk may have no choice."""
        try:
            completion = _decode_completion(content)
        except _DECODE_ERRORS:
            raise self._not_an_answer() from None
        if completion.error:
            words = self._quoted(_message_of(completion.error))
            raise Unavailable(f"{self.name} failed in mid-answer.", "Read its log.", words)
        choice = completion.choices[0] if completion.choices else None
        if completion.metrics:  # in a stream they come last, in a chunk with no choice
            return msgspec.structs.replace(choice or CompletionChoice(), metrics=completion.metrics)
        return choice

    def _not_an_answer(self) -> SpecviewError:
        next_step = "Read its log." if self.address.ours else "Check its URL."
        return Unavailable(f"{self.name} sent something other than an answer.", next_step)

    @asynccontextmanager
    async def _post(
        self, path: str, body: dict[str, Any], departure: Departure | None = None
    ) -> AsyncIterator[ClientResponse]:
        try:
            content = msgspec.json.encode(body)
        except UnicodeEncodeError:
            raise Refused("The prompt is not valid Unicode.", "Save it as UTF-8.") from None
        with self._connected() as connections:
            async with await connections.send(path, content, departure) as response:
                await self._check(response, path)
                yield response

    async def _check(self, response: ClientResponse, path: str) -> None:
        """Raises Unavailable or Refused unless the status is one of success."""
        status = response.status
        if 200 <= status < 300:
            return
        content = await _read(response, _MAX_ERROR_BYTES)
        words = content.decode(errors="replace")
        with suppress(SpecviewError):
            words = _message_of(self.decode(content, _CompletionReply).error or words)
        is_web_page = words.lstrip().startswith("<")
        detail = "" if is_web_page else self._quoted(words)
        message = f"{self.name} answered {status} {_STATUS_PHRASES.get(status, '')} for {path}."
        if (status >= 500 and status != 501) or status == 429:  # 501 lasts: a feature is off
            raise Unavailable(message, "Check that the server is up, and read its log.", detail)
        refusal = Refused(message, self._next_step(response), detail)
        refusal.status = status
        raise refusal

    def _next_step(self, response: ClientResponse) -> str:
        from specview.engine.vllm.client.connections import redirect_target

        if response.status in (401, 403):
            return self._about_credentials(response)
        if target := redirect_target(response):
            shown = target.with_query(None).with_fragment(None)  # a query can hold a token
            return f"It redirects to {shown}: if that is the server, give its URL instead."
        if response.status == 404:
            return "Check the URL's port and path prefix."
        if response.method == "POST":
            return "Change the prompt or the sampling: the server's own words give the reason."
        return "The server's own words give the reason."

    def _about_credentials(self, response: ClientResponse) -> str:
        if self.address.ours:
            return f"Give its API key after -- as --api-key KEY, or in {API_KEY_VARIABLE}."
        if "Authorization" in response.request_info.headers:
            sent = "the user and password in the URL" if self.address.login else API_KEY_VARIABLE
            return f"It refused {sent}: check for a mistake."
        if self._authorization:
            return "It redirects to another address, where no credentials go: give the final URL."
        return f"Put its API key in {API_KEY_VARIABLE}, or user:password@ in the URL."

    def _quoted(self, words: str) -> str:
        """Hides secrets in a server's error, which can quote the request, and shortens it."""
        user, password = self.address.login or ("", "")
        for secret in (self._api_key, password or user, self.address.query):
            if secret:
                words = words.replace(secret, HIDDEN)
        return hide_secrets(words)[:_QUOTED_LENGTH]

    @contextmanager
    def _connected(self) -> Iterator[ServerConnections]:
        """Yields the connections, and turns their failure into an error that names its cause."""
        from specview.engine.vllm.client import connections

        if self._connections is None:
            self._connections = connections.ServerConnections(
                self.address, self._authorization, keep_alive=self._keep_alive
            )
        try:
            yield self._connections
        except TimeoutError:
            raise Unavailable(
                f"{self.name} sent no whole reply within {self._timeout:g} s.",
                "Check the URL, the firewall and the server's load.",
            ) from None
        except connections.CONNECTION_ERRORS as error:
            raise connections.explain_connection_error(self.address, error, self._quoted) from None


class _EventStream:
    """Reads one stream of server-sent events."""

    def __init__(self, client: Client, take: TakeChunk) -> None:
        self.done = False
        self._client = client
        self._take = take
        self._pending = b""  # the start of a line whose end has not come
        self._finished = False

    def read(self, block: bytes, read_at: float) -> None:
        """Passes on each chunk that the block completes."""
        # Only line feeds count: a token can be U+2028, at which lines of text end too.
        lines = (self._pending + block).split(b"\n")
        self._pending = lines.pop()
        if len(self._pending) > _MAX_LINE_BYTES:
            raise self._client._not_an_answer()
        for line in lines:
            if not (line and line.startswith(b"data:")):
                continue
            data = line.removeprefix(b"data:").strip()
            if data == b"[DONE]":
                self.done = True
                return
            choice = self._client._choice_in(data)
            if choice is not None:
                if choice.finish_reason:
                    self._finished = True
                self._take(choice, read_at)

    def check_finished(self) -> None:
        if not self._finished:
            raise Unavailable(
                f"{self._client.name} ended its reply without finishing an answer.",
                "Check that it is still up, and that nothing in between blocks streaming.",
            )


def _authorization(login: tuple[str, str] | None, api_key: str | None) -> str | None:
    if login:
        return "Basic " + b64encode(":".join(login).encode()).decode()
    return f"Bearer {api_key}" if api_key else None


def _message_of(error: object) -> str:
    if isinstance(error, dict):
        return str(error.get("message", error))
    return str(error)


async def _read(response: ClientResponse, limit: int) -> bytes:
    """Reads the body, but stops soon after `limit` bytes."""
    content = bytearray()
    async for block in response.content.iter_any():
        content += block
        if len(content) > limit:
            break
    return bytes(content)
