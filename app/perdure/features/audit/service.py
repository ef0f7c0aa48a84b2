"""Reading the audit log."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Record
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.audit import store
from perdure.features.audit.store import AuditFilter as AuditFilter
from perdure.features.inbox.store import InboxFilter, build_conditions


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
        self, reader: Caller, wanted: AuditFilter, before: str | None, limit: int
    ) -> list[AuditEntry]:
        """List a tenant's entries, newest first."""
        items = []
        if wanted.text:  # an entry holds no arguments, so a decision is found through its item
            items = await build_conditions(self.database, reader, InboxFilter(text=wanted.text))
        rows = await store.search(self.database, reader.tenant, wanted, items, before, limit)
        return [AuditEntry(**dict(row) | {"details": codec.loads(row["details"])}) for row in rows]
