"""What every `/v1` route shares: the key and its scope, the body, and JSON replies."""

import re
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Header, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import AfterValidator
from starlette.requests import ClientDisconnect

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.documents import read_document
from perdure.core.errors import Invalid, Malformed, TooLarge, Unauthenticated, unknown
from perdure.core.models import NAME_PATTERN
from perdure.core.records import Record
from perdure.core.schemas.patterns import sharing_one_budget
from perdure.core.threads import in_thread
from perdure.core.trace import is_traceparent
from perdure.features.access.caller import Caller, Scope
from perdure.features.access.service import KeyService
from perdure.features.executions.service import PAGE_BYTES
from perdure.services import Services

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int, Query(ge=0, le=2**31 - 1)]
ExecutionCursor = Annotated[str | None, Query(pattern=r"^ex_[0-9a-f]+$")]
NameInPath = Annotated[str, Path(pattern=NAME_PATTERN)]
Reference = Annotated[str | None, Query(description="`name` or `name@revision`.")]
PositionCursor = Annotated[int, Query(ge=0, lt=2**63)]
BYTES: dict[str, Any] = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}
"""A body or a reply that is not JSON, as OpenAPI describes it."""
_SCOPES = "x-scopes"
_TOKEN = "x-browser-token"
_CONTROL = re.compile(r"[\x00-\x1f]")
_DERIVED_KEY = re.compile(r"(firing|agui)_[0-9a-f]{28}")
"""The idempotency keys of schedules' firings and of AG-UI runs, which anyone could work out."""


def _refuse_derived_key(key: str | None) -> str | None:
    if key and _DERIVED_KEY.fullmatch(key):
        raise ValueError("keys of this form are reserved for Perdure; choose another")
    return key


IdempotencyKey = Annotated[
    str | None, Header(min_length=1, max_length=255), AfterValidator(_refuse_derived_key)
]


class AuthedRequest(Request):
    """A request that has passed the gate. Its body is read, and is JSON whatever it claimed."""

    caller: Caller
    document: Json = None
    stream_slot: ExitStack | None = None

    @property
    def services(self) -> Services:
        services: Services = self.app.state.services
        return services

    @property
    def api_keys(self) -> KeyService:
        keys: KeyService = self.app.state.keys
        return keys

    def while_valid(self) -> AbstractAsyncContextManager[None]:
        """Around what may outlast the key."""
        return self.api_keys.holds.while_valid(self.caller)

    def reserve_stream(self) -> ExitStack:
        """The gate does it for every stream. Do it sooner if a refusal must start nothing."""
        if self.stream_slot is None:
            self.stream_slot = ExitStack()
            self.stream_slot.enter_context(self.api_keys.holds.stream_slot(self.caller))
        return self.stream_slot

    async def json(self) -> Json:
        return self.document


class LongLivedResponse:
    """A response that goes on after its route has returned. It closes `held` when it ends."""

    call: AuthedRequest
    held: ExitStack

    def bind(self, call: AuthedRequest) -> None:
        with self.held:
            self.held.enter_context(call.reserve_stream().pop_all())
            self.call, self.held = call, self.held.pop_all()


def needs(*any_of: Scope, or_token: bool = False) -> dict[str, Any]:
    """A route's `openapi_extra`, which both documents and enforces who may call it."""
    return {_SCOPES: list(any_of), "security": [{"key": []}]} | ({_TOKEN: True} if or_token else {})


