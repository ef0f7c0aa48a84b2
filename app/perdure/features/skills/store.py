"""Skills' revisions, their files, and who trusts them. A revision's content never changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict, cast

from sqlalchemy import Select, select
from sqlalchemy.dialects.postgresql import distinct_on

from perdure.db.database import Database
from perdure.features.audit import store as audit_store
from perdure.features.audit.store import Actor
from perdure.features.skills.tables import skill_files, skill_trust, skills

RELOAD_CHANNEL = "perdure_skills"

_column = skills.c
_ADD_FILE = """
    INSERT INTO skill_files (tenant, digest, content) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
"""
_PUT = """
    INSERT INTO skills (tenant, name, revision, body, installed_at)
    VALUES ($1, $2, $3, $4, clock_timestamp()) ON CONFLICT (tenant, name, revision)
    DO UPDATE SET body = excluded.body, installed_at = excluded.installed_at, retired_at = NULL
"""
_RETIRE = """
    UPDATE skills SET retired_at = now()
    WHERE tenant = $1 AND name = ANY($2::text[]) AND retired_at IS NULL RETURNING name
"""
_TRUST = """
    INSERT INTO skill_trust (tenant, revision, trusted_by) VALUES ($1, $2, $3)
    ON CONFLICT DO NOTHING RETURNING true
"""
_DISTRUST = """
    DELETE FROM skill_trust WHERE tenant = $1 AND revision = ANY($2::text[]) RETURNING revision
"""


class SkillRow(TypedDict):
    """A row of `skills`."""

    tenant: str
    name: str
    revision: str
    body: str
    installed_at: datetime
    retired_at: datetime | None


@dataclass(frozen=True)
class SkillStore:
    """A tenant's skills, or those of a configured source, whose `owner` begins with `@`."""

    database: Database
    owner: str
    actor: Actor | None = None
    """Whom the audit log names for its changes. What the configuration loads has none."""

    async def put(self, name: str, revision: str, body: str) -> None:
        """Store a revision as the latest of its name.

        The same files may have a newer commit by now.
        """
        async with self.database.transaction() as connection:
            await connection.execute(_PUT, self.owner, name, revision, body)
            if self.actor:
                await audit_store.record(
                    connection, self.owner, self.actor, "skill.stored", name, revision=revision
                )

    async def find(self, name: str, revision: str | None = None) -> SkillRow | None:
        """Return that revision or the latest, retired or not."""
        statement = self._mine.where(_column.name == name)
        if revision is not None:
            statement = statement.where(_column.revision == revision)
        rows = await self.database.query(statement.order_by(_column.installed_at.desc()).limit(1))
        return cast(SkillRow, rows[0]) if rows else None

    async def list_revisions(self, name: str) -> list[str]:
        statement = self._mine.with_only_columns(_column.revision).where(_column.name == name)
        return [row["revision"] for row in await self.database.query(statement)]

    async def list_latest(self, after: str, limit: int) -> Sequence[SkillRow]:
        rows = await self.database.query(
            self._mine.where(_column.name > after, _column.retired_at.is_(None))
            .ext(distinct_on(_column.name))
            .order_by(_column.name, _column.installed_at.desc())
            .limit(limit)
        )
        return cast(Sequence[SkillRow], rows)

    async def retire(self, names: Collection[str]) -> None:
        async with self.database.transaction() as connection:
            rows = await connection.fetch(_RETIRE, self.owner, list(names))
            if self.actor:
                for name in {row["name"] for row in rows}:
                    await audit_store.record(
                        connection, self.owner, self.actor, "skill.retired", name
                    )

    async def add_files(self, contents: Mapping[str, bytes]) -> None:
        """Store files by digest, all or none.

        They go in order, so that two writers cannot deadlock.
        """
        rows = [
            (self.owner, digest, contents[digest]) for digest in await self.find_missing(contents)
        ]
        async with self.database.connection() as connection:
            await connection.executemany(_ADD_FILE, rows)

    async def find_missing(self, digests: Collection[str]) -> list[str]:
        rows = await self.database.query(self._select_files(digests, "digest"))
        return sorted(set(digests) - {row["digest"] for row in rows})

    async def read_files(self, digests: Collection[str]) -> dict[str, bytes]:
        rows = await self.database.query(self._select_files(digests, "digest", "content"))
        return {row["digest"]: row["content"] for row in rows}

    def _select_files(self, digests: Collection[str], *columns: str) -> Select[*tuple[object, ...]]:
        return select(*(skill_files.c[name] for name in columns)).where(
            skill_files.c.tenant == self.owner, skill_files.c.digest.in_(list(digests))
        )

    @property
    def _mine(self) -> Select[*tuple[object, ...]]:
        return select(skills).where(_column.tenant == self.owner)


async def trust(database: Database, tenant: str, name: str, revision: str, by: Actor) -> None:
    async with database.transaction() as connection:
        if await connection.fetchval(_TRUST, tenant, revision, by.name):
            await audit_store.record(
                connection, tenant, by, "skill.trusted", name, revision=revision
            )


async def distrust(
    database: Database, tenant: str, name: str, revisions: Collection[str], by: Actor
) -> None:
    async with database.transaction() as connection:
        for [revision] in await connection.fetch(_DISTRUST, tenant, list(revisions)):
            await audit_store.record(
                connection, tenant, by, "skill.distrusted", name, revision=revision
            )


async def find_trusters(
    database: Database, tenant: str, revisions: Collection[str]
) -> dict[str, str]:
    """Return, by revision, the name of the key that trusted it."""
    column = skill_trust.c
    rows = await database.query(
        select(skill_trust).where(column.tenant == tenant, column.revision.in_(list(revisions)))
    )
    return {row["revision"]: row["trusted_by"] for row in rows}


async def announce_reload(database: Database, tenant: str, actor: Actor, location: str) -> None:
    """Record that a configured source was read again, and tell every process."""
    async with database.transaction() as connection:
        await audit_store.record(connection, tenant, actor, "skill.reloaded", location)
        await connection.execute("SELECT pg_notify($1, '')", RELOAD_CHANNEL)
