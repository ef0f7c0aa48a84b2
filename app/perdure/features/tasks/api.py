"""/v1/executions/{id}/board, /evidence and /guidance"""

from fastapi import APIRouter, Response
from pydantic import Field

from perdure.core.models import StrictModel
from perdure.core.paging import build_page
from perdure.core.records import Execution
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    IdempotencyKey,
    Limit,
    Page,
    Position,
    reply,
    requires_scope,
)
from perdure.runtime.tasks.board import Board
from perdure.runtime.tasks.ledger import Evidence
from perdure.runtime.workspace.names import Label

router = APIRouter(prefix="/v1/executions", tags=["tasks"], route_class=AuthedRoute)


class NewGuidance(StrictModel):
    text: str = Field(max_length=8000, pattern=r"\S")
    author: Label | None = Field(None, description="By default, the key's name.")


@router.get("/{id}/board", response_model=Board, openapi_extra=requires_scope("read", "run"))
async def get_board(request: AuthedRequest, id: str) -> Response:
    return reply(await request.services.tasks.read_board(request.caller.tenant, id))


@router.get(
    "/{id}/evidence", response_model=Page[Evidence], openapi_extra=requires_scope("read", "run")
)
async def list_evidence(
    request: AuthedRequest, id: str, cursor: Position = 0, limit: Limit = 100
) -> Response:
    """List the task's evidence, oldest first. A card's evidence is added when an attempt ends."""
    ledger = await request.services.tasks.list_evidence(request.caller.tenant, id)
    return reply(build_page(enumerate(ledger[cursor:], cursor + 1), limit))


@router.post(
    "/{id}/guidance", status_code=202, response_model=Execution, openapi_extra=requires_scope("run")
)
async def give_guidance(
    request: AuthedRequest, id: str, guidance: NewGuidance, idempotency_key: IdempotencyKey = None
) -> Response:
    """Give guidance, which a task or an agent gets at its next turn. 409 once it has ended."""
    tasks = request.services.tasks
    caller = request.caller
    author = guidance.author or caller.name
    return reply(await tasks.guide(caller, id, guidance.text, author, idempotency_key), 202)
