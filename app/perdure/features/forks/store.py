"""Forks' origins, and the executions that could be retried."""

from datetime import datetime
from typing import NamedTuple, TypedDict, cast

from perdure.db.database import Connection
from perdure.features.history.store import Selection


class ForkRow(TypedDict):
    """A row of `forks`."""

    execution_id: str
    tenant: str
    forked_from: str
    from_step: str | None
    requesters: list[str]
    created_at: datetime


class FailedRow(NamedTuple):
    """An execution that failed, and has not been retried."""

    id: str
    has_session: bool
    has_user: bool
    has_relatives: bool
    """Whether it is a fork, or has any."""


async def list_failed(
    connection: Connection,
    among: Selection,
    since: datetime | None,
    error_code: str | None,
    limit: int | None,
) -> list[FailedRow]:
    """List those that have not been retried, oldest first.

    A failed outcome's `data` is null and its texts are escaped, so only its error can match.
    """
    condition, arguments = among.as_sql(since, error_code, limit)
    rows = await connection.fetch(
        f"""SELECT id, session IS NOT NULL, user_id IS NOT NULL,
                EXISTS (SELECT FROM forks WHERE forked_from = id OFFSET 0)
                    OR EXISTS (SELECT FROM forks WHERE execution_id = id OFFSET 0)
            FROM executions
            WHERE {condition} AND ended_at >= coalesce($1::timestamptz, '-infinity')
                AND ($2::text IS NULL OR strpos(outcome, '"error":{{"code":"' || $2 || '"') > 0)
                AND NOT EXISTS (SELECT FROM retried WHERE execution_id = id OFFSET 0)
            ORDER BY id LIMIT $3""",
        *arguments,
    )
    return [FailedRow(*row) for row in rows]


async def insert(
    connection: Connection,
    tenant: str,
    id: str,
    original: str,
    from_step: str | None,
    requesters: list[str],
) -> None:
    sql = """INSERT INTO forks (tenant, execution_id, forked_from, from_step, requesters)
             VALUES ($1, $2, $3, $4, $5)"""
    await connection.execute(sql, tenant, id, original, from_step, requesters)


async def read_requesters(connection: Connection, id: str) -> list[str]:
    """Return who started the executions that it descends from: nobody, unless it is a fork."""
    sql = "SELECT requesters FROM forks WHERE execution_id = $1"
    return await connection.fetchval(sql, id) or []


async def note_retry(connection: Connection, tenant: str, original: str) -> bool:
    """Note that an execution has been retried, and tell whether this is the first time."""
    sql = """INSERT INTO retried (tenant, execution_id) VALUES ($1, $2)
             ON CONFLICT DO NOTHING RETURNING true"""
    return bool(await connection.fetchval(sql, tenant, original))


async def find(connection: Connection, id: str) -> ForkRow | None:
    row = await connection.fetchrow("SELECT * FROM forks WHERE execution_id = $1", id)
    return cast(ForkRow, dict(row)) if row else None


async def list_forks(
    connection: Connection, original: str, after: str, limit: int
) -> list[ForkRow]:
    sql = """SELECT * FROM forks WHERE forked_from = $1 AND execution_id > $2
             ORDER BY execution_id LIMIT $3"""
    rows = await connection.fetch(sql, original, after, limit)
    return [cast(ForkRow, dict(row)) for row in rows]


async def list_descendants(connection: Connection, original: str) -> list[str]:
    """List the ids of an execution's forks and retries, and of theirs."""
    sql = """WITH RECURSIVE found AS (
                 SELECT execution_id FROM forks WHERE forked_from = $1
                 UNION SELECT forks.execution_id
                 FROM forks JOIN found ON forked_from = found.execution_id)
             SELECT execution_id FROM found"""
    return [id for (id,) in await connection.fetch(sql, original)]


async def find_originals_retry(connection: Connection, id: str) -> str | None:
    """Return the retry of the execution that this one was forked from, unless it is a retry."""
    sql = """SELECT retried_by FROM forks JOIN executions ON id = forked_from
             WHERE execution_id = $1 AND from_step IS NOT NULL"""
    retry: str | None = await connection.fetchval(sql, id)
    return retry


async def find_latest_retry(connection: Connection, original: str) -> str | None:
    """Return the id of an execution's latest retry."""
    sql = "SELECT max(execution_id) FROM forks WHERE forked_from = $1 AND from_step IS NULL"
    id: str | None = await connection.fetchval(sql, original)
    return id