class AuthedRoute(APIRoute):
    """Checks the key before it reads the body. A route that names no scope cannot be made."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        extra = self.openapi_extra or {}
        scopes = extra[_SCOPES]
        takes_token = _TOKEN in extra

        known = {parameter.alias for parameter in self.dependant.query_params}

        async def gated(request: Request) -> Response:
            call = AuthedRequest(request.scope, request.receive)
            if takes_token and (token := call.query_params.get("token")) is not None:
                call.caller = await call.api_keys.authenticate_browser(
                    token, call.path_params["id"]
                )
            else:
                call.caller = await call.api_keys.authenticate(_bearer(request))
                call.caller.require(*scopes)
                if is_traceparent(traceparent := request.headers.get("traceparent", "")):
                    call.caller = replace(call.caller, traceparent=traceparent)
            if b"%0" in request.scope["query_string"] or _CONTROL.search(request.scope["path"]):
                _refuse_control_characters(request)
            if request.scope["query_string"] and not takes_token:  # EventSource shims add their own
                for name in call.query_params.keys() - known:
                    raise Invalid(unknown("query parameter", name, known))
            if self.body_field:
                await _read_body(call, request.headers.get("content-type", ""))
            if "wait" in known and "wait" in call.query_params:
                async with call.while_valid():
                    return await answer(call)
            return await answer(call)

        async def answer(call: AuthedRequest) -> Response:
            try:
                with sharing_one_budget():
                    response = await handle(call)
                if isinstance(response, LongLivedResponse):
                    response.bind(call)
                return response
            finally:
                if call.stream_slot:  # which is empty by now if a stream has taken it
                    call.stream_slot.close()

        return gated


class Page(Record, Generic[T]):
    items: list[T]
    next_cursor: str | None


def reply(value: object, status: int = 200) -> Response:
    return Response(codec.encode(value), status, media_type="application/json")


def page(found: Sequence[T], limit: int, cursor_of: Callable[[T], object]) -> dict[str, Any]:
    """Make a page of the first items. `found` has one more than `limit` if there are more."""
    items: list[T] = []
    size = 0
    for item in found[:limit]:
        if size >= PAGE_BYTES:
            break
        items.append(item)
        size += len(codec.encode(item))
    has_more = len(found) > len(items)
    return {"items": items, "next_cursor": str(cursor_of(items[-1])) if has_more else None}


def counted_page(every: Sequence[T], cursor: int, limit: int) -> dict[str, Any]:
    """Make a page of a list whose cursor is the number of items before it."""
    return placed_page(list(enumerate(every[cursor : cursor + limit + 1], cursor + 1)), limit)


def placed_page(found: Sequence[tuple[int, T]], limit: int) -> dict[str, Any]:
    """Of items that each come with their cursor."""
    listed = page(found, limit, lambda entry: entry[0])
    return listed | {"items": [item for _, item in listed["items"]]}


def _bearer(request: Request) -> str:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthenticated("Send an API key, as `Authorization: Bearer KEY`.")
    return key.strip()


def _refuse_control_characters(request: Request) -> None:
    if any(map(_CONTROL.search, [request.scope["path"], *request.query_params.values()])):
        raise Invalid("The URL holds a control character.")


@contextmanager
def receiving() -> Iterator[None]:
    """Around reading a body: a client that leaves midway is no bug to log."""
    try:
        yield
    except ClientDisconnect:
        raise Malformed("The body was cut off.") from None


async def read_bytes(call: AuthedRequest, limit: int | None = None) -> bytes:
    limit = limit or call.services.settings.max_body_bytes
    size = 0
    chunks = []
    with receiving():
        async for chunk in call.stream():
            # Read on past the limit: many clients hear nothing until they have sent all.
            if (size := size + len(chunk)) <= limit:
                chunks.append(chunk)
            elif size > 4 * limit:
                break
    if size > limit:
        raise TooLarge(f"The body is larger than {limit} bytes.")
    return b"".join(chunks)


async def _read_body(call: AuthedRequest, content_type: str) -> None:
    body = call._body = await read_bytes(call)
    is_yaml = "yaml" in content_type
    try:
        if is_yaml and call.scope["path"] == "/v1/skills":  # where `ref: 1.10` is no number
            call.document = await in_thread(lambda: read_document(body, lambda at: at == ("ref",)))
        elif is_yaml:
            call.document = await in_thread(lambda: read_document(body))
        elif body:
            call.document = codec.loads_untrusted(body)
    except ValueError as error:
        raise Malformed(
            f"The body is not valid {'YAML' if is_yaml else 'JSON'}: {error}."
        ) from None
    others = [header for header in call.scope["headers"] if header[0] != b"content-type"]
    call.scope["headers"] = [*others, (b"content-type", b"application/json")]
