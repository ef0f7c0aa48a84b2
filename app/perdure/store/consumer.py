"""Taking jobs from the queue: PgQueuer's manager, made to outlast outages and to ask less often."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, Self, cast

from pgqueuer import Job, Queries, QueueManager, RetryRequested
from pgqueuer.core.tm import TaskManager

from perdure.runtime.core import codec
from perdure.store.database import Database, Pool
from perdure.store.listener import Listener

log = logging.getLogger(__name__)

POLL = timedelta(seconds=1)
BATCH = 16

OnRun = Callable[[str, int, bool], Awaitable[None]]
"""Takes the execution's id, the job's id, and whether it is suspected of killing workers."""
OnTimer = Callable[[str, str], Awaitable[None]]
"""Takes the execution's id and the timer's topic."""
OnUpkeep = Callable[[int, int], Awaitable[None]]
"""Takes the workspace's id and the job's id."""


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
        manager = _Manager(_Queries(driver))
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


class _Queries(Queries):
    driver: "_PatientDriver"
    _took_the_last = False

    async def dequeue(self, batch_size: int, *others: Any, **named: Any) -> list[Job]:
        """PgQueuer asks until it gets nothing. After a short batch, there is no need to."""
        jobs: list[Job] = []
        if self.driver.take_news() or not self._took_the_last:
            jobs = await super().dequeue(batch_size, *others, **named)
        self._took_the_last = 0 < len(jobs) < batch_size
        return jobs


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
        self._has_news = False
        self._forwarders: dict[Callable[[str], None], Callable[[str], None]] = {}

    def take_news(self) -> bool:
        """Whether the queue has changed since this was last asked."""
        had_news, self._has_news = self._has_news, False
        return had_news

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        rows = await self._database.persistently(lambda: self._pool.fetch(query, *args))
        return [dict(row) for row in rows]

    async def execute(self, query: str, *args: object) -> str:
        return await self._database.persistently(lambda: self._pool.execute(query, *args))

    async def notify(self, channel: str, payload: str) -> None:
        await self.execute("SELECT pg_notify($1, $2)", channel, payload)

    async def add_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        def forward(payload: str) -> None:
            """PgQueuer dequeues once for each notice, however many have piled up."""
            if "table_changed_event" not in payload:
                callback(payload)
            elif not self._has_news:
                self._has_news = True
                callback(payload)

        self._forwarders[callback] = forward
        self._listener.add(channel, forward)

    async def remove_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        self._listener.remove(channel, self._forwarders.pop(callback))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
