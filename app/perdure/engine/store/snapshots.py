"""Flows' snapshots. The journal has every input, so old snapshots can be dropped."""

from datetime import datetime

from perdure.db.database import Connection
from perdure.runtime.durable.journal import input_name

KEPT = 3


async def save(
    connection: Connection, tenant: str, execution_id: str, version: int, encoded: str
) -> None:
    await connection.execute(
        f"""WITH compacted AS (
                DELETE FROM snapshots WHERE execution_id = $1 AND version <= (
                    SELECT version FROM snapshots WHERE execution_id = $1
                    ORDER BY version DESC OFFSET {KEPT - 1} LIMIT 1))
            INSERT INTO snapshots (execution_id, version, tenant, snapshot)
            VALUES ($1, $2, $3, $4)""",
        execution_id,
        version,
        tenant,
        encoded,
    )


async def load(connection: Connection, execution_id: str) -> tuple[str | None, list[str]]:
    """Return the latest snapshot, and the inputs that followed it."""
    latest = await connection.fetchrow(
        "SELECT version, snapshot FROM snapshots WHERE execution_id = $1 ORDER BY 1 DESC LIMIT 1",
        execution_id,
    )
    rows = await connection.fetch(
        """SELECT value FROM steps WHERE execution_id = $1 AND name > $2 AND name <= $3
           ORDER BY name""",
        execution_id,
        input_name(latest["version"] if latest else 0),
        input_name(2**31),
    )
    return latest["snapshot"] if latest else None, [row["value"] for row in rows]


async def find(connection: Connection, execution_id: str, version: int) -> str | None:
    sql = "SELECT snapshot FROM snapshots WHERE execution_id = $1 AND version = $2"
    encoded: str | None = await connection.fetchval(sql, execution_id, version)
    return encoded


async def find_base(connection: Connection, execution_id: str) -> str | None:
    """Return the oldest snapshot, if the journal lacks the first input, as an import's does."""
    encoded: str | None = await connection.fetchval(
        """SELECT snapshot FROM snapshots WHERE execution_id = $1
               AND NOT EXISTS (SELECT FROM steps WHERE execution_id = $1 AND name = $2)
           ORDER BY version LIMIT 1""",
        execution_id,
        input_name(1),
    )
    return encoded


async def list_versions(
    connection: Connection, execution_id: str
) -> list[tuple[int, int, datetime]]:
    """List the versions, newest first, each with its size and when it was stored."""
    rows = await connection.fetch(
        """SELECT version, octet_length(snapshot), created_at FROM snapshots
           WHERE execution_id = $1 ORDER BY 1 DESC""",
        execution_id,
    )
    return [(row[0], row[1], row[2]) for row in rows]


async def read_planner_outputs(connection: Connection, execution_id: str, limit: int) -> list[str]:
    """Return the first inputs in which a planner handed in its tasks."""
    rows = await connection.fetch(
        """SELECT value FROM steps WHERE execution_id = $1 AND name > $2 AND name <= $3
               AND value ~ '^[{]"effect":"[^"]*/@plan","value":[{]"dag":'
           ORDER BY name LIMIT $4""",
        execution_id,
        input_name(0),
        input_name(2**31),
        limit,
    )
    return [row["value"] for row in rows]
