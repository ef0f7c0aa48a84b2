"""Finding, locking and amending executions' rows. `intake.py` stores new ones."""

from collections.abc import Mapping
from typing import cast

from sqlalchemy import func, select

from perdure.core import codec
from perdure.core.records import ENDED, Execution, Feedback, Usage
from perdure.core.users import get_session_name
from perdure.db.database import Connection, Database
from perdure.engine.store import tables
from perdure.engine.store.rows import ExecutionRow

_COLUMNS = [column for column in tables.executions.columns if column.name != "plan"]
COLUMNS = ", ".join(column.name for column in _COLUMNS)
"""All but the plan, which may be large."""
MARK_CHANGED = "is_indexed = false, is_pushed = CASE WHEN is_pushed IS NOT NULL THEN false END"
"""For an UPDATE after which search, usage and push notifications have to catch up."""


async def find(connection: Connection, tenant: str, id: str) -> ExecutionRow | None:
    """Return a tenant's execution."""
    row = await find_in_any_tenant(connection, id)
    return row if row and row["tenant"] == tenant else None


async def find_in_any_tenant(connection: Connection, id: str) -> ExecutionRow | None:
    """Return an execution, whichever tenant's it is."""
    return await _fetch_row(connection, f"SELECT {COLUMNS} FROM executions WHERE id = $1", id)


async def find_by_idempotency_key(
    connection: Connection, tenant: str, key: str
) -> ExecutionRow | None:
    sql = f"SELECT {COLUMNS} FROM executions WHERE tenant = $1 AND idempotency_key = $2"
    return await _fetch_row(connection, sql, tenant, key)


async def lock(connection: Connection, id: str) -> ExecutionRow | None:
    return await _fetch_row(
        connection, f"SELECT {COLUMNS} FROM executions WHERE id = $1 FOR UPDATE", id
    )


async def read_plan(connection: Connection, id: str) -> str:
    return str(await connection.fetchval("SELECT plan FROM executions WHERE id = $1", id))


async def seal(connection: Connection, id: str) -> None:
    """Mark a flow as taking no more signals."""
    await connection.execute("UPDATE executions SET lifecycle = 'sealed' WHERE id = $1", id)


async def defer_cancel(connection: Connection, id: str) -> None:
    await connection.execute("UPDATE executions SET defers_cancel = true WHERE id = $1", id)


async def save_task(connection: Connection, id: str, encoded: str) -> None:
    await connection.execute("UPDATE executions SET task = $2 WHERE id = $1", id, encoded)


async def save_plan(connection: Connection, id: str, encoded: str) -> None:
    await connection.execute("UPDATE executions SET plan = $2 WHERE id = $1", id, encoded)


async def save_feedback(connection: Connection, id: str, feedback: Feedback) -> None:
    sentiment = "negative" if feedback.score < 0 else "positive" if feedback.score else "neutral"
    sql = "UPDATE executions SET feedback = $2, sentiment = $3 WHERE id = $1"
    await connection.execute(sql, id, codec.dumps(feedback), sentiment)


async def save_retry(connection: Connection, id: str, retry: str) -> None:
    await connection.execute("UPDATE executions SET retried_by = $2 WHERE id = $1", id, retry)


async def mark_seeded(connection: Connection, id: str, usage: Usage) -> None:
    """Note that an execution begins with a journal, and with what that cost."""
    sql = "UPDATE executions SET version = 1, usage = $2 WHERE id = $1"
    await connection.execute(sql, id, codec.dumps(usage))


async def search(
    database: Database,
    tenant: str,
    filters: Mapping[str, str | int | None],
    before: str | None,
    limit: int,
    most_bytes: int,
) -> list[Execution]:
    """List the newest, up to the one after that which takes their size past `most_bytes`."""
    column = tables.executions.c
    statement = select(*_COLUMNS).where(column.tenant == tenant)
    statement = statement.where(
        *(column[name] == value for name, value in filters.items() if value)
    )
    if before:
        statement = statement.where(column.id < before)
    # A stored value's length is known without reading it.
    size = func.octet_length(column.metadata) + func.coalesce(func.octet_length(column.outcome), 0)
    ahead = func.sum(size).over(order_by=column.id.desc(), rows=(None, -2)).label("ahead")
    found = statement.add_columns(ahead).order_by(column.id.desc()).limit(limit).subquery()
    within = select(found).where(func.coalesce(found.c.ahead, 0) < most_bytes)
    rows = await database.query(within.order_by(found.c.id.desc()))
    return [as_execution(cast(ExecutionRow, row)) for row in rows]


def as_execution(row: ExecutionRow) -> Execution:
    task = codec.loads(row["task"]) if row["task"] else None
    outcome = {"task": task} | codec.loads(row["outcome"] or "{}")
    return Execution(
        id=row["id"],
        status=row["status"],
        usage=codec.loads(row["usage"]),
        waiting_on=codec.loads(row["waiting_on"] or "[]"),
        agent=row["agent"],
        agent_revision=row["agent_revision"],
        agent_version=row["agent_version"],
        flow=row["flow"],
        flow_revision=row["flow_revision"],
        workflow=row["workflow"],
        workflow_version=row["workflow_version"],
        lifecycle=row["lifecycle"] and ("closed" if row["status"] in ENDED else row["lifecycle"]),
        user=row["user_id"],
        session=row["session"] and get_session_name(row["session"]),
        feedback=codec.loads(row["feedback"] or "null"),
        retried_by=row["retried_by"],
        workspace=row["workspace"] or row["id"],
        last_event_id=row["last_event_id"],
        metadata=codec.loads(row["metadata"]),
        created_at=row["created_at"],
        start_at=row["start_at"],
        ended_at=row["ended_at"],
        **outcome,
    )


async def _fetch_row(connection: Connection, sql: str, *arguments: object) -> ExecutionRow | None:
    row = await connection.fetchrow(sql, *arguments)
    return cast(ExecutionRow, dict(row)) if row else None
