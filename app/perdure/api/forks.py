"""/v1/executions/{id}/fork, /retry, /forks and /origin"""

from functools import partial

from fastapi import APIRouter, Response

from perdure.api.executions import STARTS, Wait, answer_start
from perdure.api.routing import (
    Call,
    ExecutionCursor,
    GatedRoute,
    IdempotencyKey,
    Limit,
    Page,
    needs,
    page,
    reply,
)
from perdure.api.views import View
from perdure.services.forks import Fork, ForkRequest, RetryRequest

router = APIRouter(prefix="/v1/executions/{id}", tags=["forks"], route_class=GatedRoute)


@router.post("/fork", **STARTS)
async def fork_execution(
    call: Call,
    id: str,
    request: ForkRequest,
    wait: Wait = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A new execution that keeps the steps committed before that one started."""
    start = partial(call.services.forks.start, call.caller, id, request, idempotency_key)
    return await answer_start(call, start, wait, type)


@router.post("/retry", **STARTS)
async def retry_execution(
    call: Call,
    id: str,
    request: RetryRequest | None = None,
    wait: Wait = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A fork of a failed execution, which keeps all that was finished."""
    asked = request or RetryRequest()
    start = partial(call.services.forks.start, call.caller, id, asked, idempotency_key)
    return await answer_start(call, start, wait, type)


@router.get("/forks", response_model=Page[Fork], openapi_extra=needs("read"))
async def list_forks(
    call: Call,
    id: str,
    cursor: ExecutionCursor = None,
    limit: Limit = 100,
) -> Response:
    """Oldest first, with its retries."""
    found = await call.services.forks.search(call.caller.tenant, id, cursor or "", limit + 1)
    return reply(page(found, limit, lambda fork: fork.execution_id))


@router.get("/origin", response_model=Fork, openapi_extra=needs("read", "run"))
async def get_origin(call: Call, id: str) -> Response:
    """404 unless it is a fork."""
    return reply(await call.services.forks.origin(call.caller.tenant, id))
