"""/v1/workflows"""

from fastapi import APIRouter, Response

from perdure.core.paging import build_page
from perdure.features.workflows.service import WorkflowInfo
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, reply, requires_scope

router = APIRouter(prefix="/v1/workflows", tags=["workflows"], route_class=AuthedRoute)


@router.get("", response_model=Page[WorkflowInfo], openapi_extra=requires_scope("read", "define"))
async def list_workflows(request: AuthedRequest, cursor: str = "", limit: Limit = 100) -> Response:
    """List the workflows that this server's plugins register, by name."""
    found = request.services.workflows.search(request.caller.tenant, cursor, limit + 1)
    return reply(build_page([(workflow.name, workflow) for workflow in found], limit))
