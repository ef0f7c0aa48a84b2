"""Finding the executions that depend on plugins' code."""

from perdure.db.database import Connection
from perdure.engine.store.tables import WAITS_FOR_CODE


async def list_waiting_for_code(connection: Connection) -> list[str]:
    rows = await connection.fetch(f"SELECT id FROM executions WHERE {WAITS_FOR_CODE} ORDER BY id")
    return [row["id"] for row in rows]


async def list_unfinished(connection: Connection) -> list[tuple[str, str]]:
    """Return the tenant and the id of each unfinished workflow, and of each flow with handlers."""
    rows = await connection.fetch(
        """SELECT tenant, id FROM executions WHERE ended_at IS NULL AND lifecycle IS NOT NULL
               AND (workflow IS NOT NULL OR strpos(plan, '"handlers":{"') > 0) ORDER BY id"""
    )
    return [(row["tenant"], row["id"]) for row in rows]
