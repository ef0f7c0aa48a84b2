"""Deleting for good. The tables come from the schema, so that a new one cannot be forgotten."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import TypedDict, cast

from sqlalchemy import Table

from perdure.core import codec
from perdure.core.ids import id_at
from perdure.db.database import Connection
from perdure.db.tables import load_schema
from perdure.engine.queue import jobs
from perdure.engine.store import turns
from perdure.engine.store.executions import COLUMNS
from perdure.engine.store.rows import ExecutionRow
from perdure.features.deletion.tables import OF_WORK
from perdure.features.workspaces import tables as workspace_tables

ROWS_AT_ONCE = 2000
_OF_WORKSPACES = {each.name for each in vars(workspace_tables).values() if isinstance(each, Table)}
"""A workspace's job empties these, because it must reach the vector store too."""


class ExecutionAgeRow(TypedDict):
    """An execution, and whether it ended before a cutoff. That is None if it has not ended."""

    id: str
    last_event_id: int
    is_past: bool | None


class SessionAgeRow(TypedDict):
    """A session, and whether it has begun no turn since a cutoff."""

    tenant: str
    name: str
    is_past: bool


@cache
def list_tables_with(column: str) -> list[str]:
    known = load_schema().tables
    return [name for name in known if column in known[name].c and name not in _OF_WORKSPACES]


async def lock(
    connection: Connection, ids: Sequence[str], *, wait: bool = True
) -> list[ExecutionRow]:
    sql = f"""SELECT {COLUMNS} FROM executions WHERE id = ANY($1::text[])
              ORDER BY id FOR UPDATE {"" if wait else "SKIP LOCKED"}"""
    return [cast(ExecutionRow, dict(row)) for row in await connection.fetch(sql, ids)]


async def find_undecided(connection: Connection, ids: Sequence[str]) -> set[str]:
    """Return those with an open inbox item. After an ending, that is an unknown outcome."""
    sql = """SELECT execution_id FROM inbox
             WHERE execution_id = ANY($1::text[]) AND status || '' = 'pending'"""
    return {row[0] for row in await connection.fetch(sql, ids)}


async def find_pinned(connection: Connection, ids: Sequence[str]) -> set[str]:
    """Return those that are pinned, or have a pinned call or a pin in their private workspace."""
    rows = await connection.fetch(
        """WITH calls AS MATERIALIZED (
               SELECT tenant, pin FROM pins
               WHERE target > 'action_call:' AND target < 'action_call;')
           SELECT id FROM executions e WHERE id = ANY($1::text[]) AND (
               EXISTS (SELECT FROM pins WHERE target = 'execution:' || e.id AND tenant = e.tenant)
               OR EXISTS (SELECT FROM calls WHERE tenant = e.tenant AND strpos(pin, e.id) > 0)
               OR EXISTS (SELECT FROM pins WHERE workspace = (
                   SELECT id FROM workspaces WHERE tenant = e.tenant AND name = e.id)))""",
        ids,
    )
    return {row[0] for row in rows}


async def find_agents_workspaces(connection: Connection, ids: Sequence[str]) -> dict[str, set[str]]:
    """Return, by execution, the workspaces of the stored agents that its plan or steps pinned."""
    rows = await connection.fetch(
        """SELECT id, plan, true FROM executions
           WHERE id = ANY($1::text[]) AND strpos(plan, '"agents":{"') > 0
           UNION ALL SELECT execution_id, value, false FROM steps
           WHERE execution_id = ANY($1) AND name ~ '/@pins/[0-9a-f]+$'""",
        ids,
    )
    found: dict[str, set[str]] = {}
    for id, encoded, is_plan in rows:
        pins = codec.loads(encoded) if is_plan else codec.loads(encoded).get("value") or {}
        for agent in pins.get("agents", {}).values():
            if agent.get("workspace"):
                found.setdefault(id, set()).add(agent["workspace"])
    return found


