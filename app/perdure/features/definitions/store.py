"""Stored definitions. A revision never changes once it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict, cast

from sqlalchemy import ColumnElement, select
from sqlalchemy.dialects.postgresql import distinct_on

from perdure.db.database import Database
from perdure.features.audit import store as audit_store
from perdure.features.audit.store import Actor
from perdure.features.definitions.tables import definitions

_column = definitions.c
_INSERT = """INSERT INTO definitions (tenant, kind, name, revision, body)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING *"""
_RETIRE = """UPDATE definitions SET retired_at = now()
             WHERE tenant = $1 AND kind = $2 AND name = $3 AND retired_at IS NULL RETURNING 1"""


class DefinitionRow(TypedDict):
    """A row of `definitions`."""

    tenant: str
    kind: str
    name: str
    revision: int
    body: str
    created_at: datetime
    retired_at: datetime | None


@dataclass(frozen=True)
class DefinitionStore:
    """One tenant's definitions of one kind."""

    database: Database
    tenant: str
    kind: str

    async def put(self, name: str, body: str, by: Actor) -> DefinitionRow:
        """Store a new revision. The same body again keeps its revision."""
        tenant = self.tenant
        kind = self.kind
        while True:
            latest = await self.find(name)
            if latest and latest["body"] == body and not latest["retired_at"]:
                return latest
            revision = latest["revision"] + 1 if latest else 1
            async with self.database.transaction() as connection:
                row = await connection.fetchrow(_INSERT, tenant, kind, name, revision, body)
                if row:  # or else another writer took this number
                    action = f"{kind}.stored"
                    await audit_store.record(
                        connection, tenant, by, action, name, revision=revision
                    )
                    return cast(DefinitionRow, dict(row))

    async def find(self, name: str, revision: int | None = None) -> DefinitionRow | None:
        """Return that revision or the latest, retired or not."""
        statement = select(definitions).where(self._mine, _column.name == name)
        if revision is not None:
            statement = statement.where(_column.revision == revision)
        rows = await self.database.query(statement.order_by(_column.revision.desc()).limit(1))
        return cast(DefinitionRow, rows[0]) if rows else None

    async def list_latest(self, after: str, limit: int) -> Sequence[DefinitionRow]:
        rows = await self.database.query(
            select(definitions)
            .where(self._mine, _column.name > after, _column.retired_at.is_(None))
            .ext(distinct_on(_column.name))
            .order_by(_column.name, _column.revision.desc())
            .limit(limit)
        )
        return cast(Sequence[DefinitionRow], rows)

    async def retire(self, name: str, by: Actor) -> None:
        async with self.database.transaction() as connection:
            if await connection.fetch(_RETIRE, self.tenant, self.kind, name):
                await audit_store.record(connection, self.tenant, by, f"{self.kind}.retired", name)

    @property
    def _mine(self) -> ColumnElement[bool]:
        return (_column.tenant == self.tenant) & (_column.kind == self.kind)
