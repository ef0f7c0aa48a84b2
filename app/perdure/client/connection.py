"""HTTP with retries, and streams that resume. httpx's errors end here."""

import asyncio
import json
import random
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote

import httpx
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from perdure.client.credential import Credential, TokenSource
from perdure.client.errors import ClientError, Refused, Unreachable
from perdure.client.records import Event, Record

R = TypeVar("R", bound=Record)

FIRST_BACKOFF = 0.25
MAX_BACKOFF = 5.0
MAX_RETRY_AFTER = 60
"""Told to wait for longer, as by a spending cap, it gives up at once."""
PAGE_SIZE = 1000
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def build_path(*parts: str) -> str:
    """Build a path under /v1, which no name or id can lead out of."""
    for part in parts:
        if not part.strip("."):
            raise ValueError(f"{part!r} is not a name or an id.")
    return "/".join(["/v1", *(quote(part, safe="@") for part in parts)])


class _Page(Record):
    items: list[Any]
    next_cursor: str | None


class Connection:
    """An HTTP session with one server."""

    def __init__(self, url: str, key: str | TokenSource, retries: int, timeout: float) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        is_port = 0 < (address.port or 80) < 2**16
        if address.scheme not in ("http", "https") or not address.host or not is_port:
            raise ValueError(f"The URL must look like http://HOST:PORT, not {url!r}.")
        self._retries = retries
        self._timeout = timeout
        self._address = address.netloc.decode()
        self._http = httpx.AsyncClient(
            base_url=address,
            auth=Credential(key),
            timeout=timeout,
            limits=httpx.Limits(max_connections=None),  # each open stream holds one
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content: bytes | AsyncIterable[bytes] | None = None,
        query: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        extra_seconds: float = 0,
        idempotency_key: str | None = None,
        repeatable: bool = True,
    ) -> Any:
        """Send a request, with `body` as JSON or `content` as it is.

        One that is not `repeatable` is tried again only if it cannot have arrived.

        A reply that is not JSON is given as text if it says that it is, and otherwise as bytes.
        """
        headers = dict(headers or {})
        if content is None:
            headers["content-type"] = "application/json"
        if body is not None:
            content = json.dumps(body, default=_to_jsonable, allow_nan=False).encode()
        if idempotency_key is not None:
            if not _HEADER_VALUE.fullmatch(idempotency_key):
                raise ValueError(
                    "An idempotency key must be printable ASCII, with no space at either end."
                )
            headers["idempotency-key"] = idempotency_key
        request = self._http.build_request(
            method,
            path,
            content=content,
            params=drop_none(query or {}),
            headers=headers,
            timeout=self._timeout + extra_seconds if extra_seconds else self._http.timeout,
        )
        response = await self._open(request, repeatable=repeatable)
        media_type = response.headers.get("content-type", "").partition(";")[0]
        if media_type != "application/json":
            return response.text if media_type.startswith("text/") else response.content
        try:
            return response.json()
        except ValueError:
            raise self._build_not_perdure_error() from None

    async def request_record(
        self, kind: type[R], method: str, path: str, body: object = None, **options: Any
    ) -> R:
        """Do as `send` does, for a route that returns that kind of record."""
        return self._read(kind, await self.send(method, path, body, **options))

    async def collect(
        self, kind: type[R], path: str, query: dict[str, Any], limit: int | None
    ) -> list[R]:
        """Fetch a list's items, over as many pages as it takes."""
        items: list[R] = []
        while limit is None or len(items) < limit:
            size = PAGE_SIZE if limit is None else min(limit - len(items), PAGE_SIZE)
            page = await self.request_record(_Page, "GET", path, query=query | {"limit": size})
            items += [self._read(kind, item) for item in page.items]
            if page.next_cursor is None:
                break
            query = query | {"cursor": page.next_cursor}
        return items

    @asynccontextmanager
    async def download(self, path: str, query: dict[str, Any]) -> AsyncIterator[httpx.Response]:
        """Open a response whose body is still to be read."""
        request = self._http.build_request("GET", path, params=drop_none(query))
        response = await self._open(request, stream=True)
        try:
            yield response
        except httpx.TransportError as fault:
            raise self._build_unreachable_error(fault) from None
        finally:
            await response.aclose()

    async def events(self, execution_id: str, view: str = "all") -> AsyncGenerator[Event]:
        """Yield every event once, to the last, however often the connection breaks."""
        path = build_path("executions", execution_id, "stream")
        after = 0
        while True:
            request = self._http.build_request("GET", path, params={"after": after, "type": view})
            response = await self._open(request, stream=True)
            try:
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    raise self._build_not_perdure_error()
                async for event in _read_events(response):
                    yield event
                    if event.is_last:
                        return
                    after = event.id
            except httpx.TransportError:
                pass
            finally:
                await response.aclose()
            await _back_off(0)

    async def _open(
        self, request: httpx.Request, *, repeatable: bool = True, stream: bool = False
    ) -> httpx.Response:
        failures = 0
        while True:
            error: ClientError
            retry_after = 0
            try:
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
                error = _build_refusal(response)
                header = response.headers.get("retry-after", "")
                if header.isdecimal():
                    retry_after = int(header)
                may_retry = repeatable and response.status_code in _RETRYABLE_STATUSES
            except httpx.TransportError as fault:
                error = self._build_unreachable_error(fault)
                may_retry = repeatable or isinstance(fault, _NEVER_SENT)
            if not may_retry or failures >= self._retries or retry_after > MAX_RETRY_AFTER:
                raise error
            await _back_off(failures, retry_after)
            failures += 1

    def _read(self, kind: type[R], reply: object) -> R:
        try:
            return kind.model_validate(reply)
        except ValidationError:
            raise self._build_not_perdure_error() from None

    def _build_unreachable_error(self, fault: httpx.TransportError) -> Unreachable:
        cause = str(fault).rstrip(".") or type(fault).__name__
        return Unreachable("unreachable", f"No answer from {self._address}: {cause}.")

    def _build_not_perdure_error(self) -> ClientError:
        return ClientError("not_perdure", f"What answers at {self._address} is not Perdure.")


def drop_none(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def _to_jsonable(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, fallback=_refuse)


def _refuse(value: object) -> NoReturn:
    raise TypeError(
        f"{value!r} cannot be sent as JSON. Types and functions are understood only in a "
        "request's or an agent's own `output` and `actions`."
    )


def _build_refusal(response: httpx.Response) -> Refused:
    status = response.status_code
    try:
        problem = response.json()
        return Refused(status, problem["code"], problem["detail"])
    except (ValueError, KeyError, TypeError):  # a proxy's page
        return Refused(status, "http_error", f"HTTP {status} {response.reason_phrase}.")


async def _read_events(response: httpx.Response) -> AsyncIterator[Event]:
    """Split on bytes, because text may hold U+2028. A line that was cut short is dropped."""
    line = bytearray()
    async for block in response.aiter_bytes():
        *endings, rest = block.split(b"\n")
        for ending in endings:
            line += ending
            if line.startswith(b"data:"):
                yield Event.model_validate(json.loads(line[5:]))
            line.clear()
        line += rest


async def _back_off(failures: int, at_least: float = 0) -> None:
    ceiling = min(FIRST_BACKOFF * 2 ** min(failures, 16), MAX_BACKOFF)
    await asyncio.sleep(max(ceiling * random.uniform(0.5, 1), at_least))
