"""Which worker owns an execution: claiming it, and passing it on."""

from collections.abc import Sequence

from perdure.store import queue
from perdure.store.database import Connection
from perdure.store.executions import COLUMNS, Row

SUSPECT_STRIKES, FATAL_STRIKES = 2, 5


async def claim(connection: Connection, execution_id: str, job_id: int) -> Row | None:
    """The row with its plan. None if the job is stale, or has been claimed before."""
    row = await connection.fetchrow(
        f"""UPDATE executions SET claimed = true, status = 'running'
            WHERE id = $1 AND job_id = $2 AND NOT claimed RETURNING {COLUMNS}, plan""",
        execution_id,
        job_id,
    )
    return dict(row) if row else None


async def requeue(connection: Connection, execution_id: str, strikes: int) -> None:
    """Under the row lock: give the execution a new job, which fences the old one."""
    job_id = await queue.enqueue_run(connection, execution_id, suspect=strikes >= SUSPECT_STRIKES)
    await connection.execute(
        "UPDATE executions SET job_id = $2, claimed = false, strikes = $3 WHERE id = $1",
        execution_id,
        job_id,
        strikes,
    )


async def pardon(connection: Connection, execution_id: str) -> None:
    """Its worker is alive and lost it in a database outage, so that strike does not count."""
    await connection.execute(
        "UPDATE executions SET strikes = strikes - 1 WHERE id = $1 AND strikes > 0", execution_id
    )


async def owners(
    connection: Connection, execution_ids: Sequence[str]
) -> dict[str, tuple[int | None, int]]:
    """Each execution's job id and mail count."""
    rows = await connection.fetch(
        "SELECT id, job_id, mail_count FROM executions WHERE id = ANY($1::text[])", execution_ids
    )
    return {row["id"]: (row["job_id"], row["mail_count"]) for row in rows}
