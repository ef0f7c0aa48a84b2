"""The queries of recent requests."""

from collections.abc import Collection, Sequence
from typing import Literal

from perdure.db.database import Connection

RequestState = Literal["open", "answered", "unanswered"]
LEASE_SECONDS = 1.5
"""An open request that is not renewed for so long lost its process. The AI SDK retries after 2."""
RETRY_SECONDS = 60
"""The longest that the clients pause before a retry."""
_IS_RECENT = f"seen_at > now() - interval '{RETRY_SECONDS} s'"


async def insert(connection: Connection, tenant: str, id: str, fingerprint: bytes) -> None:
    await connection.execute(
        """INSERT INTO recent_requests (execution_id, tenant, fingerprint, state, seen_at)
           VALUES ($1, $2, $3, 'open', clock_timestamp())""",
        id,
        tenant,
        fingerprint,
    )


async def reopen(
    connection: Connection,
    fingerprint: bytes,
    states: Sequence[RequestState],
    held: Collection[str],
) -> str | None:
    """Take the latest such request that no connection waits on, and return its execution's id."""
    id: str | None = await connection.fetchval(
        f"""UPDATE recent_requests SET state = 'open', seen_at = now() WHERE execution_id = (
                SELECT execution_id FROM recent_requests
                WHERE fingerprint = $1 AND state = ANY($2::text[]) AND {_IS_RECENT}
                    AND (state <> 'open' OR seen_at < now() - interval '{LEASE_SECONDS} s')
                    AND execution_id <> ALL($3::text[])
                ORDER BY seen_at DESC LIMIT 1 FOR UPDATE SKIP LOCKED)
            RETURNING execution_id""",
        fingerprint,
        states,
        list(held),
    )
    return id


async def has_open(connection: Connection, fingerprint: bytes) -> bool:
    sql = f"""SELECT true FROM recent_requests
              WHERE fingerprint = $1 AND state = 'open' AND {_IS_RECENT} LIMIT 1"""
    return bool(await connection.fetchval(sql, fingerprint))


async def renew(connection: Connection, ids: Collection[str]) -> None:
    sql = """UPDATE recent_requests SET seen_at = now() WHERE execution_id = ANY(ARRAY(
                 SELECT execution_id FROM recent_requests
                 WHERE execution_id = ANY($1::text[]) AND state = 'open' FOR UPDATE SKIP LOCKED))"""
    await connection.execute(sql, list(ids))


async def close(connection: Connection, id: str, state: RequestState) -> None:
    sql = "UPDATE recent_requests SET state = $2, seen_at = now() WHERE execution_id = $1"
    await connection.execute(sql, id, state)


async def delete(connection: Connection, id: str) -> None:
    await connection.execute("DELETE FROM recent_requests WHERE execution_id = $1", id)


async def delete_old(connection: Connection) -> None:
    await connection.execute(
        f"""DELETE FROM recent_requests WHERE execution_id = ANY(ARRAY(
                SELECT execution_id FROM recent_requests
                WHERE NOT {_IS_RECENT} FOR UPDATE SKIP LOCKED))"""
    )
