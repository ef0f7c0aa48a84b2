"""Enqueueing and cancelling jobs, in PgQueuer's tables.

A `run` job is one worker's run of one execution, and its id is that run's fence. PgQueuer delivers,
heartbeats and redelivers. It does not fence, and it acknowledges by job id alone, so a stalled
worker that wakes would delete a job that another has taken over. Hence each job id executes at
most once: a redelivered job only enqueues its successor (see `worker/takeover.py`).
"""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, cast
from uuid import UUID

from pgqueuer import AsyncpgDriver, Queries

from perdure.core import clock, codec
from perdure.core.backoff import Backoff
from perdure.core.ids import derived_id
from perdure.db.database import Connection
from perdure.db.notices import notify_after_commit
from perdure.engine.queue.pgqueuer_internals import NEW_JOBS, list_query_builders

INDEX_ENTRYPOINT = "upkeep"
"""The stored name of the job that embeds a workspace's passages, or purges a deleted one."""
PRUNED_AT_ONCE = 5000
FIRST_POSTPONEMENT = 0.25
LONGEST_POSTPONEMENT = 30.0
POSTPONEMENTS_PER_WARNING = 100
# A job that is locked is being acknowledged or taken over. The commit need not wait for the disk.
RENEW_LEASES_SQL = """UPDATE pgqueuer SET heartbeat = now() WHERE id = ANY(ARRAY(
                SELECT id FROM pgqueuer WHERE id = ANY($1::bigint[]) AND queue_manager_id = $2
                FOR UPDATE SKIP LOCKED))
            RETURNING set_config('synchronous_commit', 'off', true)"""


def encode_run_payload(execution_id: str, *, suspect: bool = False) -> bytes:
    return codec.encode([execution_id, suspect])


def enqueue_run_sql(payload: str, consumer_id: str = "NULL::uuid") -> str:
    """Return SQL that enqueues a run and returns its `id`, to use in a larger statement.

    `payload` ends a select list, and so may go on with FROM and WHERE. Where `consumer_id` is not
    null, the job is that consumer's at once, and it must be told (`Consumer.add_claimed_run`).
    Otherwise call `announce`.
    """
    status = f"CASE WHEN {consumer_id} IS NULL THEN 'queued' ELSE 'picked' END::pgqueuer_status"
    return f"""INSERT INTO pgqueuer (priority, status, queue_manager_id, entrypoint, payload)
               SELECT 0, {status}, {consumer_id}, 'run', {payload} RETURNING id, payload"""


def announce(connection: Connection) -> None:
    """Tell the workers, after the commit, that there are new jobs."""
    notify_after_commit(connection, NEW_JOBS)


async def enqueue_runs(connection: Connection, suspected: Mapping[str, bool]) -> dict[str, int]:
    """Enqueue a run for each execution, and return the jobs' ids by the executions'."""
    ids = {encode_run_payload(id, suspect=suspect): id for id, suspect in suspected.items()}
    rows = await connection.fetch(enqueue_run_sql("unnest($1::bytea[])"), list(ids))
    announce(connection)
    return {ids[row["payload"]]: row["id"] for row in rows}


def compute_postponement(earlier: int) -> timedelta:
    """Return the delay of a job that has been postponed `earlier` times in a row."""
    backoff = Backoff(FIRST_POSTPONEMENT, LONGEST_POSTPONEMENT)
    return timedelta(seconds=backoff.pause_after(earlier + 1))


async def postpone(connection: Connection, job_id: int, earlier_job_id: int) -> int:
    """Delay a job twice as long as the one that it replaces. Return the count of such delays."""
    sql = "SELECT (headers ->> 'postponed')::int FROM pgqueuer WHERE id = $1"
    earlier: int = await connection.fetchval(sql, earlier_job_id) or 0
    await connection.execute(
        """UPDATE pgqueuer SET execute_after = now() + $2,
               headers = jsonb_build_object('postponed', $3::int) WHERE id = $1""",
        job_id,
        compute_postponement(earlier),
        earlier + 1,
    )
    return earlier + 1