async def erase(connection: Connection, ids: Sequence[str], sparing: Sequence[str] = ()) -> None:
    """Delete the rows of locked executions that have ended. `sparing` names tables to leave."""
    await jobs.cancel_all_timers(connection, ids)
    await _unlink(connection, ids)
    if "turns" not in sparing:
        await turns.forget_summaries(connection, ids)
    for table in list_tables_with("execution_id"):
        if table not in sparing:
            sql = f"DELETE FROM {table} WHERE execution_id = ANY($1::text[])"
            await connection.execute(sql, ids)
    await connection.execute("DELETE FROM executions WHERE id = ANY($1::text[])", ids)


async def _unlink(connection: Connection, ids: Sequence[str]) -> None:
    """Delete the links to executions and their calls.

    A fork's kept calls have its original's ids, so a link must name the execution too.
    """
    source = OF_WORK.format("source")
    target = OF_WORK.format("target")
    await connection.execute(
        f"""WITH handles AS (
                SELECT 'execution:' || id AS handle, id FROM unnest($1::text[]) AS id
                UNION SELECT 'action_call:' || split_part(left(value, 100), '"', 4), execution_id
                FROM steps WHERE execution_id = ANY($1) AND kind IN ('action', 'action_note'))
            DELETE FROM links WHERE ctid = ANY(ARRAY(
                SELECT found.ctid FROM handles, LATERAL (
                    SELECT ctid, link FROM links WHERE source = handle AND {source}
                    UNION ALL
                    SELECT ctid, link FROM links WHERE target = handle AND {target}
                ) AS found WHERE strpos(link, id) > 0))""",
        ids,
    )


async def find_memory_extractions(connection: Connection, execution: ExecutionRow) -> list[str]:
    """Return the executions that extract memories from this one.

    Each holds the question and the answer, and was made as its turn ended.
    """
    may_remember = execution["session"] or execution["workspace"] or execution["user_id"]
    if not may_remember or execution["status"] != "completed":
        return []
    ended = execution["ended_at"]
    assert ended
    leeway = timedelta(minutes=10)
    rows = await connection.fetch(
        """SELECT id FROM executions WHERE tenant = $1 AND id > $2 AND id < $3 AND metadata = $4
               AND key_id = $5""",
        execution["tenant"],
        max(execution["id"], id_at("ex", ended - timedelta(hours=1))),
        id_at("ex", ended + leeway),
        codec.dumps({"memory_of": execution["id"]}),
        execution["key_id"],
    )
    return [row[0] for row in rows]


async def list_execution_ids(
    connection: Connection, tenant: str, session: str | None, limit: int
) -> list[str]:
    """List ids newest first, so that cancelling one gives no later turn its job."""
    only = "AND session = $3" if session else "AND $3::text IS NULL"
    sql = f"SELECT id FROM executions WHERE tenant = $1 {only} ORDER BY id DESC LIMIT $2"
    return [row[0] for row in await connection.fetch(sql, tenant, limit, session)]


async def add_forks(connection: Connection, ids: Sequence[str]) -> list[str]:
    """Return the ids together with those of all their forks and retries, newest first."""
    rows = await connection.fetch(
        """WITH RECURSIVE family (id) AS (
               SELECT unnest($1::text[]) COLLATE "C"
               UNION SELECT execution_id FROM family JOIN forks ON forked_from = id)
           SELECT id FROM family ORDER BY id DESC""",
        ids,
    )
    return [row[0] for row in rows]


async def list_user_executions(
    connection: Connection, tenant: str, user: str, excluded: Sequence[str], limit: int
) -> list[ExecutionRow]:
    """List newest first, so that cancelling one gives no later turn its job."""
    sql = f"""SELECT {COLUMNS} FROM executions
              WHERE tenant = $1 AND user_id = $2 AND id <> ALL($3::text[])
              ORDER BY id DESC LIMIT $4"""
    rows = await connection.fetch(sql, tenant, user, excluded, limit)
    return [cast(ExecutionRow, dict(row)) for row in rows]


