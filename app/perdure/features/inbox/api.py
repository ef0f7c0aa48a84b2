"""/v1/inbox"""

from fastapi import APIRouter, Response
from pydantic import Field

from perdure.core.codec import Json
from perdure.core.models import StrictModel
from perdure.core.records import InboxItem, InboxKind, InboxStatus
from perdure.core.redaction import redacted
from perdure.features.inbox.service import InboxAnswer
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    PositionCursor,
    needs,
    placed_page,
    reply,
)

router = APIRouter(prefix="/v1/inbox", tags=["inbox"], route_class=AuthedRoute)

_SEE = needs("read", "approve")
_ANSWER = needs("approve", "run")


class Approval(StrictModel):
    arguments: dict[str, Json] | None = Field(None, description="To run in place of those asked.")
    reason: str | None = None


class Denial(StrictModel):
    reason: str | None = Field(None, description="The model is told.")


class CallClaim(StrictModel):
    claimant: str = Field(
        pattern=r"^[!-~]{1,200}$",
        description="Unique to whoever will run the call, such as a UUID.",
    )
    seconds: float = Field(30, ge=0, le=86_400, description="Until it lapses; 0 gives it up.")


class Value(StrictModel):
    value: Json


@router.get("", response_model=Page[InboxItem], openapi_extra=_SEE)
async def list_inbox(
    call: AuthedRequest,
    status: InboxStatus | None = None,
    kind: InboxKind | None = None,
    execution_id: str | None = None,
    cursor: PositionCursor = 0,
    limit: Limit = 100,
) -> Response:
    """Oldest first."""
    filters = {"status": status, "kind": kind, "execution_id": execution_id}
    found = await call.services.inbox.search(call.caller.tenant, filters, cursor, limit + 1)
    return reply(placed_page([(place, _shown(call, item)) for place, item in found], limit))


@router.get("/{id}", response_model=InboxItem, openapi_extra=_SEE)
async def get_inbox_item(call: AuthedRequest, id: str) -> Response:
    return reply(_shown(call, await call.services.inbox.get(call.caller.tenant, id)))


@router.post("/{id}/approve", response_model=InboxItem, openapi_extra=needs("approve"))
async def approve(call: AuthedRequest, id: str, request: Approval | None = None) -> Response:
    request = request or Approval()
    return await _resolve(call, id, InboxAnswer("approved", request.arguments, request.reason))


@router.post("/{id}/deny", response_model=InboxItem, openapi_extra=_ANSWER)
async def deny(call: AuthedRequest, id: str, request: Denial | None = None) -> Response:
    """The scope `run` is enough only for a `call` or a `clarification`."""
    return await _resolve(
        call, id, InboxAnswer("denied", reason=request.reason if request else None)
    )


@router.post("/{id}/answer", response_model=InboxItem, openapi_extra=_ANSWER)
async def answer(call: AuthedRequest, id: str, request: Value) -> Response:
    """The scope `run` is enough only for a `call` or a `clarification`."""
    return await _resolve(call, id, InboxAnswer("answered", request.value))


@router.post("/{id}/claim", response_model=InboxItem, openapi_extra=_ANSWER)
async def claim(call: AuthedRequest, id: str, request: CallClaim) -> Response:
    """Take a `call` before running it, and again to keep it. 409 if another program has it."""
    inbox = call.services.inbox
    return reply(await inbox.claim(call.caller, id, request.claimant, request.seconds))


def _shown(call: AuthedRequest, item: InboxItem) -> InboxItem:
    """Whoever is to approve or to make a call must see all of it, until that is done."""
    may_answer = call.caller.has("approve") or (item.kind == "call" and call.caller.has("run"))
    return item if may_answer and item.status == "pending" else redacted(item)


async def _resolve(call: AuthedRequest, id: str, answer: InboxAnswer) -> Response:
    return reply(redacted(await call.services.inbox.resolve(call.caller, id, answer)))
