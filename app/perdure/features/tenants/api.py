"""/v1/tenants"""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from perdure.core.models import NAME_PATTERN
from perdure.features.tenants.service import Tenant, TenantLimits
from perdure.http.routing import AuthedRequest, AuthedRoute, reply, requires_scope

router = APIRouter(prefix="/v1/tenants", tags=["tenants"], route_class=AuthedRoute)

NameOrAll = Annotated[
    str,
    Path(
        pattern=rf"^\*$|{NAME_PATTERN}", description="`*`: every tenant with no limits of its own."
    ),
]


@router.get("/{name}", response_model=Tenant, openapi_extra=requires_scope("admin"))
async def get_tenant(request: AuthedRequest, name: NameOrAll) -> Response:
    """Return a tenant's limits, and how near it is to them."""
    return reply(await request.services.tenants.describe(request.caller, name))


@router.put("/{name}/limits", response_model=Tenant, openapi_extra=requires_scope("admin"))
async def set_limits(request: AuthedRequest, name: NameOrAll, limits: TenantLimits) -> Response:
    """Replace all of a tenant's limits. For an admin of the tenant `default`."""
    return reply(await request.services.tenants.set_limits(request.caller, name, limits))


@router.delete("/{name}/limits", response_model=Tenant, openapi_extra=requires_scope("admin"))
async def drop_limits(request: AuthedRequest, name: NameOrAll) -> Response:
    """Give a tenant the limits of `*` again. For an admin of the tenant `default`."""
    return reply(await request.services.tenants.set_limits(request.caller, name, None))
