"""httpx on the aiohttp transport. httpx's own pool collapses under hundreds of live streams.

The transport is used without a client, which would carry one caller's cookies to the next.
"""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property, lru_cache, partial
from ssl import SSLContext

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from perdure import __version__

CONNECT_SECONDS = 10
_HEADERS = {"user-agent": f"perdure/{__version__}", "content-type": "application/json"}
_EXTENSIONS = {"timeout": {"connect": CONNECT_SECONDS}}
_parse_url = lru_cache(maxsize=256)(httpx.URL)


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class Interrupted(Exception):
    """The connection broke after the request may have been sent."""


class Outbound:
    """For addresses that the configuration gives; others go through `Egress`. No redirects."""

    def __init__(self) -> None:
        self._transports: dict[bool, AiohttpTransport] = {}

    @asynccontextmanager
    async def send(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        method: str | None = None,
        reuse: bool = True,
        tls_name: str | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Unless there is a `method`, POST the body, or GET without one.

        A kept-alive connection may be closed by the peer just as a request leaves, which cannot be
        told from a failure after it arrived. Whoever must know asks for no `reuse`.
        `tls_name` is the host's name, for a URL that holds its address.
        """
        request = httpx.Request(
            method or ("GET" if body is None else "POST"),
            _parse_url(url),
            headers=_HEADERS | dict(headers),
            content=body,
            extensions=_EXTENSIONS | {"sni_hostname": tls_name},
        )
        try:
            response = await self._transport(reuse).handle_async_request(request)
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _translate(error) from error

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    def _transport(self, reuse: bool) -> AiohttpTransport:
        if reuse not in self._transports:
            session = partial(self._session, reuse)
            self._transports[reuse] = AiohttpTransport(verify=self._tls, client=session)
        return self._transports[reuse]

    def _session(self, reuse: bool) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=not reuse, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Looking for a proxy costs a thread hop per request, so only look if there is one.
            trust_env=any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ),
        )

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()


def chunks(response: httpx.Response) -> AsyncIterator[bytes]:
    """The body as it arrives, past httpx's decoders unless it needs them."""
    if "content-encoding" in response.headers:
        return response.aiter_bytes()
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return aiter(response.stream)


async def read_up_to(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    """The first `limit` bytes, and whether that is all."""
    body = bytearray()
    async for chunk in chunks(response):
        body += chunk
        if len(body) > limit:
            return bytes(body[:limit]), False
    return bytes(body), True


def _translate(error: Exception) -> Exception:
    cause = error.__cause__ if isinstance(error, httpx.HTTPError) else error
    if isinstance(cause, aiohttp.ClientConnectorError):
        return Unreachable(f"Cannot connect to {cause.host}:{cause.port}: {cause.os_error}.")
    if isinstance(cause, aiohttp.ConnectionTimeoutError):
        return Unreachable(f"No connection within {CONNECT_SECONDS} s.")
    # Other messages may quote the URL, and that may hold a credential.
    return Interrupted(f"The connection broke ({type(cause or error).__name__}).")
