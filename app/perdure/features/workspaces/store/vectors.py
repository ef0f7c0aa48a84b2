"""The vector store that needs nothing but Postgres: pgvector, with a table for each space.

A space's table is made when its first vector shows how many dimensions it has.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

import asyncpg

from perdure.core import codec
from perdure.db.database import Connection, Database
from perdure.runtime.workspace.ranking import Ranking
from perdure.runtime.workspace.vectors import Embedded, Nearest, RetrievalFault, VectorNamespace

OLDEST = (0, 8)
"""The first version whose index goes on searching when a filter rejects what it found."""
MAX_INDEXED_DIMENSIONS = 4000
RECHECK_SECONDS = 30
_LOCK = int.from_bytes(b"vectors")


class PgVectors:
    """The VectorStore on pgvector."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._problem: str | None = None
        self._trusted_until = 0.0

    async def find_problem(self) -> str | None:
        """Return why it cannot be used, if it cannot. It installs the extension if it may."""
        if time.monotonic() > self._trusted_until:
            self._problem = await self._install()
            self._trusted_until = time.monotonic() + RECHECK_SECONDS
        return self._problem

    async def put(self, namespace: VectorNamespace, vectors: Sequence[Embedded]) -> None:
        table = _name_table(namespace)
        async with self._database.transaction() as connection:
            await _make_table(connection, table, len(vectors[0].vector))
        try:
            async with self._database.connection() as connection:
                await connection.execute(
                    f"""INSERT INTO {table} (workspace, tenant, passage, embedding)
                        SELECT $1, $2, passage, vector::halfvec
                        FROM unnest($3::bigint[], $4::text[]) AS given (passage, vector)
                        ON CONFLICT DO NOTHING""",
                    namespace.workspace,
                    namespace.tenant,
                    [each.passage for each in vectors],
                    [codec.dumps(each.vector) for each in vectors],
                )
        except asyncpg.DataError as error:
            raise _build_misfit_fault(error) from None

    async def delete(self, namespace: VectorNamespace, passages: Sequence[int] | None) -> None:
        table = _name_table(namespace)
        some = "" if passages is None else "AND passage = ANY($2::bigint[])"
        sql = f"""DELETE FROM {table} WHERE ctid = ANY(ARRAY(
                      SELECT ctid FROM {table} WHERE workspace = $1 {some} LIMIT 10000))"""
        values = [namespace.workspace] if passages is None else [namespace.workspace, passages]
        with suppress(asyncpg.UndefinedTableError):
            async with self._database.connection() as connection:
                while await connection.execute(sql, *values) == "DELETE 10000":
                    pass

    async def nearest(self, namespace: VectorNamespace, query: Nearest) -> Ranking:
        try:
            async with self._database.transaction() as connection:
                rows = await _search(connection, namespace, query)
        except asyncpg.UndefinedTableError:
            return []
        except asyncpg.DataError as error:
            raise _build_misfit_fault(error) from None
        return sorted(((row[0], 1 - row[1]) for row in rows), key=lambda entry: -entry[1])

    async def _install(self) -> str | None:
        version_sql = "SELECT extversion FROM pg_extension WHERE extname = 'vector'"
        try:
            async with self._database.transaction() as connection:
                version = await connection.fetchval(version_sql)
                if not version:
                    await connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
                    await connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
                    version = await connection.fetchval(version_sql)
        except asyncpg.InsufficientPrivilegeError:
            return "pgvector is not enabled. As a superuser, run CREATE EXTENSION vector."
        except (asyncpg.FeatureNotSupportedError, asyncpg.UndefinedFileError):
            return "This Postgres does not have pgvector."
        if tuple(map(int, version.split(".")[:2])) < OLDEST:
            return f"pgvector {version} is too old: it takes 0.8 or newer."
        return None


async def _search(
    connection: Connection, namespace: VectorNamespace, query: Nearest
) -> list[asyncpg.Record]:
    table = _name_table(namespace)
    values = [namespace.workspace, codec.dumps(query.vector), query.labels, query.limit]

    async def rank(source: str, *more: object) -> list[asyncpg.Record]:
        sql = f"""SELECT passage, embedding <=> (SELECT $2::text::halfvec) FROM {source}
                  WHERE workspace = $1 AND ($3::bigint[] = '{{}}' OR (
                      SELECT terms @> $3 FROM passages WHERE workspace = $1 AND number = passage))
                  ORDER BY 2 LIMIT $4"""
        return await connection.fetch(sql, *values, *more)

    if query.among is not None:
        source = f"""unnest($5::bigint[]) AS one, LATERAL (
                     SELECT * FROM {table}
                     WHERE workspace = $1 AND passage = one OFFSET 0) AS found"""
        return await rank(source, query.among)
    await connection.execute(
        """SET LOCAL hnsw.iterative_scan = relaxed_order;
           SET LOCAL hnsw.ef_search = 100; SET LOCAL enable_sort = off"""
    )
    rows = await rank(table)
    if len(rows) == query.limit:
        return rows
    # All workspaces share the index, whose search gave up among the others' vectors.
    return await rank(f"(SELECT * FROM {table} WHERE workspace = $1 OFFSET 0) AS own")


async def _make_table(connection: Connection, table: str, dimensions: int) -> None:
    if await connection.fetchval("SELECT to_regclass($1) IS NOT NULL", table):
        return
    await connection.execute(
        f"""SELECT pg_advisory_xact_lock({_LOCK});
            CREATE TABLE IF NOT EXISTS {table} (
                workspace bigint, passage bigint, tenant text NOT NULL,
                embedding halfvec({dimensions}) NOT NULL, PRIMARY KEY (workspace, passage))"""
    )
    if dimensions <= MAX_INDEXED_DIMENSIONS:
        await connection.execute(
            f"""CREATE INDEX IF NOT EXISTS {table}_near ON {table}
                USING hnsw (embedding halfvec_cosine_ops)"""
        )


def _name_table(namespace: VectorNamespace) -> str:
    assert namespace.space.isalnum()
    return f"vectors_{namespace.space}"


def _build_misfit_fault(error: Exception) -> RetrievalFault:
    return RetrievalFault(f"The model's vectors do not fit those that are stored: {error}.")
