"""/v1/audit"""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from perdure.features.audit.service import AuditEntry, AuditFilter
from perdure.http.routing import AuthedRequest, AuthedRoute, Limit, Page, needs, page, reply

router = APIRouter(prefix="/v1", tags=["audit"], route_class=AuthedRoute)


@router.get("/audit", response_model=Page[AuditEntry], openapi_extra=needs("admin"))
async def list_audit_entries(
    call: AuthedRequest,
    action: Annotated[str | None, Query(description="Whole, or its first part: `key`.")] = None,
    subject: str | None = None,
    actor_id: str | None = None,
    since: AwareDatetime | None = None,
    tenant: str | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^au_[0-9a-f]+$")] = None,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    wanted = AuditFilter(action, subject, actor_id, since)
    tenant = call.caller.tenant_for(tenant)
    found = await call.services.audit.search(tenant, wanted, cursor, limit + 1)
    return reply(page(found, limit, lambda entry: entry.id))
