"""Stored definitions. A revision never changes once it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict, cast

from sqlalchemy import ColumnElement, Table, and_, select
from sqlalchemy.dialects.postgresql import distinct_on

from perdure.db.database import Database
from perdure.features.audit import store as audit_store
from perdure.features.audit.store import Actor
from perdure.features.definitions.tables import configured_versions, definitions, labels

_column = definitions.c
_NAMED = "tenant = $1 AND kind = $2 AND name = $3"
_FIND_LATEST = f"SELECT * FROM definitions WHERE {_NAMED} ORDER BY revision DESC LIMIT 1"
_FIND_REVISION = f"SELECT * FROM definitions WHERE {_NAMED} AND revision = $4"
_FIND_LABELLED = f"""SELECT * FROM definitions WHERE {_NAMED} AND revision = (
                         SELECT revision FROM definition_labels WHERE {_NAMED} AND label = $4)"""
_INSERT = """INSERT INTO definitions (tenant, kind, name, revision, body)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING *"""
_RETIRE = """UPDATE definitions SET retired_at = now()
             WHERE tenant = $1 AND kind = $2 AND name = $3 AND retired_at IS NULL RETURNING 1"""
_REMOVE_LABEL = """DELETE FROM definition_labels WHERE tenant = $1 AND kind = $2 AND name = $3
                   AND label = $4 RETURNING revision"""
_PUT_LABEL = """INSERT INTO definition_labels (tenant, kind, name, label, revision)
                VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (tenant, kind, name, label) DO UPDATE SET revision = $5"""
_PUT_VERSION = """INSERT INTO configured_versions (tenant, kind, name, version, body)
                  VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"""


class DefinitionRow(TypedDict):
    """A row of `definitions`."""

    tenant: str
    kind: str
    name: str
    revision: int
    body: str
    created_at: datetime
    retired_at: datetime | None


class VersionRow(TypedDict):
    """A row of `configured_versions`."""

    tenant: str
    kind: str
    name: str
    version: str
    body: str
    created_at: datetime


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

    async def restore(self, name: str, revision: int, body: str) -> None:
        """Store a revision under the number that it has elsewhere."""
        async with self.database.connection() as connection:
            await connection.execute(_INSERT, self.tenant, self.kind, name, revision, body)

    async def find(self, name: str, revision: int | str | None = None) -> DefinitionRow | None:
        """Return that revision, the one with that label, or the latest, retired or not."""
        arguments: list[str | int] = [self.tenant, self.kind, name]
        sql = _FIND_LATEST
        if revision is not None:
            arguments.append(revision)
            sql = _FIND_LABELLED if isinstance(revision, str) else _FIND_REVISION
        async with self.database.connection() as connection:
            row = await connection.fetchrow(sql, *arguments)
        return cast(DefinitionRow, dict(row)) if row else None

    async def list_revisions(self, name: str, before: int, limit: int) -> Sequence[DefinitionRow]:
        """List a definition's revisions, newest first."""
        rows = await self.database.query(
            select(definitions)
            .where(self._owns(definitions, name), _column.revision < before)
            .order_by(_column.revision.desc())
            .limit(limit)
        )
        return cast(Sequence[DefinitionRow], rows)

    async def read_labels(self, names: Sequence[str]) -> dict[str, dict[str, int]]:
        """Return the revision of each label, by the definitions' names."""
        rows = await self.database.query(
            select(labels)
            .where(labels.c.tenant == self.tenant, labels.c.kind == self.kind)
            .where(labels.c.name.in_(names))
            .order_by(labels.c.label)
        )
        found: dict[str, dict[str, int]] = {}
        for row in rows:
            found.setdefault(row["name"], {})[row["label"]] = row["revision"]
        return found

    async def move_label(self, name: str, label: str, revision: int | None, by: Actor) -> None:
        """Point a label at a revision, or with None remove it."""
        key = self.tenant, self.kind, name, label
        async with self.database.transaction() as connection:
            before = await connection.fetchval(_REMOVE_LABEL, *key)
            if revision is not None:
                await connection.execute(_PUT_LABEL, *key, revision)
            if revision != before:
                action = f"{self.kind}.{'labelled' if revision else 'unlabelled'}"
                details = {"label": label, "revision": revision, "previous_revision": before}
                await audit_store.record(connection, self.tenant, by, action, name, **details)

    async def put_version(self, name: str, version: str, body: str) -> None:
        async with self.database.connection() as connection:
            await connection.execute(_PUT_VERSION, self.tenant, self.kind, name, version, body)

    async def list_versions(self, name: str) -> Sequence[VersionRow]:
        """List what the configuration said under that name, the latest to be first used first."""
        statement = select(configured_versions).where(self._owns(configured_versions, name))
        newest_first = statement.order_by(configured_versions.c.created_at.desc())
        return cast(Sequence[VersionRow], await self.database.query(newest_first))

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

    def _owns(self, table: Table, name: str) -> ColumnElement[bool]:
        column = table.c
        return and_(column.tenant == self.tenant, column.kind == self.kind, column.name == name)

    @property
    def _mine(self) -> ColumnElement[bool]:
        return (_column.tenant == self.tenant) & (_column.kind == self.kind)
