"""/v1/tenants"""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from perdure.core.models import NAME_PATTERN
from perdure.features.tenants.service import Tenant, TenantLimits
from perdure.http.routing import AuthedRequest, AuthedRoute, needs, reply

router = APIRouter(prefix="/v1/tenants", tags=["tenants"], route_class=AuthedRoute)

NameOrAll = Annotated[
    str,
    Path(
        pattern=rf"^\*$|{NAME_PATTERN}", description="`*`: every tenant with no limits of its own."
    ),
]


@router.get("/{name}", response_model=Tenant, openapi_extra=needs("admin"))
async def get_tenant(call: AuthedRequest, name: NameOrAll) -> Response:
    """Its limits, and how near it is to them."""
    return reply(await call.services.tenants.describe(call.caller, name))


@router.put("/{name}/limits", response_model=Tenant, openapi_extra=needs("admin"))
async def set_limits(call: AuthedRequest, name: NameOrAll, limits: TenantLimits) -> Response:
    """Replaces them all. For an admin of the tenant `default`."""
    return reply(await call.services.tenants.set_limits(call.caller, name, limits))


@router.delete("/{name}/limits", response_model=Tenant, openapi_extra=needs("admin"))
async def drop_limits(call: AuthedRequest, name: NameOrAll) -> Response:
    """It has those of `*` again. For an admin of the tenant `default`."""
    return reply(await call.services.tenants.set_limits(call.caller, name, None))
