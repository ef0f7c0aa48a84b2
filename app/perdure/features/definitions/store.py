"""Stored definitions. A revision never changes once it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, select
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


@dataclass(frozen=True)
class DefinitionStore:
    """One tenant's definitions of one kind."""

    database: Database
    tenant: str
    kind: str

    async def put(self, name: str, body: str, by: Actor) -> Mapping[Any, Any]:
        """The same body again keeps its revision."""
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
                    return dict(row)

    async def find(self, name: str, revision: int | None = None) -> RowMapping | None:
        """That revision or the latest, retired or not."""
        statement = select(definitions).where(self._mine, _column.name == name)
        if revision is not None:
            statement = statement.where(_column.revision == revision)
        rows = await self.database.query(statement.order_by(_column.revision.desc()).limit(1))
        return rows[0] if rows else None

    async def latest(self, after: str, limit: int) -> Sequence[RowMapping]:
        return await self.database.query(
            select(definitions)
            .where(self._mine, _column.name > after, _column.retired_at.is_(None))
            .ext(distinct_on(_column.name))
            .order_by(_column.name, _column.revision.desc())
            .limit(limit)
        )

    async def retire(self, name: str, by: Actor) -> None:
        async with self.database.transaction() as connection:
            if await connection.fetch(_RETIRE, self.tenant, self.kind, name):
                await audit_store.record(connection, self.tenant, by, f"{self.kind}.retired", name)

    @property
    def _mine(self) -> ColumnElement[bool]:
        return (_column.tenant == self.tenant) & (_column.kind == self.kind)
