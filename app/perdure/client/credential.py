"""The bearer of a client's requests: a key, a token, or tokens that are fetched as they expire."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable

import httpx

TokenSource = Callable[[], str | Awaitable[str]]


class Credential(httpx.Auth):
    """Signs requests, and sends one again with a new token if its token is refused."""

    def __init__(self, source: str | TokenSource) -> None:
        self._fetch = None if isinstance(source, str) else source
        self._bearer = _check_bearer(source) if isinstance(source, str) else None
        self._fetching = asyncio.Lock()

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        bearer = self._bearer or await self._renew(None)
        request.headers["authorization"] = f"Bearer {bearer}"
        response = yield request
        if response.status_code == 401 and self._fetch:
            request.headers["authorization"] = f"Bearer {await self._renew(bearer)}"
            yield request

    async def _renew(self, refused: str | None) -> str:
        """Return a new token, which requests that are refused together share."""
        assert self._fetch
        async with self._fetching:
            if self._bearer is None or self._bearer == refused:
                token = await asyncio.to_thread(self._fetch)  # a plain function may block
                self._bearer = _check_bearer(await token if inspect.isawaitable(token) else token)
            return self._bearer


def _check_bearer(bearer: str) -> str:
    bearer = bearer.strip()
    if not (bearer and bearer.isascii() and bearer.isprintable()):
        raise ValueError("The key must be printable ASCII.")
    return bearer
