"""Keeping redirects and `Location` under the path prefix of a proxy."""

import re
from urllib.parse import quote, urljoin

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.config.settings import PATH_PREFIX

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"


class PrefixedLocations:
    """Middleware that puts `Location` under the path prefix.

    The prefix is the configured one, or else the one that `X-Forwarded-Prefix` gives.
    """

    def __init__(self, app: ASGIApp, prefix: str | None) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_rewritten(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if location := headers.get("location"):
                    headers["location"] = self._rewrite(location, scope)
            await send(message)

        await self._app(scope, receive, send_rewritten)

    def _rewrite(self, location: str, scope: Scope) -> str:
        path = quote(scope["raw_path"], safe="/%@")
        if location.startswith(("http://", "https://")):  # only the router makes these
            location = _toggle_last_slash(path, scope["query_string"].decode("latin-1"))
        prefix = _choose_prefix(self._prefix, Headers(scope=scope))
        return prefix + urljoin(path, location) if prefix else location


def build_base_url(request: Request, configured_prefix: str | None) -> str:
    """Return the address under which this request's sender reaches the server."""
    forwarded = request.headers.get("x-forwarded-proto")
    scheme = forwarded if forwarded in ("http", "https") else request.url.scheme
    return f"{scheme}://{request.url.netloc}{_choose_prefix(configured_prefix, request.headers)}"


def _choose_prefix(configured: str | None, headers: Headers) -> str:
    prefix = configured or headers.get("x-forwarded-prefix", "")
    return prefix.rstrip("/") if re.fullmatch(PATH_PREFIX, prefix) else ""


def _toggle_last_slash(path: str, query: str) -> str:
    """Return a relative address, which is right under any prefix, host and scheme."""
    bare = path.rstrip("/")
    last = bare.rpartition("/")[2]
    address = f"../{last}" if path.endswith("/") else f"./{last}/"
    if path.endswith("//"):  # clients differ in how they resolve an address against this
        address = bare
    return f"{address}?{query}" if query else address
