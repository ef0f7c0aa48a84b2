"""Which worker owns an execution: claiming it, and learning that it is lost."""

from collections.abc import Mapping, Sequence
from typing import cast

from perdure.db.database import Connection
from perdure.engine.store.executions import COLUMNS, MARK_CHANGED
from perdure.engine.store.rows import ClaimedRow


async def claim(connection: Connection, jobs: Mapping[int, str]) -> dict[int, ClaimedRow]:
    """Claim executions, given by job id, and return their rows and plans by job id.

    A job is left out if it is stale or has been claimed before, or if its row is locked.
    """
    rows = await connection.fetch(
        f"""UPDATE executions SET claimed = true, status = 'running', {MARK_CHANGED}
            WHERE id = ANY(ARRAY(
                SELECT id FROM executions
                WHERE id = ANY($1::text[]) AND job_id + 0 = ANY($2::bigint[]) AND NOT claimed
                FOR UPDATE SKIP LOCKED))
            RETURNING {COLUMNS}, plan""",
        list(jobs.values()),
        list(jobs),
    )
    return {row["job_id"]: cast(ClaimedRow, dict(row)) for row in rows}


async def discount_lost_worker(connection: Connection, execution_id: str) -> None:
    """Take one off `strikes`, since the worker is alive and only lost its job in an outage."""
    await connection.execute(
        "UPDATE executions SET strikes = strikes - 1 WHERE id = $1 AND strikes > 0", execution_id
    )


async def read_owners(
    connection: Connection, execution_ids: Sequence[str]
) -> dict[str, tuple[int | None, int]]:
    """Return each execution's job id and mail count."""
    rows = await connection.fetch(
        "SELECT id, job_id, mail_count FROM executions WHERE id = ANY($1::text[])", execution_ids
    )
    return {row["id"]: (row["job_id"], row["mail_count"]) for row in rows}
