"""The job queue: PgQueuer, which nothing else imports.

A `run` job is one stretch of one execution, and its id is that stretch's fence. PgQueuer delivers,
heartbeats and redelivers. It does not fence, and it acknowledges by job id alone, so a stalled
worker that wakes would delete a job that another has taken over. Hence each job id executes at
most once: a redelivered job only enqueues its successor (see `claims.py`).
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Self, cast

from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager, RetryRequested
from pgqueuer.core.tm import TaskManager

from perdure.runtime.core import clock, codec
from perdure.runtime.core.ids import derived_id
from perdure.store.database import Connection, Database, Pool
from perdure.store.listener import Listener

log = logging.getLogger(__name__)

POLL = timedelta(seconds=1)
BATCH = 16
PRUNED_AT_ONCE = 5000

OnRun = Callable[[str, int, bool], Awaitable[None]]
"""Takes the execution's id, the job's id, and whether it is suspected of killing workers."""
OnTimer = Callable[[str, str], Awaitable[None]]
"""Takes the execution's id and the timer's topic."""
OnUpkeep = Callable[[int, int], Awaitable[None]]
"""Takes the workspace's id and the job's id."""


def run_payload(execution_id: str, *, suspect: bool = False) -> bytes:
    return codec.encode([execution_id, suspect])


def enqueue_run_sql(payload: str) -> str:
    """To use in a larger statement, which saves a transaction's round trips. It gives an `id`.

    `payload` ends a select list, and so may go on with FROM and WHERE.
    """
    return f"""INSERT INTO pgqueuer (priority, status, entrypoint, payload)
               SELECT 0, 'queued', 'run', {payload} RETURNING id, payload"""


async def enqueue_runs(connection: Connection, suspected: Mapping[str, bool]) -> dict[str, int]:
    """From executions' ids to their jobs'."""
    ids = {run_payload(id, suspect=suspect): id for id, suspect in suspected.items()}
    rows = await connection.fetch(enqueue_run_sql("unnest($1::bytea[])"), list(ids))
    return {ids[row["payload"]]: row["id"] for row in rows}


async def count_untaken_runs(connection: Connection, most: int) -> int:
    sql = """SELECT count(*) FROM (SELECT FROM pgqueuer
                 WHERE entrypoint = 'run' AND status = 'queued' LIMIT $1) AS untaken"""
    return int(await connection.fetchval(sql, most))


async def enqueue_timer(
    connection: Connection, execution_id: str, topic: str, at: datetime
) -> None:
    payload = codec.encode([execution_id, topic])
    key, delay = derived_id("timer", execution_id, topic), at - clock.now()
    await _queries(connection).enqueue("timer", payload, 1, execute_after=delay, dedupe_key=key)


async def cancel_timer(connection: Connection, execution_id: str, topic: str) -> None:
    """One that is ringing already goes on, which is harmless."""
    sql = "DELETE FROM pgqueuer WHERE dedupe_key = $1 AND status = 'queued'"
    await connection.execute(sql, derived_id("timer", execution_id, topic))


async def enqueue_upkeep(connection: Connection, workspace_id: int, seconds: float) -> int:
    payload, delay = codec.encode(workspace_id), timedelta(seconds=seconds)
    [job_id] = await _queries(connection).enqueue("upkeep", payload, -1, execute_after=delay)
    return job_id


def job_exists_sql(job_id: str) -> str:
    return f"EXISTS (SELECT FROM pgqueuer job WHERE job.id = {job_id})"


async def orphans(connection: Connection) -> list[tuple[str, int]]:
    """Executions whose job is gone, with that job's id."""
    rows = await connection.fetch(
        f"""SELECT id, job_id FROM executions e
            WHERE job_id IS NOT NULL AND NOT {job_exists_sql("e.job_id")}"""
    )
    return [(row["id"], row["job_id"]) for row in rows]


