"""What every `/v1` route shares: the key and its scope, the body, and JSON replies."""

import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Body, Header, Path, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import AfterValidator
from starlette.requests import ClientDisconnect

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.documents import read_document
from perdure.core.errors import (
    Forbidden,
    Invalid,
    Malformed,
    NotFound,
    TooLarge,
    Unauthenticated,
    describe_unknown,
)
from perdure.core.models import NAME_PATTERN, refuse_label
from perdure.core.records import Record
from perdure.core.schemas.patterns import share_pattern_budget
from perdure.core.threads import in_thread
from perdure.core.trace import is_traceparent
from perdure.features.access.caller import Caller, Scope
from perdure.features.access.service import KeyService
from perdure.services import Services

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int, Query(ge=0, le=2**31 - 1)]
ExecutionCursor = Annotated[str | None, Query(pattern=r"^ex_[0-9a-f]+$")]
NameInPath = Annotated[str, Path(pattern=NAME_PATTERN)]
DefinitionQuery = Annotated[
    str | None, Query(description="`name` or `name@revision`."), AfterValidator(refuse_label)
]
PositionCursor = Annotated[int, Query(ge=0, lt=2**63)]
OptionalBody = Annotated[T | None, Body(title="Request")]
"""A body that may be left out, under the title that OpenAPI has published for it."""
BYTES: dict[str, Any] = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}
"""A body or a reply that is not JSON, as OpenAPI describes it."""
_SCOPES = "x-scopes"
_TOKEN = "x-browser-token"
_USER = "x-user-token"
_CONTROL = re.compile(r"[\x00-\x1f]")
_DERIVED_KEY = re.compile(r"(firing|agui|turn|user)_[0-9a-f]{28}")
"""The idempotency keys of firings, protocols' turns and users, which anyone could work out."""


def _refuse_derived_key(key: str | None) -> str | None:
    if key and _DERIVED_KEY.fullmatch(key):
        raise ValueError("keys of this form are reserved for Perdure; choose another")
    return key


IdempotencyKey = Annotated[
    str | None, Header(min_length=1, max_length=255), AfterValidator(_refuse_derived_key)
]


class AuthedRequest(Request):
    """An authenticated request. Its body is read, and is JSON whatever it claimed."""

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
        """Guard a wait that may outlast the key, and end it if the key expires or is revoked."""
        return self.api_keys.stream_guard.while_valid(self.caller)

    def reserve_stream(self) -> ExitStack:
        """Take one of the key's stream slots.

        AuthedRoute does so for every stream; do it sooner if a refusal must start nothing.
        """
        if self.stream_slot is None:
            self.stream_slot = ExitStack()
            self.stream_slot.enter_context(self.api_keys.stream_guard.take_stream_slot(self.caller))
        return self.stream_slot

    async def json(self) -> Json:
        return self.document


class LongLivedResponse:
    """A response that goes on after its route has returned. It closes `held` when it ends."""

    request: AuthedRequest
    held: ExitStack

    def bind(self, request: AuthedRequest) -> None:
        with self.held:
            self.held.enter_context(request.reserve_stream().pop_all())
            self.request = request
            self.held = self.held.pop_all()


def requires_scope(*any_of: Scope, or_token: bool = False, or_user: bool = False) -> dict[str, Any]:
    """Return a route's `openapi_extra`, which both documents and enforces who may call it.

    With `or_user`, a user's token may call it too. The route must then show only the public view.
    """
    marks = {_TOKEN: or_token, _USER: or_user}
    extra = {_SCOPES: list(any_of), "security": [{"key": []}]}
    return extra | {mark: True for mark, is_set in marks.items() if is_set}


