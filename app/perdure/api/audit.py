"""/v1/audit"""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, Field

from perdure.api.routing import Call, GatedRoute, Limit, Page, needs, page, reply
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.records import Record
from perdure.store import audit

router = APIRouter(prefix="/v1", tags=["audit"], route_class=GatedRoute)


class AuditEntry(Record):
    id: str
    tenant: str
    at: datetime
    actor: str = Field(description="The name of the key or the operator.")
    actor_id: str
    action: str = Field(description="Such as `key.created`.")
    subject: str = Field(description="The id or the name of what was changed.")
    details: dict[str, Json]


@router.get("/audit", response_model=Page[AuditEntry], openapi_extra=needs("admin"))
async def list_audit_entries(
    call: Call,
    action: Annotated[str | None, Query(description="Whole, or its first part: `key`.")] = None,
    subject: str | None = None,
    actor_id: str | None = None,
    since: AwareDatetime | None = None,
    tenant: str | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^au_[0-9a-f]+$")] = None,
    limit: Limit = 100,
) -> Response:
    """Newest first."""
    rows = await audit.search(
        call.services.database,
        call.caller.tenant_for(tenant),
        limit + 1,
        action=action,
        subject=subject,
        actor_id=actor_id,
        since=since,
        before=cursor,
    )
    found = [AuditEntry(**dict(row) | {"details": codec.loads(row["details"])}) for row in rows]
    return reply(page(found, limit, lambda entry: entry.id))
