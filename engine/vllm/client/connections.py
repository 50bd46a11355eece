"""How requests reach one server: aiohttp, set up for its socket, proxy and certificate."""

import asyncio
import errno
import functools
import os
import socket
import ssl
import time
import urllib.request
from collections.abc import Callable
from types import SimpleNamespace
from urllib.parse import quote

import aiohttp
import certifi
from aiohttp.http import HttpProcessingError
from yarl import URL

from specview.engine.vllm.client.address import Address, is_loopback_host
from specview.engine.vllm.client.departure import Departure
from specview.engine.vllm.client.errors import Unavailable
from specview.sessions.errors import SpecviewError

CONNECTION_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, UnicodeError)

_MAX_REDIRECTS = 3
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_MAX_HEADER_BYTES = 1 << 16
_KEEP_ALIVE_SECONDS = 4.0  # vLLM closes an idle connection after 5
_SHORTEST_SLEEP_SECONDS = 0.001
_URL_PUNCTUATION = "%/?:@!$&'()*+,;=[]"


class ServerConnections:
    """The connection pool of one server. Each has its own, so that none waits for another."""

    def __init__(self, address: Address, authorization: str | None, *, keep_alive: bool) -> None:
        self._address = address
        self._authorization = authorization
        self._keep_alive = keep_alive
        self._proxies = urllib.request.getproxies()
        self._session: aiohttp.ClientSession | None = None  # needs a running event loop

    async def close(self) -> None:
        session = self._session
        self._session = None
        if session:
            await session.close()

    async def send(
        self, path: str, body: bytes | None = None, departure: Departure | None = None
    ) -> aiohttp.ClientResponse:
        """Sends a GET, or a POST if there is a body. The caller releases the response.

        A redirect that may not be followed is returned as the response.
        """
        response = await self._request(self._url(path), body, departure)
        for _ in range(_MAX_REDIRECTS):
            target = redirect_target(response)
            if target is None or not self._may_follow(response, target):
                break
            response.release()
            response = await self._request(target, body, None)
        return response

    def _url(self, path: str) -> URL:
        """Keeps the query's own escapes, which a signature in it may depend on."""
        root = self._address.root
        path_and_query = quote(self._address.url(path).removeprefix(root), safe=_URL_PUNCTUATION)
        try:
            return URL(str(URL(root)).rstrip("/") + path_and_query, encoded=True)
        except ValueError:
            raise aiohttp.InvalidURL(root) from None

    def _may_follow(self, response: aiohttp.ClientResponse, target: URL) -> bool:
        """A POST holds the user's prompt, so it only goes to the server that the user named."""
        home = self._url("/")
        if self._address.ours and not _same_origin(target, home):
            return False  # its socket and its unchecked certificate are for that server alone
        if response.method == "GET":
            return True
        if response.status == 303:  # "See Other" asks for a GET, which would lose the prompt
            return False
        return _same_origin(target, home) or _is_upgrade_to_https(home, target)

    async def _request(
        self, url: URL, body: bytes | None, departure: Departure | None
    ) -> aiohttp.ClientResponse:
        headers = {"Accept-Encoding": "identity"}  # spares the server the compression
        if body is not None:
            headers["Content-Type"] = "application/json"
        if self._authorization and _same_origin(url, self._url("/")):
            if not self._authorization.isprintable():
                message = "The API key holds a line break or another control character."
                raise SpecviewError(message, "Copy the key again.")
            headers["Authorization"] = self._authorization
        # A server that specview started is on this machine, and its certificate would name the
        # public host.
        checks_certificate = url.scheme == "https" and not self._address.ours
        if self._session is None:
            self._session = self._new_session()
        return await self._session.request(
            "GET" if body is None else "POST",
            url,
            data=body,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxy_for(url),
            ssl=_trusted_certificates() if checks_certificate else not self._address.ours,
            trace_request_ctx={"departure": departure},
        )

    def _proxy_for(self, url: URL) -> URL | None:
        """Reads the usual variables. aiohttp's `trust_env` would send ~/.netrc's logins too."""
        if self._address.ours or is_loopback_host(url.host or ""):
            return None  # a proxy cannot reach this machine's own ports
        setting = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not setting or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
            return None
        proxy = _http_url(setting if "://" in setting else f"http://{setting}")
        if proxy is None:
            raise SpecviewError(
                f"The proxy for {self._address.name} is not an http:// or https:// URL.",
                f"Correct {url.scheme}_proxy or all_proxy, or add the server's host to no_proxy.",
            )
        return proxy

    def _new_session(self) -> aiohttp.ClientSession:
        connector: aiohttp.BaseConnector
        if self._address.socket_path:
            connector = aiohttp.UnixConnector(self._address.socket_path, limit=0, force_close=True)
        elif self._keep_alive:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        else:
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
        hooks = aiohttp.TraceConfig()
        hooks.on_request_headers_sent.append(_wait_for_departure)
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # a load balancer's, at an IP address too
            max_field_size=_MAX_HEADER_BYTES,
            trace_configs=[hooks],
        )