class AuthedRoute(APIRoute):
    """A route that checks the key before it reads the body. One with no scope cannot be made."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        extra = self.openapi_extra or {}
        scopes = extra[_SCOPES]
        takes_token = _TOKEN in extra
        is_of_execution = self.path.startswith("/v1/executions/{id}")

        known = {parameter.alias for parameter in self.dependant.query_params}

        async def authenticate_and_handle(raw: Request) -> Response:
            # Headers are read from `raw`: a request caches them, and `_read_body` changes one.
            request = AuthedRequest(raw.scope, raw.receive)
            if takes_token and (token := request.query_params.get("token")) is not None:
                request.caller = await request.api_keys.authenticate_browser(
                    token, request.path_params["id"]
                )
            else:
                request.caller = await request.api_keys.authenticate(_read_bearer_key(raw))
                if request.caller.user is None:
                    request.caller.require(*scopes)
                elif _USER not in extra:
                    raise Forbidden("A user's token cannot use this route.", code="missing_scope")
                traceparent = raw.headers.get("traceparent", "")
                if is_traceparent(traceparent):
                    request.caller = replace(request.caller, traceparent=traceparent)
            if b"%0" in request.scope["query_string"] or _CONTROL.search(request.scope["path"]):
                _refuse_control_characters(request)
            if request.caller.user and is_of_execution:
                await _require_own_execution(request, request.path_params["id"])
            if request.scope["query_string"] and not takes_token:  # EventSource shims add their own
                for name in request.query_params.keys() - known:
                    raise Invalid(describe_unknown("query parameter", name, known))
            if self.body_field:
                await _read_body(request, raw.headers.get("content-type", ""))
            if "wait" in known and "wait" in request.query_params:
                async with request.while_valid():
                    return await answer(request)
            return await answer(request)

        async def answer(request: AuthedRequest) -> Response:
            try:
                with share_pattern_budget():
                    response = await handle(request)
                if isinstance(response, LongLivedResponse):
                    response.bind(request)
                return response
            finally:
                if request.stream_slot:  # which is empty by now if a stream has taken it
                    request.stream_slot.close()

        return authenticate_and_handle


class Page(Record, Generic[T]):
    items: list[T]
    next_cursor: str | None


def reply(value: object, status: int = 200) -> Response:
    """Encode a value as a JSON response."""
    return Response(codec.encode(value), status, media_type="application/json")


async def _require_own_execution(request: AuthedRequest, id: str) -> None:
    execution = await request.services.executions.get(request.caller.tenant, id)
    if execution.user != request.caller.resolve_user(None):
        raise NotFound(f"There is no execution {id}.")


def _read_bearer_key(request: Request) -> str:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        raise Unauthenticated("Send an API key, as `Authorization: Bearer KEY`.")
    return key.strip()


def _refuse_control_characters(request: Request) -> None:
    if any(map(_CONTROL.search, [request.scope["path"], *request.query_params.values()])):
        raise Invalid("The URL holds a control character.")


@contextmanager
def refuse_cut_body() -> Iterator[None]:
    """Raise Malformed if the client leaves while its body is read, which is no bug to log."""
    try:
        yield
    except ClientDisconnect:
        raise Malformed("The body was cut off.") from None


async def read_bytes(request: AuthedRequest, limit: int | None = None) -> bytes:
    """Read the body. Raises TooLarge."""
    limit = limit or request.services.settings.max_body_bytes
    size = 0
    chunks = []
    with refuse_cut_body():
        async for chunk in request.stream():
            # Read on past the limit: many clients hear nothing until they have sent all.
            size += len(chunk)
            if size <= limit:
                chunks.append(chunk)
            elif size > 4 * limit:
                break
    if size > limit:
        raise TooLarge(f"The body is larger than {limit} bytes.")
    return b"".join(chunks)


async def _read_body(request: AuthedRequest, content_type: str) -> None:
    body = await read_bytes(request)
    request._body = body
    is_yaml = "yaml" in content_type
    try:
        if is_yaml and request.scope["path"] == "/v1/skills":  # where `ref: 1.10` is no number
            request.document = await in_thread(
                lambda: read_document(body, lambda at: at == ("ref",))
            )
        elif is_yaml:
            request.document = await in_thread(lambda: read_document(body))
        elif body:
            request.document = codec.loads_untrusted(body)
    except ValueError as error:
        raise Malformed(
            f"The body is not valid {'YAML' if is_yaml else 'JSON'}: {error}."
        ) from None
    others = [header for header in request.scope["headers"] if header[0] != b"content-type"]
    request.scope["headers"] = [*others, (b"content-type", b"application/json")]
