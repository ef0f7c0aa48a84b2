"""Finding, locking and amending executions' rows. `intake.py` stores new ones."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import func, select

from perdure.core import codec
from perdure.core.records import ENDED, Execution, Usage
from perdure.db.database import Connection, Database
from perdure.engine.store import tables

Row = Mapping[Any, Any]

_COLUMNS = [column for column in tables.executions.columns if column.name != "plan"]
COLUMNS = ", ".join(column.name for column in _COLUMNS)
"""All but the plan, which may be large."""


async def find(connection: Connection, tenant: str, id: str) -> Row | None:
    row = await peek(connection, id)
    return row if row and row["tenant"] == tenant else None


async def peek(connection: Connection, id: str) -> Row | None:
    """Whichever tenant's it is."""
    return await _row(connection, f"SELECT {COLUMNS} FROM executions WHERE id = $1", id)


async def find_by_idempotency_key(connection: Connection, tenant: str, key: str) -> Row | None:
    sql = f"SELECT {COLUMNS} FROM executions WHERE tenant = $1 AND idempotency_key = $2"
    return await _row(connection, sql, tenant, key)


async def lock(connection: Connection, id: str) -> Row | None:
    return await _row(connection, f"SELECT {COLUMNS} FROM executions WHERE id = $1 FOR UPDATE", id)


async def plan_of(connection: Connection, id: str) -> str:
    return str(await connection.fetchval("SELECT plan FROM executions WHERE id = $1", id))


async def seal(connection: Connection, id: str) -> None:
    await connection.execute("UPDATE executions SET lifecycle = 'sealed' WHERE id = $1", id)


async def save_task(connection: Connection, id: str, encoded: str) -> None:
    await connection.execute("UPDATE executions SET task = $2 WHERE id = $1", id, encoded)


async def inherit(connection: Connection, id: str, usage: Usage) -> None:
    """For one that begins with a journal and with what that cost."""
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
    return [as_execution(row) for row in await database.query(within.order_by(found.c.id.desc()))]


def as_execution(row: Row) -> Execution:
    return Execution(
        id=row["id"],
        status=row["status"],
        usage=codec.loads(row["usage"]),
        waiting_on=codec.loads(row["waiting_on"] or "[]"),
        agent=row["agent"],
        agent_revision=row["agent_revision"],
        flow=row["flow"],
        flow_revision=row["flow_revision"],
        lifecycle=row["lifecycle"] and ("closed" if row["status"] in ENDED else row["lifecycle"]),
        session=row["session"],
        workspace=row["workspace"] or row["id"],
        last_event_id=row["last_event_id"],
        metadata=codec.loads(row["metadata"]),
        created_at=row["created_at"],
        start_at=row["start_at"],
        ended_at=row["ended_at"],
        **{"task": row["task"] and codec.loads(row["task"])} | codec.loads(row["outcome"] or "{}"),
    )


async def _row(connection: Connection, sql: str, *arguments: object) -> Row | None:
    row = await connection.fetchrow(sql, *arguments)
    return dict(row) if row else None
