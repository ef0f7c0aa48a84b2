"""Which worker owns an execution: claiming it, and learning that it is lost."""

from collections.abc import Mapping, Sequence

from perdure.db.database import Connection
from perdure.engine.store.executions import COLUMNS, Row


async def claim(connection: Connection, jobs: Mapping[int, str]) -> dict[int, Row]:
    """From job ids and their executions' ids, to the rows with their plans.

    A job is left out if it is stale or has been claimed before, or if its row is locked.
    """
    rows = await connection.fetch(
        f"""UPDATE executions SET claimed = true, status = 'running' WHERE id = ANY(ARRAY(
                SELECT id FROM executions
                WHERE id = ANY($1::text[]) AND job_id + 0 = ANY($2::bigint[]) AND NOT claimed
                FOR UPDATE SKIP LOCKED))
            RETURNING {COLUMNS}, plan""",
        list(jobs.values()),
        list(jobs),
    )
    return {row["job_id"]: dict(row) for row in rows}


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
