"""When an execution that is ready to run gets its job.

Usually at once. But the job queue is first come, first served, so the executions of a tenant that
is busy or capped are `held`: they stand in that tenant's own line, with no job, until a worker's
dispatcher lets them through (`worker/dispatcher.py`).
"""

from collections.abc import Mapping
from typing import NamedTuple

from perdure.db.database import Connection
from perdure.engine.queue import jobs
from perdure.engine.store import tenants

CHANNEL = "perdure_held"
FREE_PLACES = 50
"""A tenant is busy once this many of its executions have jobs."""
SUSPECT_STRIKES = 2
FATAL_STRIKES = 5
_DISPATCHING = int.from_bytes(b"dispatch")


class TenantQueue(NamedTuple):
    tenant: str
    held: int
    running: int
    """Counting those whose job no worker has taken yet."""


def verdict_sql(tenant: str) -> str:
    """Gives one row with `held`, and wakes the dispatchers if that is true."""
    return f"""
    SELECT CASE WHEN held THEN pg_notify('{CHANNEL}', '') IS NOT NULL ELSE false END AS held FROM (
        SELECT EXISTS (SELECT FROM executions WHERE tenant = {tenant} AND held)
            OR EXISTS (SELECT FROM executions WHERE tenant = {tenant} AND job_id IS NOT NULL
                       ORDER BY job_id OFFSET {FREE_PLACES - 1} LIMIT 1)
            OR coalesce(({tenants.limits_sql("is_capped", tenant)}), false) AS held
        OFFSET 0) AS judged"""


async def enter(connection: Connection, tenant: str, execution_id: str, strikes: int = 0) -> None:
    """Under the row lock: give it a new job, or hold it. Either fences the job that it had."""
    if await connection.fetchval(verdict_sql("$1"), tenant):
        await connection.execute(
            """UPDATE executions SET held = true, job_id = NULL, claimed = false, strikes = $2
               WHERE id = $1""",
            execution_id,
            strikes,
        )
    else:
        await requeue(connection, execution_id, strikes)


async def requeue(connection: Connection, execution_id: str, strikes: int) -> int:
    """Give the locked execution a new job, which fences the old one, and return its id."""
    job_id: int = await connection.fetchval(
        f"""WITH job AS ({jobs.enqueue_run_sql("$2")})
            UPDATE executions e SET job_id = job.id, held = false, claimed = false, strikes = $3
            FROM job WHERE e.id = $1 RETURNING job.id""",
        execution_id,
        jobs.run_payload(execution_id, suspect=strikes >= SUSPECT_STRIKES),
        strikes,
    )
    return job_id


async def any_held(connection: Connection) -> bool:
    return bool(await connection.fetchval("SELECT true FROM executions WHERE held LIMIT 1"))


async def begin_dispatching(connection: Connection) -> bool:
    """False if another transaction is at it. One at a time, or two would fill the same place."""
    return bool(await connection.fetchval("SELECT pg_try_advisory_xact_lock($1)", _DISPATCHING))


async def lines(connection: Connection, most: int) -> list[TenantQueue]:
    """Oldest first. Each is counted no further than `most`."""
    rows = await connection.fetch(
        """WITH RECURSIVE heads AS (
               (SELECT tenant, id FROM executions WHERE held ORDER BY tenant, id LIMIT 1)
               UNION ALL SELECT next.* FROM heads, LATERAL (
                   SELECT tenant, id FROM executions WHERE held AND tenant > heads.tenant
                   ORDER BY tenant, id LIMIT 1) AS next)
           SELECT tenant,
               (SELECT count(*) FROM (
                   SELECT FROM executions WHERE tenant = heads.tenant AND held LIMIT $1) AS line),
               (SELECT count(*) FROM executions WHERE tenant = heads.tenant AND job_id IS NOT NULL)
           FROM heads ORDER BY id""",
        most,
    )
    return [TenantQueue(*row) for row in rows]


async def release(connection: Connection, places: Mapping[str, int]) -> None:
    """Give jobs to the first so many of each tenant's line."""
    rows = await connection.fetch(
        """SELECT id, strikes FROM unnest($1::text[], $2::int[]) AS given (name, places), LATERAL (
               SELECT id, strikes FROM executions WHERE tenant = name AND held
               ORDER BY id LIMIT places FOR UPDATE SKIP LOCKED) AS first""",
        list(places),
        list(places.values()),
    )
    job_ids = await jobs.enqueue_runs(
        connection, {id: strikes >= SUSPECT_STRIKES for id, strikes in rows}
    )
    await connection.execute(
        """UPDATE executions e SET held = false, job_id = given.job_id
           FROM unnest($1::text[], $2::bigint[]) AS given (id, job_id)
           WHERE e.id = ANY($1) AND e.id = given.id""",
        list(job_ids),
        list(job_ids.values()),
    )
