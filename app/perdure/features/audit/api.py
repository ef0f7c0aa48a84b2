"""/v1/audit"""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime

from perdure.core.paging import build_page
from perdure.core.spaces import trim
from perdure.features.audit.service import AuditEntry, AuditFilter
from perdure.http.routing import (
    AuthedRequest,
    AuthedRoute,
    Limit,
    Page,
    reply,
    requires_scope,
)

router = APIRouter(prefix="/v1", tags=["audit"], route_class=AuthedRoute)


@router.get("/audit", response_model=Page[AuditEntry], openapi_extra=requires_scope("admin"))
async def list_audit_entries(
    request: AuthedRequest,
    action: Annotated[str | None, Query(description="Whole, or its first part: `key`.")] = None,
    subject: str | None = None,
    actor_id: str | None = None,
    actor: Annotated[str | None, Query(description="Part of a name.")] = None,
    q: Annotated[
        str, Query(max_length=200, description="Part of the subject, details or inbox item.")
    ] = "",
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    tenant: str | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^au_[0-9a-f]+$")] = None,
    limit: Limit = 100,
) -> Response:
    """List the audit log, newest first."""
    wanted = AuditFilter(action, subject, actor_id, since, until, actor, trim(q))
    reader = replace(request.caller, tenant=request.caller.resolve_tenant(tenant))
    found = await request.services.audit.search(reader, wanted, cursor, limit + 1)
    return reply(build_page([(entry.id, entry) for entry in found], limit))
