"""Skills' revisions, their files, and who trusts them. A revision's content never changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import RowMapping, Select, delete, func, select, update
from sqlalchemy.dialects.postgresql import distinct_on, insert

from perdure.store.database import Database
from perdure.store.tables.definitions import skill_files, skill_trust, skills

_column = skills.c
_ADD_FILE = """
    INSERT INTO skill_files (tenant, digest, content) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
"""


@dataclass(frozen=True)
class SkillShelf:
    """A tenant's skills, or those of a configured source, whose `owner` begins with `@`."""

    database: Database
    owner: str

    async def put(self, name: str, revision: str, body: str) -> None:
        """It becomes the latest of its name. The same files may have a newer commit by now."""
        row = {"tenant": self.owner, "name": name, "revision": revision}
        anew = {"body": body, "installed_at": func.clock_timestamp(), "retired_at": None}
        await self.database.query(
            insert(skills)
            .values(row | anew)
            .on_conflict_do_update(index_elements=list(row), set_=anew)
        )

    async def find(self, name: str, revision: str | None = None) -> RowMapping | None:
        """That revision or the latest, retired or not."""
        statement = self._mine.where(_column.name == name)
        if revision is not None:
            statement = statement.where(_column.revision == revision)
        rows = await self.database.query(statement.order_by(_column.installed_at.desc()).limit(1))
        return rows[0] if rows else None

    async def revisions(self, name: str) -> list[str]:
        statement = self._mine.with_only_columns(_column.revision).where(_column.name == name)
        return [row["revision"] for row in await self.database.query(statement)]

    async def latest(self, after: str, limit: int) -> Sequence[RowMapping]:
        return await self.database.query(
            self._mine.where(_column.name > after, _column.retired_at.is_(None))
            .ext(distinct_on(_column.name))
            .order_by(_column.name, _column.installed_at.desc())
            .limit(limit)
        )

    async def retire(self, names: Collection[str]) -> None:
        await self.database.query(
            update(skills)
            .where(_column.tenant == self.owner, _column.name.in_(names))
            .values(retired_at=func.coalesce(_column.retired_at, func.now()))
        )

    async def add_files(self, contents: Mapping[str, bytes]) -> None:
        """By digest. All or none; in order, so that two writers cannot deadlock."""
        rows = [(self.owner, digest, contents[digest]) for digest in await self.lacks(contents)]
        async with self.database.connection() as connection:
            await connection.executemany(_ADD_FILE, rows)

    async def lacks(self, digests: Collection[str]) -> list[str]:
        rows = await self.database.query(self._files(digests, "digest"))
        return sorted(set(digests) - {row["digest"] for row in rows})

    async def files(self, digests: Collection[str]) -> dict[str, bytes]:
        rows = await self.database.query(self._files(digests, "digest", "content"))
        return {row["digest"]: row["content"] for row in rows}

    def _files(self, digests: Collection[str], *columns: str) -> Select[*tuple[object, ...]]:
        return select(*(skill_files.c[name] for name in columns)).where(
            skill_files.c.tenant == self.owner, skill_files.c.digest.in_(list(digests))
        )

    @property
    def _mine(self) -> Select[*tuple[object, ...]]:
        return select(skills).where(_column.tenant == self.owner)


async def trust(database: Database, tenant: str, revision: str, by: str) -> None:
    await database.query(
        insert(skill_trust)
        .values(tenant=tenant, revision=revision, trusted_by=by)
        .on_conflict_do_nothing()
    )


async def distrust(database: Database, tenant: str, revisions: Collection[str]) -> None:
    column = skill_trust.c
    await database.query(
        delete(skill_trust).where(column.tenant == tenant, column.revision.in_(list(revisions)))
    )


async def trusters(database: Database, tenant: str, revisions: Collection[str]) -> dict[str, str]:
    """By revision, the name of the key that trusted it."""
    column = skill_trust.c
    rows = await database.query(
        select(skill_trust).where(column.tenant == tenant, column.revision.in_(list(revisions)))
    )
    return {row["revision"]: row["trusted_by"] for row in rows}
