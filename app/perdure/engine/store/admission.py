"""When an execution that is ready to run gets its job.

Usually at once. But the job queue is first come, first served, so the executions of a tenant that
is busy or capped are `held`: they wait in that tenant's own queue, with no job, until a worker's
dispatcher lets them through (`worker/dispatcher.py`).
"""

from collections.abc import Mapping
from typing import NamedTuple

from perdure.db.database import Connection
from perdure.db.notices import Notice, notify_after_commit
from perdure.engine.queue import jobs
from perdure.engine.store import tenants

CHANNEL = "perdure_held"
BUSY_JOBS = 50
"""A tenant is busy once this many of its executions have jobs."""
SUSPECT_LOST_WORKERS = 2
FATAL_LOST_WORKERS = 5
"""Limits on the column `strikes`, which counts the workers lost since the last finished step."""
_DISPATCHING = int.from_bytes(b"dispatch")


class TenantQueue(NamedTuple):
    """How many of a tenant's executions are held, and how many are running."""

    tenant: str
    held: int
    running: int
    """Counting those whose job no worker has taken yet."""


def must_hold_sql(tenant: str) -> str:
    """Return SQL for one row with `held`. If that is true, call `announce_held`."""
    return f"""
    SELECT EXISTS (SELECT FROM executions WHERE tenant = {tenant} AND held)
        OR EXISTS (SELECT FROM executions WHERE tenant = {tenant} AND job_id IS NOT NULL
                   ORDER BY job_id OFFSET {BUSY_JOBS - 1} LIMIT 1)
        OR coalesce(({tenants.limits_sql("is_capped", tenant)}), false) AS held"""


def announce_held(connection: Connection) -> None:
    """Wake the dispatchers after the commit."""
    notify_after_commit(connection, Notice(CHANNEL))


async def enqueue_or_hold(
    connection: Connection, tenant: str, execution_id: str, strikes: int = 0
) -> None:
    """Enqueue a new job for the locked execution, or hold it. Either fences its old job."""
    if await connection.fetchval(must_hold_sql("$1"), tenant):
        await connection.execute(
            """UPDATE executions SET held = true, job_id = NULL, claimed = false, strikes = $2
               WHERE id = $1""",
            execution_id,
            strikes,
        )
        announce_held(connection)
    else:
        await requeue(connection, execution_id, strikes)


async def requeue(connection: Connection, execution_id: str, strikes: int) -> int:
    """Enqueue a new job for the locked execution, which fences the old one, and return its id."""
    job_id: int = await connection.fetchval(
        f"""WITH job AS ({jobs.enqueue_run_sql("$2")})
            UPDATE executions e SET job_id = job.id, held = false, claimed = false, strikes = $3
            FROM job WHERE e.id = $1 RETURNING job.id""",
        execution_id,
        jobs.encode_run_payload(execution_id, suspect=strikes >= SUSPECT_LOST_WORKERS),
        strikes,
    )
    jobs.announce(connection)
    return job_id


async def is_any_held(connection: Connection) -> bool:
    return bool(await connection.fetchval("SELECT true FROM executions WHERE held LIMIT 1"))


async def try_lock_dispatching(connection: Connection) -> bool:
    """Take the dispatchers' lock, or return False. Two at once would fill the same slot."""
    return bool(await connection.fetchval("SELECT pg_try_advisory_xact_lock($1)", _DISPATCHING))


async def list_tenant_queues(connection: Connection, most: int) -> list[TenantQueue]:
    """List the tenants' queues, oldest first. Each is counted no further than `most`."""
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


async def release(connection: Connection, slots: Mapping[str, int]) -> None:
    """Enqueue jobs for the first so many of each tenant's queue."""
    rows = await connection.fetch(
        """SELECT id, strikes FROM unnest($1::text[], $2::int[]) AS given (name, places), LATERAL (
               SELECT id, strikes FROM executions WHERE tenant = name AND held
               ORDER BY id LIMIT places FOR UPDATE SKIP LOCKED) AS first""",
        list(slots),
        list(slots.values()),
    )
    job_ids = await jobs.enqueue_runs(
        connection, {id: strikes >= SUSPECT_LOST_WORKERS for id, strikes in rows}
    )
    await connection.execute(
        """UPDATE executions e SET held = false, job_id = given.job_id
           FROM unnest($1::text[], $2::bigint[]) AS given (id, job_id)
           WHERE e.id = ANY($1) AND e.id = given.id""",
        list(job_ids),
        list(job_ids.values()),
    )
