"""Sessions' rows. A `name` here is a session's key (`core/users.py`)."""

from collections.abc import Mapping
from datetime import datetime
from typing import cast

from perdure.core.users import make_session_key
from perdure.db.database import Connection
from perdure.engine.store.rows import SessionRow

_SESSIONS = """SELECT s.*, counted.* FROM sessions s, LATERAL (
                   SELECT count(*) AS turns, coalesce(array_agg(execution_id ORDER BY position)
                       FILTER (WHERE messages IS NULL), '{}') AS open_executions
                   FROM turns WHERE tenant = $1 AND session = s.name) AS counted
               WHERE tenant = $1"""
_MATCHING = "name >= $2 AND name < $3 AND split_part(name, '/', -1) ^@ ANY($4::text[])"


async def lock(connection: Connection, tenant: str, name: str) -> None:
    """Lock a session in order to begin a turn, making it on first use."""
    await connection.execute(
        """INSERT INTO sessions (tenant, name) VALUES ($1, $2)
           ON CONFLICT (tenant, name) DO UPDATE SET updated_at = now()""",
        tenant,
        name,
    )


async def lock_existing(connection: Connection, tenant: str, name: str) -> None:
    sql = "SELECT FROM sessions WHERE tenant = $1 AND name = $2 FOR UPDATE"
    await connection.execute(sql, tenant, name)


def lock_if_idle_sql(tenant: str, name: str, besides: str) -> str:
    """Return SQL that locks a session, and gives its row, if no turn but `besides` is open.

    It waits for no lock. A statement does not see a turn that began after it did, but `lock` has
    then changed the session's row, so a row that is newer than the statement is left out too.
    """
    return f"""
        SELECT s.tenant, s.name FROM sessions s WHERE s.tenant = {tenant} AND s.name = {name}
            AND NOT EXISTS (
                SELECT FROM turns other WHERE other.tenant = s.tenant AND other.session = s.name
                    AND other.messages IS NULL AND other.execution_id <> {besides} OFFSET 0)
            AND s.xmin = (SELECT seen.xmin FROM sessions seen
                          WHERE seen.tenant = s.tenant AND seen.name = s.name)
        FOR UPDATE SKIP LOCKED"""


async def find(connection: Connection, tenant: str, name: str) -> SessionRow | None:
    row = await connection.fetchrow(f"{_SESSIONS} AND name = $2", tenant, name)
    return cast(SessionRow, dict(row)) if row else None


async def search(
    connection: Connection,
    tenant: str,
    user: str | None,
    prefixes: list[str],
    after: str,
    limit: int,
) -> list[SessionRow]:
    """List the tenant's sessions, or one user's, in the order of their keys."""
    sql = f"{_SESSIONS} AND {_MATCHING} AND name > $5 ORDER BY name LIMIT $6"
    rows = await connection.fetch(sql, tenant, *_get_key_range(user), prefixes, after, limit)
    return [cast(SessionRow, dict(row)) for row in rows]


async def search_recent(
    connection: Connection,
    tenant: str,
    user: str | None,
    prefixes: list[str],
    before: tuple[datetime, str],
    limit: int,
) -> list[SessionRow]:
    """List the same sessions, the latest to have begun a turn first."""
    sql = f"""{_SESSIONS} AND {_MATCHING} AND (updated_at, name) < ($5, $6)
              ORDER BY updated_at DESC, name DESC LIMIT $7"""
    rows = await connection.fetch(sql, tenant, *_get_key_range(user), prefixes, *before, limit)
    return [cast(SessionRow, dict(row)) for row in rows]


async def describe(
    connection: Connection, tenant: str, name: str, changes: Mapping[str, str | None]
) -> None:
    """Set a session's `title` or `metadata` if given, and lock it. It is made if need be."""
    await connection.execute(
        """INSERT INTO sessions AS s (tenant, name, title, metadata)
           VALUES ($1, $2, $3, coalesce($4, '{}')) ON CONFLICT (tenant, name) DO UPDATE
           SET title = CASE WHEN $5 THEN $3 ELSE s.title END,
               metadata = coalesce($4, s.metadata)""",
        tenant,
        name,
        changes.get("title"),
        changes.get("metadata"),
        "title" in changes,
    )


async def delete(connection: Connection, tenant: str, name: str) -> None:
    await connection.execute("DELETE FROM turns WHERE tenant = $1 AND session = $2", tenant, name)
    await connection.execute("DELETE FROM sessions WHERE tenant = $1 AND name = $2", tenant, name)


def _get_key_range(user: str | None) -> tuple[str, str]:
    """Return the keys between which a user's sessions lie, or all sessions."""
    return make_session_key(user, ""), make_session_key(user, "~")
