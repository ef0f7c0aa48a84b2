"""Stored definitions. A revision never changes once it is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, RowMapping, func, select, update
from sqlalchemy.dialects.postgresql import distinct_on, insert

from perdure.store.database import Database
from perdure.store.tables.definitions import definitions

_column = definitions.c


@dataclass(frozen=True)
class Shelf:
    """One tenant's definitions of one kind."""

    database: Database
    tenant: str
    kind: str

    async def put(self, name: str, body: str) -> RowMapping:
        """The same body again keeps its revision."""
        while True:
            latest = await self.find(name)
            if latest and latest["body"] == body and not latest["retired_at"]:
                return latest
            revision = latest["revision"] + 1 if latest else 1
            rows = await self.database.query(
                insert(definitions)
                .values(tenant=self.tenant, kind=self.kind, name=name, revision=revision, body=body)
                .on_conflict_do_nothing()
                .returning(definitions)
            )
            if rows:  # or else another writer took this number
                return rows[0]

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

    async def retire(self, name: str) -> None:
        await self.database.query(
            update(definitions)
            .where(self._mine, _column.name == name, _column.retired_at.is_(None))
            .values(retired_at=func.now())
        )

    @property
    def _mine(self) -> ColumnElement[bool]:
        return (_column.tenant == self.tenant) & (_column.kind == self.kind)
