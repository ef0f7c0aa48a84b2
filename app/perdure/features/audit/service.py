"""Reading the audit log."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Record
from perdure.db.database import Database
from perdure.features.audit import store
from perdure.features.audit.store import AuditFilter as AuditFilter


class AuditEntry(Record):
    id: str
    tenant: str
    at: datetime
    actor: str = Field(description="The name of the key or the operator.")
    actor_id: str
    action: str = Field(description="Such as `key.created`.")
    subject: str = Field(description="The id or the name of what was changed.")
    details: dict[str, Json]


@dataclass(frozen=True)
class AuditService:
    """The read side of the audit log."""

    database: Database

    async def search(
        self, tenant: str, wanted: AuditFilter, before: str | None, limit: int
    ) -> list[AuditEntry]:
        """List a tenant's entries, newest first."""
        rows = await store.search(self.database, tenant, wanted, before, limit)
        return [AuditEntry(**dict(row) | {"details": codec.loads(row["details"])}) for row in rows]
