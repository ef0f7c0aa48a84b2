"""/v1/executions/{id}/fork, /retry, /forks and /origin, and /v1/executions/retry"""

from functools import partial

from fastapi import APIRouter, Response

from perdure.core.paging import build_page
from perdure.features.executions.api import START_ROUTE, WaitSeconds, answer_start
from perdure.features.forks.bulk import BulkRetry, BulkRetryRequest
from perdure.features.forks.service import Fork, ForkRequest, RetryRequest
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    ExecutionCursor,
    IdempotencyKey,
    Limit,
    OptionalBody,
    Page,
    reply,
    requires_scope,
)
from perdure.http.views import View

router = APIRouter(prefix="/v1/executions", tags=["forks"], route_class=AuthedRoute)


@router.post("/retry", response_model=BulkRetry, openapi_extra=requires_scope("run"))
async def retry_executions(request: AuthedRequest, body: BulkRetryRequest) -> Response:
    """Retry every failed execution that matches and has not been retried, oldest first."""
    return reply(await request.services.bulk_retries.retry(request.caller, body))


@router.post("/{id}/fork", **START_ROUTE)
async def fork_execution(
    request: AuthedRequest,
    id: str,
    body: ForkRequest,
    wait: WaitSeconds = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Start a new execution that keeps the steps committed before that one started."""
    start = partial(request.services.forks.start, request.caller, id, body, idempotency_key)
    return await answer_start(request, start, wait, type)


@router.post("/{id}/retry", **START_ROUTE)
async def retry_execution(
    request: AuthedRequest,
    id: str,
    body: OptionalBody[RetryRequest] = None,
    wait: WaitSeconds = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Start a fork of a failed execution, which keeps all that was finished."""
    retry = body or RetryRequest()
    start = partial(request.services.forks.start, request.caller, id, retry, idempotency_key)
    return await answer_start(request, start, wait, type)


@router.get("/{id}/forks", response_model=Page[Fork], openapi_extra=requires_scope("read"))
async def list_forks(
    request: AuthedRequest,
    id: str,
    cursor: ExecutionCursor = None,
    limit: Limit = 100,
) -> Response:
    """List an execution's forks and retries, oldest first."""
    found = await request.services.forks.search(request.caller.tenant, id, cursor or "", limit + 1)
    return reply(build_page([(fork.execution_id, fork) for fork in found], limit))


@router.get("/{id}/origin", response_model=Fork, openapi_extra=requires_scope("read", "run"))
async def get_origin(request: AuthedRequest, id: str) -> Response:
    """Return what an execution was forked from. 404 unless it is a fork."""
    return reply(await request.services.forks.get_origin(request.caller.tenant, id))