async def list_upcoming_runs(
    connection: Connection, consumer_id: UUID | None, begun: Collection[int], most: int
) -> set[int]:
    """Return the jobs that are due, and those on their way from it to this consumer's worker.

    A job stays its consumer's for a moment after its end. Only its execution tells the two apart.
    """
    jobs = await connection.fetchval(
        """SELECT ARRAY(SELECT id FROM pgqueuer
                        WHERE entrypoint = 'run' AND status = 'queued' AND execute_after <= now()
                        LIMIT $3)
               || ARRAY(SELECT id FROM pgqueuer job
                        WHERE queue_manager_id = $1 AND entrypoint = 'run'
                            AND id NOT IN (SELECT unnest($2::bigint[]))
                            AND id = (SELECT job_id FROM executions
                                      WHERE id = convert_from(job.payload, 'UTF8')::json ->> 0))""",
        consumer_id,
        list(begun),
        most,
    )
    return set(jobs)


async def enqueue_timer(
    connection: Connection, execution_id: str, topic: str, at: datetime
) -> None:
    """Enqueue a timer that fires at that time.

    PgQueuer's `enqueue` counts from the transaction's start, and so would fire early.
    """
    await connection.execute(
        """INSERT INTO pgqueuer (priority, status, entrypoint, payload, dedupe_key, execute_after)
           VALUES (1, 'queued', 'timer', $1, $2, clock_timestamp() + $3)""",
        codec.encode([execution_id, topic]),
        derived_id("timer", execution_id, topic),
        at - clock.now(),
    )
    announce(connection)


async def cancel_timer(connection: Connection, execution_id: str, topic: str) -> None:
    """Cancel a timer. One that is firing already goes on, which is harmless."""
    sql = "DELETE FROM pgqueuer WHERE dedupe_key = $1 AND status = 'queued'"
    await connection.execute(sql, derived_id("timer", execution_id, topic))


async def cancel_all_timers(connection: Connection, execution_ids: Collection[str]) -> None:
    """Delete timers by their payloads, `["ID","TOPIC"]`, which an index holds in this form."""
    await connection.execute(
        """DELETE FROM pgqueuer WHERE entrypoint = 'timer' AND status = 'queued'
               AND split_part(encode(payload, 'escape'), '"', 2) = ANY($1::text[])""",
        execution_ids,
    )


async def enqueue_indexing(connection: Connection, workspace_id: int, seconds: float) -> int:
    payload = codec.encode(workspace_id)
    delay = timedelta(seconds=seconds)
    [job_id] = await _make_queries(connection).enqueue(
        INDEX_ENTRYPOINT, payload, -1, execute_after=delay
    )
    announce(connection)
    return job_id


def job_exists_sql(job_id: str) -> str:
    return f"EXISTS (SELECT FROM pgqueuer job WHERE job.id = {job_id})"


async def find_orphans(connection: Connection) -> list[tuple[str, int]]:
    """Return the executions whose job is gone, each with that job's id."""
    rows = await connection.fetch(
        f"""SELECT id, job_id FROM executions e
            WHERE job_id IS NOT NULL AND NOT {job_exists_sql("e.job_id")}"""
    )
    return [(row["id"], row["job_id"]) for row in rows]


async def requeue_and_prune(connection: Connection) -> None:
    """Requeue jobs that PgQueuer set aside, and prune its log, which it never does."""
    queries = _make_queries(connection)
    if held := await queries.list_failed_jobs():
        await queries.requeue_jobs([job.id for job in held])
    prune = f"""DELETE FROM pgqueuer_log WHERE id = ANY(ARRAY(
                    SELECT id FROM pgqueuer_log WHERE created < now() - interval '1 hour'
                    LIMIT {PRUNED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
    while await connection.execute(prune) == f"DELETE {PRUNED_AT_ONCE}":
        pass


def _make_queries(connection: Connection) -> Queries:
    return Queries(AsyncpgDriver(cast(Any, connection)), **list_query_builders())
