"""/v1/executions/{id}/requests"""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from perdure.features.requests.service import LoggedRequest
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    Position,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1/executions/{id}", tags=["history"], route_class=AuthedRoute)


@router.get("/requests", response_model=Page[LoggedRequest], openapi_extra=requires_scope("read"))
async def list_model_requests(
    request: AuthedRequest,
    id: str,
    step: Annotated[str | None, Query(max_length=2000, description="As events name it.")] = None,
    cursor: Position = 0,
    limit: Limit = 100,
) -> Response:
    """List what each attempt sent to a model, oldest first. The cursor is a request's number."""
    requests = request.services.requests
    return reply(await requests.read_page(request.caller.tenant, id, step, cursor, limit))
