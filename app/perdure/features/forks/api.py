"""/v1/executions/{id}/fork, /retry, /forks and /origin"""

from functools import partial

from fastapi import APIRouter, Response

from perdure.features.executions.api import STARTS, WaitSeconds, answer_start
from perdure.features.forks.service import Fork, ForkRequest, RetryRequest
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    ExecutionCursor,
    IdempotencyKey,
    Limit,
    Page,
    needs,
    page,
    reply,
)
from perdure.http.views import View

router = APIRouter(prefix="/v1/executions/{id}", tags=["forks"], route_class=AuthedRoute)


@router.post("/fork", **STARTS)
async def fork_execution(
    call: AuthedRequest,
    id: str,
    request: ForkRequest,
    wait: WaitSeconds = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A new execution that keeps the steps committed before that one started."""
    start = partial(call.services.forks.start, call.caller, id, request, idempotency_key)
    return await answer_start(call, start, wait, type)


@router.post("/retry", **STARTS)
async def retry_execution(
    call: AuthedRequest,
    id: str,
    request: RetryRequest | None = None,
    wait: WaitSeconds = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A fork of a failed execution, which keeps all that was finished."""
    asked = request or RetryRequest()
    start = partial(call.services.forks.start, call.caller, id, asked, idempotency_key)
    return await answer_start(call, start, wait, type)


@router.get("/forks", response_model=Page[Fork], openapi_extra=needs("read"))
async def list_forks(
    call: AuthedRequest,
    id: str,
    cursor: ExecutionCursor = None,
    limit: Limit = 100,
) -> Response:
    """Oldest first, with its retries."""
    found = await call.services.forks.search(call.caller.tenant, id, cursor or "", limit + 1)
    return reply(page(found, limit, lambda fork: fork.execution_id))


@router.get("/origin", response_model=Fork, openapi_extra=needs("read", "run"))
async def get_origin(call: AuthedRequest, id: str) -> Response:
    """404 unless it is a fork."""
    return reply(await call.services.forks.origin(call.caller.tenant, id))
