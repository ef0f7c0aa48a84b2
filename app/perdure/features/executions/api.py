"""/v1/executions"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Response
from pydantic import Field

from perdure.core import clock, codec
from perdure.core.events import AnyEvent
from perdure.core.ids import new_id
from perdure.core.models import StrictModel
from perdure.core.paging import build_page
from perdure.core.records import ActionRecord, Execution, Feedback, Status
from perdure.core.users import UserId
from perdure.features.access.service import Token
from perdure.features.definitions.service import VERSION_PATTERN
from perdure.features.executions import bounds
from perdure.features.executions.follow_up import is_memory_extraction
from perdure.features.executions.service import build_execution_filters, is_settled
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    DefinitionQuery,
    ExecutionCursor,
    IdempotencyKey,
    Limit,
    OptionalBody,
    Page,
    Position,
    reply,
    requires_scope,
)
from perdure.http.streaming import Stream
from perdure.http.views import Audience, View, get_audience, show_execution
from perdure.runtime.request import ExecutionRequest

router = APIRouter(prefix="/v1/executions", tags=["executions"], route_class=AuthedRoute)

WaitSeconds = Annotated[
    float, Query(ge=0, le=3600, description="Hold for so many seconds, until it ends or waits.")
]
EVENT_STREAM: dict[str, Any] = {
    "content": {"text/event-stream": {"schema": {"$ref": "#/components/schemas/Frame"}}}
}
START_ROUTE: dict[str, Any] = {
    "status_code": 202,
    "response_model": Execution,
    "responses": {200: {"model": Execution, "description": "Ended or waiting", **EVENT_STREAM}},
    "openapi_extra": requires_scope("run"),
}
"""For the routes that `answer_start` serves."""
_FOLLOW = requires_scope("read", "run")
_RUN_OR_USER = requires_scope("run", or_user=True)
_START_OR_USER: dict[str, Any] = START_ROUTE | {"openapi_extra": _RUN_OR_USER}


class EventPage(Page[AnyEvent]):
    pass


class TokenRequest(StrictModel):
    expires_in: float = Field(86_400, gt=0, le=30 * 86_400, description="In seconds.")


class NewFeedback(StrictModel):
    score: float = Field(ge=-1, le=1)
    comment: str | None = Field(None, max_length=10_000)


@router.post("", **_START_OR_USER)
async def create_execution(
    request: AuthedRequest,
    body: ExecutionRequest,
    wait: WaitSeconds = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Start an execution. With `Accept: text/event-stream`, the reply is its stream."""
    if request.caller.user:
        bounds.require_user_settable(body.model_fields_set)
    start = partial(request.services.executions.start, request.caller, body, idempotency_key)
    return await answer_start(request, start, wait, type)


async def answer_start(
    request: AuthedRequest, start: Callable[[str], Awaitable[Execution]], wait: float, view: View
) -> Response:
    """Start an execution, and reply with it or with its stream.

    `start` returns an execution with the id that it is passed, or else an earlier one.
    """
    tenant = request.caller.tenant
    id = new_id("ex")
    if "text/event-stream" in request.headers.get("accept", ""):
        request.reserve_stream()
        with Stream(request.services, id) as stream:
            execution = await start(id)
            if execution.id == id:
                return stream.respond(execution, 0, view, get_audience(request.caller))
        return await _stream(request, tenant, execution.id, 0, view, get_audience(request.caller))
    execution = await start(id)
    if wait:
        settled = await request.services.executions.wait_until_settled(
            tenant, execution.id, wait, execution
        )
        execution = settled.model_copy(update={"warnings": execution.warnings})
    response = reply(
        show_execution(execution, request.caller), 200 if wait and is_settled(execution) else 202
    )
    response.headers["location"] = f"/v1/executions/{execution.id}"
    return response