async def tidy(connection: Connection) -> None:
    """Requeue jobs that PgQueuer set aside, and prune its log, which it never does."""
    queries = _queries(connection)
    if held := await queries.list_failed_jobs():
        await queries.requeue_jobs([job.id for job in held])
    prune = f"""DELETE FROM pgqueuer_log WHERE id = ANY(ARRAY(
                    SELECT id FROM pgqueuer_log WHERE created < now() - interval '1 hour'
                    LIMIT {PRUNED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
    while await connection.execute(prune) == f"DELETE {PRUNED_AT_ONCE}":
        pass


def _queries(connection: Connection) -> Queries:
    return Queries(AsyncpgDriver(cast(Any, connection)))


class Consumer:
    """Hands jobs to a worker until `stop`."""

    def __init__(
        self, database: Database, listener: Listener, lease_seconds: float, capacity: int
    ) -> None:
        self._database, self._listener = database, listener
        self._lease, self._capacity = timedelta(seconds=lease_seconds), capacity
        self._shutdown = asyncio.Event()

    def stop(self) -> None:
        """Take no more jobs. `run` returns when the handlers have; cancelling it deletes jobs."""
        self._shutdown.set()

    async def run(self, on_run: OnRun, on_timer: OnTimer, on_upkeep: OnUpkeep) -> None:
        # A pool of its own, so that a busy API cannot delay heartbeats.
        # Its commits need not wait for the disk: losing one only delivers a job again, and nothing
        # is done with a job before a commit that does wait, and so flushes those before it.
        pool = await self._database.direct_pool(3, synchronous_commit="off")
        driver = _PatientDriver(self._database, pool, self._listener)
        manager = _Manager(Queries(driver))
        manager.shutdown = self._shutdown

        @manager.entrypoint("run", on_failure="hold")
        async def run(job: Job) -> None:
            execution_id, suspect = codec.loads(job.payload or b"")
            await _retrying(on_run(execution_id, job.id, suspect))

        @manager.entrypoint("timer", on_failure="hold")
        async def timer(job: Job) -> None:
            await _retrying(on_timer(*codec.loads(job.payload or b"")))

        @manager.entrypoint("upkeep", on_failure="hold")
        async def upkeep(job: Job) -> None:
            await _retrying(on_upkeep(codec.loads(job.payload or b""), job.id))

        await manager.run(
            dequeue_timeout=POLL,
            batch_size=max(1, min(BATCH, self._capacity // 2)),
            max_concurrent_tasks=self._capacity,
            heartbeat_timeout=self._lease,
            log_aggregation_interval=timedelta(0),
        )


class _Manager(QueueManager):
    async def _effective_dequeue_timeout(self, dequeue_timeout: timedelta) -> timedelta:
        """Until the next job is due. PgQueuer asks up to three times, after every job."""
        [row] = await self.queries.driver.fetch(
            """SELECT min(first) - now() AS due_in FROM unnest($1::text[]) AS kind, LATERAL (
                   SELECT min(execute_after) AS first FROM pgqueuer
                   WHERE entrypoint = kind AND status = 'queued') AS earliest""",
            list(self.entrypoint_registry),
        )
        due_in = dequeue_timeout if row["due_in"] is None else cast(timedelta, row["due_in"])
        return min(dequeue_timeout, max(due_in, self.min_dequeue_poll_interval))


async def _retrying(handling: Awaitable[None]) -> None:
    try:
        await handling
    except Exception as error:
        log.exception("A job failed and will be delivered again")
        raise RetryRequested(POLL) from error


class _PatientDriver:
    """PgQueuer's own drivers end its loop at the first lost connection, and never LISTEN again."""

    def __init__(self, database: Database, pool: Pool, listener: Listener) -> None:
        self._database, self._pool, self._listener = database, pool, listener
        self.shutdown = asyncio.Event()
        self.tm = TaskManager()

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        rows = await self._database.persistently(lambda: self._pool.fetch(query, *args))
        return [dict(row) for row in rows]

    async def execute(self, query: str, *args: object) -> str:
        return await self._database.persistently(lambda: self._pool.execute(query, *args))

    async def notify(self, channel: str, payload: str) -> None:
        await self.execute("SELECT pg_notify($1, $2)", channel, payload)

    async def add_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        self._listener.add(channel, callback)

    async def remove_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        self._listener.remove(channel, callback)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
