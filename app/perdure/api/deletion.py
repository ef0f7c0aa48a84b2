"""DELETE of an execution and of a tenant. A session's is in `sessions.py`."""

from fastapi import APIRouter, Response

from perdure.api.routing import Call, GatedRoute, Name, needs, reply
from perdure.runtime.core.records import Execution
from perdure.services.deletion import DeletedTenant
from perdure.services.keys import REMEMBER_SECONDS

router = APIRouter(prefix="/v1", tags=["deletion"], route_class=GatedRoute)


@router.delete("/executions/{id}", response_model=Execution, openapi_extra=needs("admin"))
async def delete_execution(call: Call, id: str) -> Response:
    """For good. 409 until it has ended, its decisions are answered, and its pins are deleted."""
    return reply(await call.services.deletion.execution(call.caller, id))


@router.delete("/tenants/{name}", response_model=DeletedTenant, openapi_extra=needs("admin"))
async def delete_tenant(call: Call, name: Name) -> Response:
    """All that it has, for good. For an admin of `default`. Repeat it if it is cut off."""
    return reply(await call.services.deletion.tenant(call.caller, name, REMEMBER_SECONDS))
