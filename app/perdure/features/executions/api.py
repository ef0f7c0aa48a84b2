"""/v1/executions"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from pydantic import Field

from perdure.core import codec
from perdure.core.events import AnyEvent
from perdure.core.ids import new_id
from perdure.core.models import StrictModel
from perdure.core.records import ActionRecord, Execution, Status
from perdure.features.access.service import Token
from perdure.features.executions.service import execution_filters, is_settled
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    ExecutionCursor,
    IdempotencyKey,
    Limit,
    Page,
    Position,
    Reference,
    counted_page,
    needs,
    page,
    reply,
)
from perdure.http.streaming import Stream
from perdure.http.views import View
from perdure.runtime.request import ExecutionRequest

router = APIRouter(prefix="/v1/executions", tags=["executions"], route_class=AuthedRoute)

WaitSeconds = Annotated[
    float, Query(ge=0, le=3600, description="Hold for so many seconds, until it ends or waits.")
]
EVENT_STREAM: dict[str, Any] = {
    "content": {"text/event-stream": {"schema": {"$ref": "#/components/schemas/Frame"}}}
}
STARTS: dict[str, Any] = {
    "status_code": 202,
    "response_model": Execution,
    "responses": {200: {"model": Execution, "description": "Ended or waiting", **EVENT_STREAM}},
    "openapi_extra": needs("run"),
}
"""For the routes that `answer_start` serves."""
_FOLLOW = needs("read", "run")


class EventPage(Page[AnyEvent]):
    pass


class TokenRequest(StrictModel):
    expires_in: float = Field(86_400, gt=0, le=30 * 86_400, description="In seconds.")


@router.post("", **STARTS)
async def create_execution(
    call: AuthedRequest,
    request: ExecutionRequest,
    wait: WaitSeconds = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Start an execution. With `Accept: text/event-stream`, the reply is its stream."""
    start = partial(call.services.executions.start, call.caller, request, idempotency_key)
    return await answer_start(call, start, wait, type)


async def answer_start(
    call: AuthedRequest, start: Callable[[str], Awaitable[Execution]], wait: float, view: View
) -> Response:
    """`start` gives an execution with the id that it is passed, or else an earlier one."""
    tenant = call.caller.tenant
    id = new_id("ex")
    if "text/event-stream" in call.headers.get("accept", ""):
        call.reserve_stream()
        with Stream(call.services, id) as stream:
            execution = await start(id)
            if execution.id == id:
                return stream.respond(execution, 0, view)
        return await _stream(call, tenant, execution.id, 0, view, public=False)
    execution = await start(id)
    if wait:
        settled = await call.services.executions.settled(tenant, execution.id, wait, execution)
        execution = settled.model_copy(update={"warnings": execution.warnings})
    response = reply(execution, 200 if wait and is_settled(execution) else 202)
    response.headers["location"] = f"/v1/executions/{execution.id}"
    return response


@router.get("", response_model=Page[Execution], openapi_extra=needs("read"))
async def list_executions(
    call: AuthedRequest,
    status: Status | None = None,
    agent: Reference = None,
    flow: Reference = None,
    session: str | None = None,
    cursor: ExecutionCursor = None,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    filters = execution_filters(status, agent, flow, session)
    found = await call.services.executions.search(call.caller.tenant, filters, cursor, limit + 1)
    return reply(page(found, limit, lambda execution: execution.id))


@router.get("/{id}", response_model=Execution, openapi_extra=_FOLLOW)
async def get_execution(call: AuthedRequest, id: str, wait: WaitSeconds = 0) -> Response:
    executions = call.services.executions
    tenant = call.caller.tenant
    return reply(
        await (executions.settled(tenant, id, wait) if wait else executions.get(tenant, id))
    )


@router.get(
    "/{id}/stream",
    response_class=Response,
    responses={200: EVENT_STREAM, 204: {"description": "There is nothing after that event."}},
    openapi_extra=needs("read", "run", or_token=True),
)
async def stream_execution(
    call: AuthedRequest,
    id: str,
    type: View = "all",
    after: Position = 0,
    token: Annotated[
        str | None, Query(description="In place of a key; public events only.")
    ] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**31 - 1)] = None,
) -> Response:
    """From the start, or after `Last-Event-ID`, or else after `after`."""
    after = after if last_event_id is None else last_event_id
    return await _stream(call, call.caller.tenant, id, after, type, public=token is not None)


@router.get("/{id}/events", response_model=EventPage, openapi_extra=_FOLLOW)
async def list_events(
    call: AuthedRequest, id: str, cursor: Position = 0, limit: Limit = 100
) -> Response:
    """The cursor is an event's id."""
    found = await call.services.executions.events(call.caller.tenant, id, cursor, limit + 1)
    events = [codec.loads(event.data) for event in found]
    return reply(page(events, limit, lambda event: event["id"]))


@router.get("/{id}/actions", response_model=Page[ActionRecord], openapi_extra=_FOLLOW)
async def list_action_records(
    call: AuthedRequest, id: str, cursor: Position = 0, limit: Limit = 100
) -> Response:
    records = await call.services.executions.action_records(call.caller.tenant, id)
    return reply(counted_page(records, cursor, limit))


@router.post("/{id}/cancel", response_model=Execution, openapi_extra=needs("run"))
async def cancel_execution(call: AuthedRequest, id: str) -> Response:
    return reply(await call.services.executions.cancel(call.caller.tenant, id))


@router.post("/{id}/token", response_model=Token, openapi_extra=needs("run"))
async def create_token(
    call: AuthedRequest, id: str, request: TokenRequest | None = None
) -> Response:
    """For a browser to follow this execution's public events."""
    await call.services.executions.get(call.caller.tenant, id)
    return reply(
        await call.api_keys.issue_token(call.caller, id, (request or TokenRequest()).expires_in)
    )


async def _stream(
    call: AuthedRequest, tenant: str, id: str, after: int, view: View, *, public: bool
) -> Response:
    with Stream(call.services, id) as stream:
        return stream.respond(await call.services.executions.get(tenant, id), after, view, public)