@router.get("", response_model=Page[Execution], openapi_extra=requires_scope("read", or_user=True))
async def list_executions(
    request: AuthedRequest,
    status: Status | None = None,
    agent: DefinitionQuery = None,
    flow: DefinitionQuery = None,
    workflow: DefinitionQuery = None,
    session: str | None = None,
    user: UserId | None = None,
    agent_version: Annotated[str | None, Query(pattern=VERSION_PATTERN)] = None,
    feedback: Literal["negative", "neutral", "positive"] | None = None,
    cursor: ExecutionCursor = None,
    limit: Limit = 100,
) -> Response:
    """List executions, newest first."""
    caller = request.caller
    filters = build_execution_filters(
        status, agent, flow, session, workflow, caller.resolve_user(user)
    )
    filters |= {"agent_version": agent_version, "sentiment": feedback}
    found = await request.services.executions.search(caller.tenant, filters, cursor, limit + 1)
    page = build_page([(execution.id, execution) for execution in found], limit)
    if caller.user:
        asked = [each for each in found[: len(page["items"])] if not is_memory_extraction(each)]
        page["items"] = [show_execution(each, caller) for each in asked]
    return reply(page)


@router.get(
    "/{id}", response_model=Execution, openapi_extra=requires_scope("read", "run", or_user=True)
)
async def get_execution(request: AuthedRequest, id: str, wait: WaitSeconds = 0) -> Response:
    executions = request.services.executions
    tenant = request.caller.tenant
    reading = (
        executions.wait_until_settled(tenant, id, wait) if wait else executions.get(tenant, id)
    )
    return reply(show_execution(await reading, request.caller))


@router.get(
    "/{id}/stream",
    response_class=Response,
    responses={200: EVENT_STREAM, 204: {"description": "There is nothing after that event."}},
    openapi_extra=requires_scope("read", "run", or_token=True, or_user=True),
)
async def stream_execution(
    request: AuthedRequest,
    id: str,
    type: View = "all",
    after: Position = 0,
    token: Annotated[
        str | None, Query(description="In place of a key; public events only.")
    ] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**31 - 1)] = None,
) -> Response:
    """Stream events from the start, or after `Last-Event-ID`, or else after `after`."""
    after = after if last_event_id is None else last_event_id
    audience = get_audience(request.caller) if token is None else "anyone"
    return await _stream(request, request.caller.tenant, id, after, type, audience)


@router.get("/{id}/events", response_model=EventPage, openapi_extra=_FOLLOW)
async def list_events(
    request: AuthedRequest, id: str, cursor: Position = 0, limit: Limit = 100
) -> Response:
    """List an execution's events. The cursor is an event's id."""
    found = await request.services.executions.list_events(
        request.caller.tenant, id, cursor, limit + 1
    )
    events = [codec.loads(event.data) for event in found]
    return reply(build_page([(event["id"], event) for event in events], limit))


@router.get("/{id}/actions", response_model=Page[ActionRecord], openapi_extra=_FOLLOW)
async def list_action_records(
    request: AuthedRequest, id: str, cursor: Position = 0, limit: Limit = 100
) -> Response:
    records = await request.services.executions.list_action_records(request.caller.tenant, id)
    return reply(build_page(enumerate(records[cursor:], cursor + 1), limit))


@router.post("/{id}/cancel", response_model=Execution, openapi_extra=_RUN_OR_USER)
async def cancel_execution(
    request: AuthedRequest,
    id: str,
    force: Annotated[bool, Query(description="End a workflow without undoing its writes.")] = False,
) -> Response:
    if force:
        request.caller.require("run")
    execution = await request.services.executions.cancel(request.caller.tenant, id, force=force)
    return reply(show_execution(execution, request.caller))


@router.post("/{id}/feedback", response_model=Execution, openapi_extra=_RUN_OR_USER)
async def give_feedback(request: AuthedRequest, id: str, body: NewFeedback) -> Response:
    """Rate an execution's answer from -1 to 1, in place of any earlier rating."""
    caller = request.caller
    feedback = Feedback(**vars(body), given_by=caller.name, given_at=clock.now())
    execution = await request.services.executions.give_feedback(caller.tenant, id, feedback)
    return reply(show_execution(execution, caller))


@router.post("/{id}/token", response_model=Token, openapi_extra=requires_scope("run"))
async def create_token(
    request: AuthedRequest, id: str, body: OptionalBody[TokenRequest] = None
) -> Response:
    """Make a token with which a browser can follow this execution's public events."""
    await request.services.executions.get(request.caller.tenant, id)
    return reply(
        await request.api_keys.issue_token(request.caller, id, (body or TokenRequest()).expires_in)
    )


async def _stream(
    request: AuthedRequest, tenant: str, id: str, after: int, view: View, audience: Audience
) -> Response:
    with Stream(request.services, id) as stream:
        return stream.respond(
            await request.services.executions.get(tenant, id), after, view, audience
        )
