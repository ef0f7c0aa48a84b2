"""DELETE of an execution and of a tenant. A session's is in `sessions.py`."""

from fastapi import APIRouter, Response

from perdure.core.records import Execution
from perdure.features.access.service import REMEMBER_SECONDS
from perdure.features.deletion.service import DeletedTenant
from perdure.http.routing import AuthedRequest, AuthedRoute, NameInPath, needs, reply

router = APIRouter(prefix="/v1", tags=["deletion"], route_class=AuthedRoute)


@router.delete("/executions/{id}", response_model=Execution, openapi_extra=needs("admin"))
async def delete_execution(call: AuthedRequest, id: str) -> Response:
    """For good. 409 until it has ended, its decisions are answered, and its pins are deleted."""
    return reply(await call.services.deletion.execution(call.caller, id))


@router.delete("/tenants/{name}", response_model=DeletedTenant, openapi_extra=needs("admin"))
async def delete_tenant(call: AuthedRequest, name: NameInPath) -> Response:
    """All that it has, for good. For an admin of `default`. Repeat it if it is cut off."""
    return reply(await call.services.deletion.tenant(call.caller, name, REMEMBER_SECONDS))
