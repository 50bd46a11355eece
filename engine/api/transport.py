"""httpx over aiohttp, for hundreds of streams: its own transport takes twice the CPU a chunk."""

import ssl
import urllib.request
from collections.abc import AsyncIterator

import aiohttp
import httpx
import yarl

from specview.engine.api.address import Address


class BusyTransport(httpx.AsyncBaseTransport):
    """Each request has a connection of its own, so none waits for another, or meets a stale one."""

    def __init__(self, address: Address, verify: ssl.SSLContext | bool, proxied: bool) -> None:
        self._socket_path, self._verify = address.socket_path, verify
        url = httpx.URL(address.root)
        proxies = urllib.request.getproxies()
        proxied = proxied and not urllib.request.proxy_bypass(url.host)
        self._proxy = proxies.get(url.scheme, proxies.get("all")) if proxied else None
        self._session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._session = self._session or self._new_session()  # on the loop that uses it
        try:
            response = await self._session.request(
                request.method,
                yarl.URL(str(request.url), encoded=True),
                headers=request.headers.multi_items(),
                data=request.content or None,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=self._verify,
            )
        except aiohttp.ClientConnectorError as error:
            raise httpx.ConnectError(str(error)) from error
        except aiohttp.ClientError as error:
            raise httpx.ReadError(str(error)) from error
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def _new_session(self) -> aiohttp.ClientSession:
        connector: aiohttp.BaseConnector = (
            aiohttp.UnixConnector(self._socket_path, force_close=True, limit=0)
            if self._socket_path
            else aiohttp.TCPConnector(force_close=True, limit=0)
        )
        endless = aiohttp.ClientTimeout()
        return aiohttp.ClientSession(connector=connector, timeout=endless, auto_decompress=False)


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while block := await self._response.content.readany():
                yield block
        except aiohttp.ClientError as error:
            raise httpx.ReadError(str(error)) from error

    async def aclose(self) -> None:
        self._response.close()