async def _wait_for_departure(_session: object, context: SimpleNamespace, _headers: object) -> None:
    """aiohttp awaits this once it has a connection, just before it writes the first byte."""
    departure: Departure | None = context.trace_request_ctx["departure"]
    if departure:
        # uvloop's timers count whole milliseconds, and so can go off early.
        while (early := departure.due - time.monotonic()) > 0:
            await asyncio.sleep(max(early, _SHORTEST_SLEEP_SECONDS))
        departure.on_sent()


@functools.cache  # loading takes tens of milliseconds
def _trusted_certificates() -> ssl.SSLContext:
    file = os.environ.get("SSL_CERT_FILE") or None
    folder = os.environ.get("SSL_CERT_DIR") or None
    if not (file or folder):
        file = certifi.where()
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise SpecviewError(
            f"Cannot read certificates from {file or folder}.",
            "Name a PEM file in SSL_CERT_FILE.",
            str(error),
        ) from None


def redirect_target(response: aiohttp.ClientResponse) -> URL | None:
    """Returns where a response redirects to, if that is an http or https URL."""
    location = response.headers.get("Location")
    if response.status not in _REDIRECT_STATUSES or not location:
        return None
    target = _http_url(location, response.url)
    return target.with_user(None) if target else None


def _http_url(text: str, base: URL | None = None) -> URL | None:
    try:
        url = base.join(URL(text)) if base else URL(text)
        usable = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        return None
    return url if usable else None


def _same_origin(first: URL, second: URL) -> bool:
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def _is_upgrade_to_https(home: URL, target: URL) -> bool:
    is_plain_http = home.scheme == "http" and home.is_default_port()
    return is_plain_http and (target.scheme, target.host, target.port) == ("https", home.host, 443)


def explain_connection_error(
    address: Address, error: Exception, without_secrets: Callable[[str], str]
) -> SpecviewError:
    """Names the cause of one of CONNECTION_ERRORS, and what to do about it."""
    name = address.name
    # The text of a ClientResponseError ends with a URL, which can hold a proxy's password.
    words = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    detail = without_secrets(words)
    if address.ours:
        return Unavailable(f"The connection to {name} failed.", "Read its log.", detail)
    if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        next_step = "Check the proxy variables, or add the server's host to no_proxy."
        return Unavailable(f"{name} cannot be reached through the proxy.", next_step, detail)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        next_step = "Name your certificate authority's file in SSL_CERT_FILE."
        return SpecviewError(f"{name} has a certificate that is not trusted.", next_step, detail)
    if isinstance(error, aiohttp.ClientSSLError):
        return SpecviewError(f"{name} failed to speak TLS.", "Try http:// for https://.", detail)
    if not isinstance(error, aiohttp.ClientConnectorError):
        message = f"{name} broke off its reply, or does not speak HTTP."
        next_step = "Check that it is up, that this is its HTTP port, and whether it needs https."
        return Unavailable(message, next_step, detail)
    if isinstance(error.os_error, socket.gaierror):
        return Unavailable(f"{name} is not a known host.", "Check its spelling.")
    reason = os.strerror(error.errno or errno.ENOTCONN).lower()
    return Unavailable(
        f"{name} cannot be reached: {reason}.",
        "Check the host and port (vLLM's default is 8000), and that the server is up.",
    )
