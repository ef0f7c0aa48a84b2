"""/v1/executions/{id}/fork, /retry, /forks and /origin"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from perdure.api.executions import EVENT_STREAM, Wait
from perdure.api.routing import Call, GatedRoute, IdempotencyKey, Limit, Page, needs, page, reply
from perdure.api.streaming import Stream
from perdure.api.views import View
from perdure.runtime.core.records import Execution
from perdure.services.executions import is_settled
from perdure.services.forks import Fork, ForkRequest, RetryRequest

router = APIRouter(prefix="/v1/executions/{id}", tags=["forks"], route_class=GatedRoute)

_LIKE_CREATE: dict[str, Any] = {
    "status_code": 202,
    "response_model": Execution,
    "responses": {200: {"model": Execution, "description": "Ended or waiting", **EVENT_STREAM}},
    "openapi_extra": needs("run"),
}


@router.post("/fork", **_LIKE_CREATE)
async def fork_execution(
    call: Call,
    id: str,
    request: ForkRequest,
    wait: Wait = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A new execution that keeps the steps committed before that one started."""
    return await _start(call, id, request, wait, type, idempotency_key)


@router.post("/retry", **_LIKE_CREATE)
async def retry_execution(
    call: Call,
    id: str,
    request: RetryRequest | None = None,
    wait: Wait = 0,
    type: View = "all",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """A fork of a failed execution, which keeps all that was finished."""
    return await _start(call, id, request or RetryRequest(), wait, type, idempotency_key)


@router.get("/forks", response_model=Page[Fork], openapi_extra=needs("read"))
async def list_forks(
    call: Call,
    id: str,
    cursor: Annotated[str | None, Query(pattern=r"^ex_[0-9a-f]+$")] = None,
    limit: Limit = 100,
) -> Response:
    """Oldest first, with its retries."""
    found = await call.services.forks.search(call.caller.tenant, id, cursor or "", limit + 1)
    return reply(page(found, limit, lambda fork: fork.execution_id))


@router.get("/origin", response_model=Fork, openapi_extra=needs("read", "run"))
async def get_origin(call: Call, id: str) -> Response:
    """404 unless it is a fork."""
    return reply(await call.services.forks.origin(call.caller.tenant, id))


async def _start(
    call: Call, of: str, request: RetryRequest, wait: float, view: View, key: str | None
) -> Response:
    services, tenant = call.services, call.caller.tenant
    fork = await services.forks.start(call.caller, of, request, key)
    if "text/event-stream" in call.headers.get("accept", ""):
        with Stream(services, fork.id) as stream:
            return stream.respond(await services.executions.get(tenant, fork.id), 0, view)
    if wait:
        fork = await services.executions.settled(tenant, fork.id, wait, fork)
    response = reply(fork, 200 if wait and is_settled(fork) else 202)
    response.headers["location"] = f"/v1/executions/{fork.id}"
    return response
