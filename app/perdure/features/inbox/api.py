"""/v1/inbox"""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.paging import build_page
from perdure.core.records import InboxItem, InboxKind, InboxStatus
from perdure.core.redaction import redact
from perdure.core.users import UserId
from perdure.features.inbox.service import InboxAnswer
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    OptionalBody,
    Page,
    PositionCursor,
    reply,
    requires_scope,
)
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


@router.get("", response_model=Page[InboxItem], openapi_extra=_SEE)
async def list_inbox(
    request: AuthedRequest,
    status: InboxStatus | None = None,
    kind: InboxKind | None = None,
    execution_id: str | None = None,
    action: Annotated[list[str] | None, Query(description="Repeat it for several.")] = None,
    user: UserId | None = None,
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """List inbox items, oldest first."""
    filters = {
        "status": status,
        "kind": kind,
        "execution_id": execution_id,
        "action": action,
        "user_id": request.caller.resolve_user(user),
        "for_user": request.caller.user is not None,
    }
    found = await request.services.inbox.search(request.caller.tenant, filters, cursor, limit + 1)
    return reply(
        build_page(
            [(position, _redact_for_caller(request, item)) for position, item in found], limit
        )
    )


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
    """Redact an item, unless the caller may answer it.

    Whoever is to approve or to make a call must see all of it, until that is done.
    """
    may_answer = request.caller.has_scope("approve") or (
        item.kind == "call" and request.caller.has_scope("run")
    )
    shown = item if may_answer and item.status == "pending" else redact(item)
    return show_item(shown, request.caller)


async def _resolve(request: AuthedRequest, id: str, answer: InboxAnswer) -> Response:
    item = await request.services.inbox.resolve(request.caller, id, answer)
    return reply(show_item(redact(item), request.caller))
