"""Outgoing HTTP, on aiohttp. httpx's pool collapses under hundreds of live streams.

httpx only reads URLs here, so that what the egress guard has checked is exactly what is sent.
"""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property, lru_cache, partial
from ssl import SSLContext
from typing import Any
from urllib import request as urllib
from weakref import WeakSet

import aiohttp
import httpx
import yarl

from perdure import __version__

CONNECT_SECONDS = 10
STALE_SECONDS = 5
"""A kept-alive connection that breaks later than this was not stale: the server was at work."""
HEADER_BYTES = 64 << 10
"""Of one header of a reply. Some sites' security policies are longer than aiohttp's 8 KB."""
_HEADERS = {"user-agent": f"perdure/{__version__}", "content-type": "application/json"}


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class Interrupted(Exception):
    """The connection broke after the request may have been sent."""


class _Stale(Interrupted):
    """A kept-alive connection broke at once, so its peer had probably closed it."""


class Response:
    """An HTTP response whose body has not been read yet."""

    def __init__(self, url: str, response: aiohttp.ClientResponse) -> None:
        self.url = url
        self._response = response
        self.status_code = response.status
        self.reason = response.reason or ""
        self.is_success = 200 <= response.status < 300
        self.headers: Mapping[str, str] = response.headers
        self.read_some = response.content.readany
        """What has arrived, as soon as anything has. Empty at the end."""

    async def read_up_to(self, limit: int) -> tuple[bytes, bool]:
        """Return the first `limit` bytes, and whether that is all."""
        body = bytearray()
        while chunk := await self.read_some():
            body += chunk
            if len(body) > limit:
                return bytes(body[:limit]), False
        return bytes(body), True


class Outbound:
    """An HTTP client for addresses that the configuration names.

    It follows no redirects, and other addresses go through `Egress`.
    """

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    @asynccontextmanager
    async def send(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        method: str | None = None,
        reuse: bool = True,
        unpack: bool = True,
        tls_name: str | None = None,
    ) -> AsyncIterator[Response]:
        """Send a request.

        Unless there is a `method`, POST the body, or GET without one.

        A kept-alive connection may be closed by the peer just as a request leaves, which cannot be
        told from a failure after it arrived. The request is then sent again on a new connection,
        so whatever may be a write must ask for no `reuse`.
        Without `unpack`, a reply that was compressed unasked is read as it is.
        `tls_name` is the host's name, for a URL that holds its address.
        """
        address = _parse_url(url)
        if address.raw_user or address.raw_password:  # they win, where aiohttp would refuse both
            headers = {name: v for name, v in headers.items() if name.lower() != "authorization"}
        request = partial(
            aiohttp.ClientSession.request,
            method=method or ("GET" if body is None else "POST"),
            url=address,
            headers={**_HEADERS, **headers},
            data=body or None,
            proxy=self._find_proxy(address),
            allow_redirects=False,
            auto_decompress=unpack,
            ssl=self._tls if address.scheme == "https" else True,
            server_hostname=tls_name,
        )
        try:
            try:
                response = await request(self._get_session(reuse))
            except _Stale:
                response = await request(self._get_session(reuse=False))
            async with response:
                yield Response(url, response)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _translate(error) from error

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _get_session(self, reuse: bool) -> aiohttp.ClientSession:
        if reuse not in self._sessions:
            connector = _Connector(force_close=not reuse)
            self._sessions[reuse] = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),  # or one caller's would go with the next
                middlewares=(connector.send_once,),
                skip_auto_headers=("accept", "accept-encoding"),
                timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
                max_field_size=HEADER_BYTES,
            )
        return self._sessions[reuse]

    def _find_proxy(self, address: yarl.URL) -> str | None:
        """Return the environment's proxy for an address.

        With `trust_env`, aiohttp would also send the user's `.netrc`, to whichever host is named.
        """
        proxy = self._proxies.get(address.scheme)
        if proxy is None or urllib.proxy_bypass(address.raw_host or ""):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @cached_property
    def _proxies(self) -> dict[str, str]:
        return urllib.getproxies_environment()

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()


class _Connector(aiohttp.TCPConnector):
    """A connector that knows which requests left on a connection that had been used before."""

    def __init__(self, *, force_close: bool) -> None:
        super().__init__(limit=0, force_close=force_close)
        self._used: WeakSet[object] = WeakSet()
        self._reusing: set[aiohttp.ClientRequest] = set()

    async def connect(
        self, req: aiohttp.ClientRequest, *others: Any, **named: Any
    ) -> aiohttp.connector.Connection:
        connection = await super().connect(req, *others, **named)
        if connection.protocol in self._used:
            self._reusing.add(req)
        else:
            self._used.add(connection.protocol)
        return connection

    async def send_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Keep aiohttp from repeating a GET, PUT or DELETE that broke off. It may be a write."""
        began = time.monotonic()
        try:
            return await send(request)
        except aiohttp.ClientError as error:
            broke = isinstance(error, aiohttp.ClientConnectionError)
            if broke and request in self._reusing and time.monotonic() - began < STALE_SECONDS:
                raise _Stale from error
            raise _translate(error) from error
        finally:
            self._reusing.discard(request)


@lru_cache(maxsize=256)
def _parse_url(url: str) -> yarl.URL:
    return yarl.URL(str(httpx.URL(url)), encoded=True)


def _translate(error: Exception) -> Exception:
    if isinstance(error, aiohttp.ClientConnectorError):
        return Unreachable(f"Cannot connect to {error.host}:{error.port}: {error.os_error}.")
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Unreachable(f"No connection within {CONNECT_SECONDS} s.")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Unreachable(f"The proxy answered {error.status} when asked for a tunnel.")
    # Other messages may quote the URL, and that may hold a credential.
    return Interrupted(f"The connection broke ({type(error).__name__}).")
