"""The journal's entries: reading them, and the few that the log writer does not store."""

from collections.abc import Sequence
from typing import cast

from perdure.core import codec
from perdure.core.records import ActionRecord
from perdure.db.database import Connection
from perdure.engine.store.rows import StepRow


async def load(connection: Connection, execution_id: str, paths: Sequence[str]) -> list[StepRow]:
    """Read the entries at and under those paths, oldest first. `0` is the character after `/`."""
    rows = await connection.fetch(
        """SELECT name, kind, value FROM unnest($2::text[]) AS path, LATERAL (
               SELECT name, kind, value, position FROM steps
               WHERE execution_id = $1 AND name >= path AND name < path || '0' OFFSET 0) AS found
           WHERE name = path OR starts_with(name, path || '/') ORDER BY position""",
        execution_id,
        paths,
    )
    return [cast(StepRow, dict(row)) for row in rows]


async def read_all(connection: Connection, execution_id: str) -> list[StepRow]:
    """Read every entry, oldest first."""
    sql = """SELECT name, kind, value FROM steps WHERE execution_id = $1 AND kind <> 'request'
             ORDER BY position"""
    return [cast(StepRow, dict(row)) for row in await connection.fetch(sql, execution_id)]


async def find(connection: Connection, execution_id: str, name: str) -> str | None:
    sql = "SELECT value FROM steps WHERE execution_id = $1 AND name = $2"
    value: str | None = await connection.fetchval(sql, execution_id, name)
    return value


async def insert(
    connection: Connection, tenant: str, execution_id: str, entries: Sequence[tuple[str, str, str]]
) -> None:
    """Store entries, each a name, a kind and an encoded value, under the execution's row lock."""
    await connection.executemany(
        "INSERT INTO steps (execution_id, tenant, name, kind, value) VALUES ($1, $2, $3, $4, $5)",
        [(execution_id, tenant, *entry) for entry in entries],
    )


async def read_action_records(
    connection: Connection, execution_id: str, pattern: str = ""
) -> list[ActionRecord]:
    """Read the latest record of each call whose step matches a pattern, in the order they began."""
    rows = await connection.fetch(
        """SELECT value FROM steps WHERE execution_id = $1 AND kind IN ('action', 'action_note')
           AND name ~ $2 ORDER BY position""",
        execution_id,
        pattern,
    )
    latest = {record["step"]: record for record in (codec.loads(row["value"]) for row in rows)}
    return [ActionRecord.model_validate(record) for record in latest.values()]


async def put_action_record(
    connection: Connection, tenant: str, execution_id: str, record: ActionRecord
) -> None:
    """Store the final record of a call of an execution that has ended."""
    await connection.execute(
        """INSERT INTO steps (execution_id, name, tenant, kind, value)
           VALUES ($1, $2, $3, 'action', $4)
           ON CONFLICT (execution_id, name) DO UPDATE SET value = excluded.value""",
        execution_id,
        record.step,
        tenant,
        codec.dumps(record),
    )
