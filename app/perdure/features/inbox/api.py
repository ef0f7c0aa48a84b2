"""/v1/inbox"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.paging import build_page
from perdure.core.records import InboxItem, InboxKind, InboxStatus, Record
from perdure.core.redaction import redact
from perdure.core.spaces import trim
from perdure.core.users import UserId
from perdure.engine.bus.inbox_feed import InboxChange
from perdure.features.inbox.context import InboxContext
from perdure.features.inbox.service import DecidedItem, InboxAnswer, InboxFilter, Order, redact_for
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    DefinitionQuery,
    Limit,
    OptionalBody,
    Page,
    PositionCursor,
    reply,
    requires_scope,
)
from perdure.http.streaming import send_frames
from perdure.http.views import show_item
from perdure.runtime.workspace.names import Label

router = APIRouter(prefix="/v1/inbox", tags=["inbox"], route_class=AuthedRoute)

_SEE = requires_scope("read", "approve", or_user=True)
_ANSWER = requires_scope("approve", "run", or_user=True)


class _Decision(StrictModel):
    on_behalf_of: Label | None = Field(None, description="The person that this key decides for.")


class Approval(_Decision):
    arguments: dict[str, Json] | None = Field(None, description="To run in place of those asked.")
    reason: str | None = None


class Denial(_Decision):
    reason: str | None = Field(None, description="The model is told.")


class CallClaim(StrictModel):
    claimant: str = Field(
        pattern=r"^[!-~]{1,200}$",
        description="Unique to whoever will run the call, such as a UUID.",
    )
    seconds: float = Field(30, ge=0, le=86_400, description="Until it lapses; 0 gives it up.")


class Value(_Decision):
    value: Json


class BulkDecision(_Decision):
    ids: list[Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]] = Field(
        min_length=1, max_length=1000
    )
    decision: Literal["approve", "deny"]
    reason: str | None = None


class DecidedItems(Record):
    items: list[DecidedItem] = Field(description="In the order of `ids`.")


class InboxPage(Page[InboxItem]):
    total: int = Field(description="How many items match, on all pages together.")


@router.get("", response_model=InboxPage, openapi_extra=_SEE)
async def list_inbox(
    request: AuthedRequest,
    status: InboxStatus | None = None,
    kind: InboxKind | None = None,
    execution_id: str | None = None,
    action: Annotated[list[str] | None, Query(description="Repeat it for several.")] = None,
    user: UserId | None = None,
    agent: DefinitionQuery = None,
    id: Annotated[
        list[str] | None, Query(max_length=1000, description="Repeat it for several.")
    ] = None,
    outcome_unknown: bool | None = None,
    q: Annotated[
        str, Query(max_length=200, description="Part of the title, arguments, prompt or input.")
    ] = "",
    order: Annotated[
        Order, Query(description="`resolved` lists only resolved items, the latest first.")
    ] = "oldest",
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """List inbox items, oldest first unless `order` says otherwise."""
    wanted = InboxFilter(
        status=status,
        kind=kind,
        execution_id=execution_id,
        user=user,
        agent=agent,
        ids=id or (),
        actions=action or (),
        outcome_unknown=outcome_unknown,
        text=trim(q),
    )
    inbox = request.services.inbox
    found, total = await inbox.search(request.caller, wanted, order, cursor, limit + 1)
    shown = [(position, _redact_for_caller(request, item)) for position, item in found]
    return reply(build_page(shown, limit) | {"total": total})


@router.get(
    "/stream",
    response_class=Response,
    responses={200: {"model": InboxChange, "content": {"text/event-stream": {}}}},
    openapi_extra=requires_scope("read", "approve"),
)
async def stream_inbox(request: AuthedRequest) -> Response:
    """Follow which items change, as server-sent events."""

    async def encode_frames() -> AsyncGenerator[bytes]:
        async with aclosing(request.services.bus.inbox.follow(request.caller.tenant)) as batches:
            async for changes in batches:
                yield b"".join(
                    b"event: %s\ndata: %s\n\n" % (change.type.encode(), codec.encode(change))
                    for change in changes
                )

    return send_frames(request.services, encode_frames())


@router.post("/decide", response_model=DecidedItems, openapi_extra=requires_scope("approve"))
async def decide(request: AuthedRequest, body: BulkDecision) -> Response:
    """Approve or deny several items. Each is judged and audited alone."""
    status: Literal["approved", "denied"] = "approved" if body.decision == "approve" else "denied"
    answer = InboxAnswer(status, None, body.reason, body.on_behalf_of)
    items = await request.services.inbox.resolve_each(request.caller, body.ids, answer)
    return reply(DecidedItems(items=items))


@router.get("/{id}/context", response_model=InboxContext, openapi_extra=requires_scope("read"))
async def get_inbox_context(request: AuthedRequest, id: str) -> Response:
    """Read what led to an item: the conversation, and what its own branch did and said."""
    item = await request.services.inbox.get(request.caller, id)
    return reply(await request.services.inbox_contexts.read(request.caller, item))


@router.get("/{id}", response_model=InboxItem, openapi_extra=_SEE)
async def get_inbox_item(request: AuthedRequest, id: str) -> Response:
    return reply(_redact_for_caller(request, await request.services.inbox.get(request.caller, id)))


@router.post(
    "/{id}/approve", response_model=InboxItem, openapi_extra=requires_scope("approve", or_user=True)
)
async def approve(request: AuthedRequest, id: str, body: OptionalBody[Approval] = None) -> Response:
    body = body or Approval()
    answer = InboxAnswer("approved", body.arguments, body.reason, body.on_behalf_of)
    return await _resolve(request, id, answer)


@router.post("/{id}/deny", response_model=InboxItem, openapi_extra=_ANSWER)
async def deny(request: AuthedRequest, id: str, body: OptionalBody[Denial] = None) -> Response:
    """Deny an item. The scope `run` is enough only for a `call` or a `clarification`."""
    body = body or Denial()
    return await _resolve(request, id, InboxAnswer("denied", None, body.reason, body.on_behalf_of))


@router.post("/{id}/answer", response_model=InboxItem, openapi_extra=_ANSWER)
async def answer(request: AuthedRequest, id: str, body: Value) -> Response:
    """Answer an item. The scope `run` is enough only for a `call` or a `clarification`."""
    return await _resolve(request, id, InboxAnswer("answered", body.value, None, body.on_behalf_of))


@router.post(
    "/{id}/claim", response_model=InboxItem, openapi_extra=requires_scope("approve", "run")
)
async def claim(request: AuthedRequest, id: str, body: CallClaim) -> Response:
    """Take a `call` before running it, and again to keep it. 409 if another program has it."""
    inbox = request.services.inbox
    return reply(await inbox.claim(request.caller, id, body.claimant, body.seconds))


def _redact_for_caller(request: AuthedRequest, item: InboxItem) -> object:
    return show_item(redact_for(request.caller, item), request.caller)


async def _resolve(request: AuthedRequest, id: str, answer: InboxAnswer) -> Response:
    item = await request.services.inbox.resolve(request.caller, id, answer)
    return reply(show_item(redact(item), request.caller))
