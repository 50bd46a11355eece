"""The OpenAI API of one server: bounded in time and size, with each failure put as its cause."""

import asyncio
import errno
import functools
import os
import socket
import ssl
import time
import urllib.request
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import httpx
import msgspec

from specview.engine.vllm.client.address import API_KEY_VARIABLE, Address
from specview.engine.vllm.client.completions import Choice
from specview.engine.vllm.client.transport import BusyTransport, Departure
from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.metrics import MAX_PAGE_BYTES
from specview.sessions.store.redact import HIDDEN, hide_secrets

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
_MAX_REDIRECTS = 3
_MAX_LINE_BYTES = 16 << 20  # the first chunk lists the prompt's token ids
_QUOTED_LENGTH = 2000

_certificates = functools.cache(httpx.create_ssl_context)  # loading takes tens of milliseconds

Reply = TypeVar("Reply")


class Unavailable(SpecviewError):
    """A failure that often passes, as while a server starts, or that comes of its death."""


class Refused(SpecviewError):
    """The server answered with an error status. Its words are the detail."""

    status = 0


class Tokens(msgspec.Struct):
    tokens: list[int]
    max_model_len: int


class _Version(msgspec.Struct):
    version: str


class _Completion(msgspec.Struct):
    choices: list[Choice] = []
    error: object = None
    metrics: object = None


