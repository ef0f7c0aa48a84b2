"""Listing an agent's tasks, and storing their push notifications."""

from datetime import datetime
from typing import NamedTuple, cast

from perdure.db.database import Connection
from perdure.engine.store import outbox
from perdure.engine.store.executions import COLUMNS
from perdure.engine.store.rows import ExecutionRow

MAX_LISTED = 10_000
"""Of an agent's newest executions, a list holds the tasks among so many."""
_STATE = """CASE WHEN status <> 'waiting' THEN status
            WHEN strpos(waiting_on, '"inbox_id":"') > 0 THEN 'asking' ELSE 'running' END"""


class TaskFilter(NamedTuple):
    """Which of an agent's tasks to list. None stands for any."""

    tenant: str
    agent: str
    key_id: str | None
    user: str | None
    session: str | None
    state: str | None
    """An execution's status, with `asking` for one that waits for an inbox item."""
    changed_after: datetime | None


class PushConfigRow(NamedTuple):
    """A row of `push_configs`."""

    execution_id: str
    id: str
    tenant: str
    url: str
    sealed: str
    is_public: bool


async def list_tasks(
    connection: Connection, wanted: TaskFilter, after: tuple[datetime, str] | None, limit: int
) -> tuple[list[ExecutionRow], int]:
    """List the tasks that changed last first, and count all that match."""
    rows = await connection.fetch(
        f"""SELECT id, changed FROM (
                SELECT id, key_id, user_id, session, {_STATE} AS state,
                    coalesce(ended_at, created_at) AS changed, strpos(metadata, '"a2a":') AS marked
                FROM executions WHERE tenant = $1 AND agent = $2
                ORDER BY id DESC LIMIT {MAX_LISTED}) AS newest
            WHERE marked > 0 AND key_id = coalesce($3, key_id)
                AND ($4::text IS NULL OR user_id = $4)
                AND ($5::text IS NULL OR session = $5) AND state = coalesce($6, state)
                AND changed >= coalesce($7::timestamptz, '-infinity')
            ORDER BY changed DESC, id DESC""",
        *wanted,
    )
    ids = [id for id, changed in rows if after is None or (changed, id) < after][:limit]
    found = await connection.fetch(
        f"""SELECT {COLUMNS} FROM executions WHERE id = ANY($1::text[])
            ORDER BY array_position($1, id)""",
        ids,
    )
    return [cast(ExecutionRow, dict(row)) for row in found], len(rows)


async def put_push_config(connection: Connection, config: PushConfigRow) -> None:
    """Store a configuration for a locked execution, whose present state is then to be sent."""
    await connection.execute(
        """WITH marked AS (UPDATE executions SET is_pushed = false WHERE id = $1)
           INSERT INTO push_configs (execution_id, id, tenant, url, sealed, is_public)
           VALUES ($1, $2, $3, $4, $5, $6)
           ON CONFLICT (execution_id, id) DO UPDATE SET url = $4, sealed = $5, is_public = $6""",
        *config,
    )


async def list_push_configs(connection: Connection, execution_id: str) -> list[PushConfigRow]:
    fields = ", ".join(PushConfigRow._fields)
    sql = f"SELECT {fields} FROM push_configs WHERE execution_id = $1 ORDER BY id"
    return [PushConfigRow(*row) for row in await connection.fetch(sql, execution_id)]


async def delete_push_config(connection: Connection, execution_id: str, id: str) -> None:
    """Delete a configuration, and the notifications that it has not been sent yet."""
    await connection.execute(
        """WITH unsent AS (DELETE FROM deliveries
               WHERE execution_id = $1 AND push_id = $2 AND status = 'pending')
           DELETE FROM push_configs WHERE execution_id = $1 AND id = $2""",
        execution_id,
        id,
    )


async def enqueue_due_pushes(connection: Connection, limit: int) -> int:
    """Store a delivery for each configuration of the tasks that have ended or begun to wait.

    Return how many tasks those were. Call it in a transaction.
    """
    rows = await connection.fetch(
        """UPDATE executions SET is_pushed = true WHERE id = ANY(ARRAY(
               SELECT id FROM executions WHERE NOT is_pushed AND status NOT IN ('queued', 'running')
               LIMIT $1 FOR UPDATE SKIP LOCKED))
           RETURNING id, last_event_id, status""",
        limit,
    )
    for id, event_id, status in rows:
        for config in await list_push_configs(connection, id):
            event = id, event_id, f"execution.{status}"
            await outbox.insert(connection, config.tenant, event, config.url, config.id)
    return len(rows)


async def has_due_pushes(connection: Connection) -> bool:
    sql = """SELECT EXISTS (SELECT FROM executions
             WHERE NOT is_pushed AND status NOT IN ('queued', 'running'))"""
    return bool(await connection.fetchval(sql))
