"""Schedules. `wake_at` is both their due time and a worker's claim on a firing."""

from datetime import datetime
from typing import TypedDict, cast

from perdure.db.database import Connection

CLAIM_SECONDS = 30


class ScheduleRow(TypedDict):
    """A row of `schedules`."""

    tenant: str
    name: str
    key_id: str
    key_is_root: bool
    definition: str
    paused: bool
    next_at: datetime | None
    wake_at: datetime | None
    last_at: datetime | None
    last_execution_id: str | None
    last_error: str | None
    created_at: datetime


class DueScheduleRow(ScheduleRow):
    """A schedule that a worker has claimed, with the database's time."""

    now: datetime


async def put(
    connection: Connection,
    tenant: str,
    name: str,
    key: tuple[str, bool],
    definition: str,
    next_at: datetime | None,
) -> ScheduleRow:
    """Store a schedule, paused if it has no `next_at`.

    `key` is its key's id, and whether that is the root key.
    """
    [row] = await connection.fetch(
        """INSERT INTO schedules (tenant, name, key_id, key_is_root, definition,
               paused, next_at, wake_at)
           VALUES ($1, $2, $3, $4, $5, $6::timestamptz IS NULL, $6, $6)
           ON CONFLICT (tenant, name) DO UPDATE SET key_id = $3, key_is_root = $4, definition = $5,
               paused = $6 IS NULL, next_at = $6, wake_at = $6
           RETURNING *""",
        tenant,
        name,
        *key,
        definition,
        next_at,
    )
    return cast(ScheduleRow, dict(row))


async def find(connection: Connection, tenant: str, name: str) -> ScheduleRow | None:
    sql = "SELECT * FROM schedules WHERE tenant = $1 AND name = $2"
    row = await connection.fetchrow(sql, tenant, name)
    return cast(ScheduleRow, dict(row)) if row else None


async def lock(connection: Connection, tenant: str, name: str) -> ScheduleRow | None:
    """Lock a schedule. If it does not exist, keep others from making it."""
    sql = "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))"
    await connection.execute(sql, tenant, name)
    sql = "SELECT * FROM schedules WHERE tenant = $1 AND name = $2 FOR UPDATE"
    row = await connection.fetchrow(sql, tenant, name)
    return cast(ScheduleRow, dict(row)) if row else None


async def search(
    connection: Connection, tenant: str, key_id: str | None, after: str, limit: int
) -> list[ScheduleRow]:
    sql = """SELECT * FROM schedules WHERE tenant = $1 AND name > $2
             AND ($3::text IS NULL OR key_id = $3) ORDER BY name LIMIT $4"""
    rows = await connection.fetch(sql, tenant, after, key_id, limit)
    return [cast(ScheduleRow, dict(row)) for row in rows]


async def delete(connection: Connection, tenant: str, name: str) -> None:
    await connection.execute("DELETE FROM schedules WHERE tenant = $1 AND name = $2", tenant, name)


async def seconds_until_due(connection: Connection) -> float | None:
    sql = "SELECT extract(epoch FROM min(wake_at) - now())::float8 FROM schedules"
    seconds: float | None = await connection.fetchval(f"{sql} WHERE wake_at IS NOT NULL")
    return seconds


async def claim(connection: Connection, limit: int) -> list[DueScheduleRow]:
    """Claim those that are due, each with the database's `now`, which all workers share."""
    rows = await connection.fetch(
        f"""UPDATE schedules SET wake_at = now() + interval '{CLAIM_SECONDS} seconds'
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM schedules WHERE wake_at <= now()
                                   ORDER BY wake_at LIMIT $1 FOR UPDATE SKIP LOCKED))
            RETURNING *, now()""",
        limit,
    )
    return [cast(DueScheduleRow, dict(row)) for row in rows]


async def settle(
    connection: Connection,
    claimed: ScheduleRow,
    next_at: datetime | None,
    wake_at: datetime | None,
    execution_id: str | None,
    error: str | None,
) -> None:
    """Note how a firing went. Its times stay if someone has changed or claimed it meanwhile."""
    await connection.execute(
        """UPDATE schedules SET last_error = $7,
               last_execution_id = coalesce($6, last_execution_id),
               last_at = CASE WHEN $6::text IS NULL THEN last_at ELSE now() END,
               paused = CASE WHEN wake_at = $3 THEN $4::timestamptz IS NULL ELSE paused END,
               next_at = CASE WHEN wake_at = $3 THEN $4 ELSE next_at END,
               wake_at = CASE WHEN wake_at = $3 THEN $5 ELSE wake_at END
           WHERE tenant = $1 AND name = $2""",
        claimed["tenant"],
        claimed["name"],
        claimed["wake_at"],
        next_at,
        wake_at,
        execution_id,
        error,
    )