class Client:
    """Has a connection pool of its own, so that no server waits for another."""

    def __init__(
        self, address: Address, timeout: float, api_key: str | None = None, *, busy: bool = False
    ) -> None:
        """`timeout` bounds a whole `get`. An answer takes as long as the caller lets it.

        A `busy` one carries the load of a sweep, unless it has to go through a proxy.
        """
        self.address, self.name = address, address.name
        self._timeout = timeout
        self._api_key = None if address.login else api_key
        self._credentials = _credentials(address.login, api_key)
        # Ours is on this machine, and its certificate would name the public host.
        verify = False if address.ours else _certificates()
        proxied = not (address.ours or address.is_loopback)  # a proxy cannot reach those
        child: httpx.AsyncBaseTransport | None = None
        self._busy = busy and not (proxied and _has_proxy(address))
        if self._busy:
            child = BusyTransport(address, _certificates(verify=not address.ours))
        elif address.ours:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            child = httpx.AsyncHTTPTransport(verify=False, limits=limits, uds=address.socket_path)
        self._http = httpx.AsyncClient(
            headers={"Accept-Encoding": "identity"},  # spares the server the compression
            timeout=None,
            verify=verify,
            transport=child,
            trust_env=proxied,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def get(self, path: str) -> bytes:
        with self._explained():
            async with asyncio.timeout(self._timeout):
                try:
                    return await self._get(path)
                except (httpx.RemoteProtocolError, httpx.ReadError):
                    return await self._get(path)  # it may just have closed an idle connection

    async def healthy(self) -> bool:
        with suppress(SpecviewError):
            await self.get("/health")
            return True
        return False

    async def version(self) -> str | None:
        with suppress(SpecviewError):
            return self.decode(await self.get("/version"), _Version).version[:100]
        return None

    async def tokenize(self, **body: Any) -> Tokens:
        async with self._post("/tokenize", body) as response:
            return self.decode(await response.aread(), Tokens)

    async def complete(self, path: str = COMPLETIONS, /, **body: Any) -> Choice:
        async with self._post(path, body) as response:
            for choice in self._choices(await response.aread()):
                return choice
        raise Unavailable(f"{self.name} sent no answer.", "Read its log.")

    async def stream(self, path: str, body: dict[str, Any]) -> AsyncGenerator[Choice, None]:
        """Closing it closes the connection, and vLLM then aborts the request."""
        events = _Events(self)
        async with self._post(path, body | {"stream": True}) as response:
            async for block in response.aiter_bytes():
                for choice in events.read(block):
                    yield choice
                if events.done:
                    break
        events.check_finished()

    async def follow(
        self,
        path: str,
        body: dict[str, Any],
        take: Callable[[Choice, float], None],
        departure: Departure | None = None,
    ) -> None:
        """Gives `take` each chunk of a stream, and the `time.monotonic()` at which it came."""
        events = _Events(self)

        def read(block: bytes, read_at: float) -> bool:
            for choice in events.read(block):
                take(choice, read_at)
            return events.done

        if departure and not self._busy:
            await asyncio.sleep(departure.due - time.monotonic())
            departure.on_sent()
        async with self._post(path, body | {"stream": True}, departure=departure) as response:
            if self._busy and "content-encoding" not in response.headers:
                await response.extensions["pour"](read)
            else:
                async for block in response.aiter_bytes():
                    if read(block, time.monotonic()):
                        break
        events.check_finished()

    def decode(self, content: bytes, reply: type[Reply]) -> Reply:
        try:
            return msgspec.json.decode(content, type=reply)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise self._not_an_answer() from None

    def _choices(self, content: bytes) -> list[Choice]:
        completion = self.decode(content, _Completion)
        if completion.error:
            words = self._quoted(_message_of(completion.error))
            raise Unavailable(f"{self.name} failed in mid-answer.", "Read its log.", words)
        if completion.metrics:  # in a stream they come last, in a chunk with no choice
            choice = completion.choices[0] if completion.choices else Choice()
            return [msgspec.structs.replace(choice, metrics=completion.metrics)]
        return completion.choices[:1]

    def _not_an_answer(self) -> SpecviewError:
        next_step = "Read its log." if self.address.ours else "Check its URL."
        return Unavailable(f"{self.name} sent something other than an answer.", next_step)

    @asynccontextmanager
    async def _post(
        self, path: str, body: dict[str, Any], **extensions: object
    ) -> AsyncIterator[httpx.Response]:
        """Never redirected: the body is the user's prompt."""
        with self._explained():
            async with aclosing(await self._send("POST", path, body, **extensions)) as response:
                await self._check(response, path)
                yield response

    async def _send(
        self, method: str, path: str, body: object = None, **extensions: object
    ) -> httpx.Response:
        url = self.address.url(path)
        try:
            request = self._http.build_request(
                method, url, json=body, headers=self._credentials, extensions=extensions
            )
        except UnicodeEncodeError:
            raise Refused("The prompt is not valid Unicode.", "Save it as UTF-8.") from None
        return await self._http.send(request, stream=True)

    async def _get(self, path: str) -> bytes:
        response = await self._send("GET", path)
        try:
            for _ in range(_MAX_REDIRECTS):
                if (onward := response.next_request) is None:
                    break
                await response.aclose()
                onward.headers.pop("Authorization", None)  # httpx keeps it for the same host
                response = await self._http.send(onward, stream=True)
            await self._check(response, path.partition("?")[0])
            content = await _read(response, MAX_PAGE_BYTES)
        finally:
            await response.aclose()
        if len(content) > MAX_PAGE_BYTES:
            raise SpecviewError(
                f"{self.name} sent more than {MAX_PAGE_BYTES >> 20} MB, the limit.",
                "Check the URL: a page of vLLM's metrics is far smaller.",
            )
        return content

    async def _check(self, response: httpx.Response, path: str) -> None:
        if response.is_success:
            return
        content = await _read(response, 1 << 16)
        words = content.decode(errors="replace")
        with suppress(SpecviewError):
            words = _message_of(self.decode(content, _Completion).error or words)
        detail = "" if words.lstrip().startswith("<") else self._quoted(words)  # not a web page
        status = response.status_code
        said = f"{self.name} answered {status} {httpx.codes.get_reason_phrase(status)} for {path}."
        if (status >= 500 and status != 501) or status == 429:  # 501 lasts: a feature is off
            raise Unavailable(said, "Check that the server is up, and read its log.", detail)
        refusal = Refused(said, self._if_refused(response), detail)
        refusal.status = status
        raise refusal

    def _if_refused(self, response: httpx.Response) -> str:
        if response.status_code in (401, 403):
            return self._about_credentials(response)
        if response.next_request:
            onward = response.next_request.url
            return f"It redirects to {onward.scheme}://{onward.netloc.decode()}{onward.path}."
        if response.status_code == 404:
            return "Check the URL's port and path prefix."
        if response.request.method == "POST":
            return "Change the prompt or the sampling: the server's own words give the reason."
        return "The server's own words give the reason."

    def _about_credentials(self, response: httpx.Response) -> str:
        if self.address.ours:
            return f"Give its API key after -- as --api-key KEY, or in {API_KEY_VARIABLE}."
        if "Authorization" in response.request.headers:
            sent = "the user and password in the URL" if self.address.login else API_KEY_VARIABLE
            return f"It refused {sent}: check for a mistake."
        if self._credentials:
            return "It redirects, and credentials never follow a redirect: give the final URL."
        return f"Put its API key in {API_KEY_VARIABLE}, or user:password@ in the URL."

    def _quoted(self, words: str) -> str:
        """A server's error can quote the request, secrets and all."""
        login = self.address.login or ("", "")
        for secret in filter(None, (self._api_key, login[1] or login[0], self.address.query)):
            words = words.replace(secret, HIDDEN)
        return hide_secrets(words)[:_QUOTED_LENGTH]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Unavailable(
                f"{self.name} sent no whole reply within {self._timeout:g} s.",
                "Check the URL, the firewall and the server's load.",
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            raise _transport_failure(self.address, error, self._quoted(str(error))) from None


class _Events:
    """Reads one stream of server-sent events."""

    def __init__(self, client: Client) -> None:
        self.done = False
        self._client, self._pending, self._finished = client, b"", False

    def read(self, block: bytes) -> Iterator[Choice]:
        """Splits at line feeds alone: httpx's lines also end at U+2028, which a token can be."""
        *lines, self._pending = (self._pending + block).split(b"\n")
        if len(self._pending) > _MAX_LINE_BYTES:
            raise self._client._not_an_answer()
        for line in lines:
            if line.startswith(b"data:"):
                if (data := line[5:].strip()) == b"[DONE]":
                    self.done = True
                    return
                for choice in self._client._choices(data):
                    if choice.finish_reason:
                        self._finished = True
                    yield choice

    def check_finished(self) -> None:
        if not self._finished:
            raise Unavailable(
                f"{self._client.name} ended its reply without finishing an answer.",
                "Check that it is still up, and that nothing in between blocks streaming.",
            )


def _has_proxy(address: Address) -> bool:
    url, proxies = httpx.URL(address.root), urllib.request.getproxies()
    return (url.scheme in proxies or "all" in proxies) and not urllib.request.proxy_bypass(url.host)


def _credentials(login: tuple[str, str] | None, api_key: str | None) -> dict[bytes, bytes]:
    if login:
        return {b"Authorization": b"Basic " + b64encode(":".join(login).encode())}
    return {b"Authorization": f"Bearer {api_key}".encode()} if api_key else {}


def _message_of(error: object) -> str:
    return str(error.get("message", error) if isinstance(error, dict) else error)


async def _read(response: httpx.Response, limit: int) -> bytes:
    """Stops soon after `limit` bytes."""
    blocks, size = [], 0
    async for block in response.aiter_bytes():
        blocks.append(block)
        if (size := size + len(block)) > limit:
            break
    return b"".join(blocks)


def _transport_failure(address: Address, error: BaseException, words: str) -> SpecviewError:
    name, causes = address.name, list(_causes(error))
    if address.ours:
        return Unavailable(f"The connection to {name} failed.", "Read its log.", words)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        next_step = "Name your certificate authority's file in SSL_CERT_FILE."
        return SpecviewError(f"{name} has a certificate that is not trusted.", next_step, words)
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        return Unavailable(f"{name} is not a known host.", "Check its spelling.")
    if any(type(cause) is ssl.SSLError for cause in causes):
        return SpecviewError(f"{name} failed to speak TLS.", "Try http:// for https://.", words)
    if not isinstance(error, httpx.ConnectError):
        next_step = "Check that it is up, that this is its HTTP port, and whether it needs https."
        return Unavailable(f"{name} broke off its reply, or does not speak HTTP.", next_step, words)
    codes = [cause.errno for cause in causes if isinstance(cause, OSError) and cause.errno]
    reason = os.strerror(codes[-1] if codes else errno.ENOTCONN).lower()
    return Unavailable(
        f"{name} cannot be reached: {reason}.",
        "Check the host and port (vLLM's default is 8000), and that the server is up.",
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__
