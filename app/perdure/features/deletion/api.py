"""DELETE of an execution and of a tenant. A session's is in `sessions/api.py`."""

from fastapi import APIRouter, Response

from perdure.core.records import Execution
from perdure.features.access.service import REMEMBER_SECONDS
from perdure.features.deletion.service import DeletedTenant
from perdure.http.routing import AuthedRequest, AuthedRoute, NameInPath, reply, requires_scope

router = APIRouter(prefix="/v1", tags=["deletion"], route_class=AuthedRoute)


@router.delete("/executions/{id}", response_model=Execution, openapi_extra=requires_scope("admin"))
async def delete_execution(request: AuthedRequest, id: str) -> Response:
    """Delete an execution for good.

    It answers 409 until the execution has ended, its decisions are answered, and its pins are
    deleted.
    """
    return reply(await request.services.deletion.delete_execution(request.caller, id))


@router.delete(
    "/tenants/{name}", response_model=DeletedTenant, openapi_extra=requires_scope("admin")
)
async def delete_tenant(request: AuthedRequest, name: NameInPath) -> Response:
    """Delete all that a tenant has, for good.

    For an admin of `default`. Repeat it if it is cut off.
    """
    return reply(
        await request.services.deletion.delete_tenant(request.caller, name, REMEMBER_SECONDS)
    )
