"""/v1/executions/{id}/board, /evidence and /guidance"""

from fastapi import APIRouter, Response
from pydantic import Field

from perdure.core.models import StrictModel
from perdure.core.records import Execution
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    IdempotencyKey,
    Limit,
    Page,
    Position,
    counted_page,
    needs,
    reply,
)
from perdure.runtime.tasks.board import Board
from perdure.runtime.tasks.ledger import Evidence
from perdure.runtime.workspace.names import Label

router = APIRouter(prefix="/v1/executions", tags=["tasks"], route_class=AuthedRoute)


class NewGuidance(StrictModel):
    text: str = Field(max_length=8000, pattern=r"\S")
    author: Label | None = Field(None, description="By default, the key's name.")


@router.get("/{id}/board", response_model=Board, openapi_extra=needs("read", "run"))
async def get_board(call: AuthedRequest, id: str) -> Response:
    return reply(await call.services.tasks.board(call.caller.tenant, id))


@router.get("/{id}/evidence", response_model=Page[Evidence], openapi_extra=needs("read", "run"))
async def list_evidence(
    call: AuthedRequest, id: str, cursor: Position = 0, limit: Limit = 100
) -> Response:
    """The ledger, oldest first. A card's evidence enters it when an attempt ends."""
    ledger = await call.services.tasks.evidence(call.caller.tenant, id)
    return reply(counted_page(ledger, cursor, limit))


@router.post(
    "/{id}/guidance", status_code=202, response_model=Execution, openapi_extra=needs("run")
)
async def give_guidance(
    call: AuthedRequest, id: str, guidance: NewGuidance, idempotency_key: IdempotencyKey = None
) -> Response:
    """It is applied at the task's next step. 409 once the task has ended."""
    tasks = call.services.tasks
    caller = call.caller
    author = guidance.author or caller.name
    return reply(await tasks.guide(caller, id, guidance.text, author, idempotency_key), 202)