async def delete_user_access(connection: Connection, tenant: str, user: str) -> None:
    """Delete a user's tokens, limits and schedules, so that nothing new starts by itself."""
    for table in ("user_tokens", "user_limits", "oauth_values"):
        sql = f"DELETE FROM {table} WHERE tenant = $1 AND user_id = $2"
        await connection.execute(sql, tenant, user)
    sql = "SELECT name, definition FROM schedules WHERE tenant = $1 AND strpos(definition, $2) > 0"
    for name, definition in await connection.fetch(sql, tenant, codec.dumps(user)):
        if codec.loads(definition)["request"].get("user") == user:
            sql = "DELETE FROM schedules WHERE tenant = $1 AND name = $2"
            await connection.execute(sql, tenant, name)


async def scan_old_executions(
    connection: Connection, cutoff: datetime, after: str, limit: int
) -> list[ExecutionAgeRow]:
    """Return the next that began before the cutoff, and whether each also ended before it."""
    sql = """SELECT id, last_event_id, ended_at < $1 AS is_past FROM executions
             WHERE id > $2 AND id < $3 ORDER BY id LIMIT $4"""
    rows = await connection.fetch(sql, cutoff, after, id_at("ex", cutoff), limit)
    return [cast(ExecutionAgeRow, dict(row)) for row in rows]


async def scan_sessions(
    connection: Connection, cutoff: datetime, after: tuple[str, str], limit: int
) -> list[SessionAgeRow]:
    """Return the next sessions, and whether each has begun no turn since the cutoff."""
    sql = """SELECT tenant, name, updated_at < $1 AS is_past FROM sessions
             WHERE (tenant, name) > ($2, $3) ORDER BY tenant, name LIMIT $4"""
    rows = await connection.fetch(sql, cutoff, *after, limit)
    return [cast(SessionAgeRow, dict(row)) for row in rows]


async def prune_audit(connection: Connection, cutoff: datetime) -> bool:
    """Delete some old entries, and tell whether there may be more.

    It skips from tenant to tenant along the primary key.
    """
    status = await connection.execute(
        f"""WITH RECURSIVE tenants AS (
                SELECT min(tenant) AS name FROM audit_log
                UNION ALL SELECT (SELECT min(tenant) FROM audit_log WHERE tenant > name)
                FROM tenants WHERE name IS NOT NULL)
            DELETE FROM audit_log WHERE ctid = ANY(ARRAY(
                SELECT old.ctid FROM tenants, LATERAL (
                    SELECT ctid FROM audit_log WHERE tenant = name AND id < $1
                    LIMIT {ROWS_AT_ONCE} FOR UPDATE SKIP LOCKED) AS old LIMIT {ROWS_AT_ONCE}))""",
        id_at("au", cutoff),
    )
    return status == f"DELETE {ROWS_AT_ONCE}"


async def prune_late_results(connection: Connection) -> None:
    """Delete the results that fenced workers attached after their executions were deleted."""
    await connection.execute(
        """DELETE FROM late_results l
           WHERE NOT EXISTS (SELECT FROM executions WHERE id = l.execution_id OFFSET 0)"""
    )


async def delete_keys_and_schedules(connection: Connection, tenant: str) -> bool:
    """Let nothing new start in a tenant's name, and tell whether it had keys."""
    await connection.execute("DELETE FROM schedules WHERE tenant = $1", tenant)
    return await connection.execute("DELETE FROM api_keys WHERE tenant = $1", tenant) != "DELETE 0"


async def erase_batch(connection: Connection, tenant: str, table: str) -> int:
    """Delete some of a tenant's rows from a table, and return how many."""
    status = await connection.execute(
        f"""DELETE FROM {table} WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM {table} WHERE tenant = $1 LIMIT {ROWS_AT_ONCE}))""",
        tenant,
    )
    return int(status.removeprefix("DELETE "))
