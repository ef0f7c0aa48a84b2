"""Forks' origins."""

from perdure.db.database import Connection
from perdure.engine.store.executions import Row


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


async def requesters(connection: Connection, id: str) -> list[str]:
    """Who started the executions that it descends from. Nobody, unless it is a fork."""
    sql = "SELECT requesters FROM forks WHERE execution_id = $1"
    return await connection.fetchval(sql, id) or []


async def note_retry(connection: Connection, tenant: str, original: str) -> bool:
    """Whether it is the first."""
    sql = """INSERT INTO retried (tenant, execution_id) VALUES ($1, $2)
             ON CONFLICT DO NOTHING RETURNING true"""
    return bool(await connection.fetchval(sql, tenant, original))


async def origin(connection: Connection, id: str) -> Row | None:
    row = await connection.fetchrow("SELECT * FROM forks WHERE execution_id = $1", id)
    return dict(row) if row else None


async def of(connection: Connection, original: str, after: str, limit: int) -> list[Row]:
    sql = """SELECT * FROM forks WHERE forked_from = $1 AND execution_id > $2
             ORDER BY execution_id LIMIT $3"""
    return list(map(dict, await connection.fetch(sql, original, after, limit)))


async def retry_of(connection: Connection, original: str) -> str | None:
    """The latest."""
    sql = "SELECT max(execution_id) FROM forks WHERE forked_from = $1 AND from_step IS NULL"
    id: str | None = await connection.fetchval(sql, original)
    return id
