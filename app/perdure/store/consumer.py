"""Taking jobs from the queue: PgQueuer's manager, made to outlast outages and to ask less often."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar, cast
from uuid import UUID

from pgqueuer import Job, Queries, QueueManager, RetryRequested
from pgqueuer.core import buffers
from pgqueuer.core.tm import TaskManager

from perdure.runtime.core import clock, codec
from perdure.store import queue
from perdure.store.database import Connection, Database, Pool
from perdure.store.leases import LeaseKeeper
from perdure.store.listener import Listener

T = TypeVar("T")
log = logging.getLogger(__name__)

POLL, LEAST_POLL = timedelta(seconds=1), timedelta(seconds=0.1)
BATCH = 16
GATHER_SECONDS = 0.01
"""After a dequeue that gave several jobs, so that the next gives more."""
OUTCOME_SECONDS = 0.1
MAX_DELIVERIES = 10
"""Of a job that raises. The pauses between them double from FIRST_RETRY."""
FIRST_RETRY = timedelta(seconds=1)
LAST_RESORT_RETRY = timedelta(hours=1)
_NOTICE = """{"type": "table_changed_event", "channel": "", "operation": "insert", "table": "",
              "sent_at": "2000-01-01T00:00:00Z"}"""


class Postponed(Exception):
    """Raised by a handler that leaves its job for a newer worker, however long that takes."""


@dataclass(frozen=True)
class Handlers:
    run: Callable[[str, int, bool], Awaitable[None]]
    """Takes the execution's id, the job's id, and whether it is suspected of killing workers."""
    timer: Callable[[str, str], Awaitable[None]]
    """Takes the execution's id and the timer's topic."""
    upkeep: Callable[[int, int], Awaitable[None]]
    """Takes the workspace's id and the job's id."""
    give_up: Callable[[str, int | None], Awaitable[None]]
    """Takes the id of an execution whose job keeps raising, and that job's id if it is a run."""


class Consumer:
    """Hands jobs to a worker until `stop`."""

    def __init__(
        self, database: Database, listener: Listener, lease_seconds: float, capacity: int
    ) -> None:
        self._database, self._listener = database, listener
        self._lease, self._capacity = timedelta(seconds=lease_seconds), capacity
        self._shutdown = asyncio.Event()
        self._manager: _Manager | None = None

    @property
    def id(self) -> UUID | None:
        """Under which it holds jobs. None unless it is taking them."""
        return (
            self._manager.queue_manager_id
            if self._manager and not self._shutdown.is_set()
            else None
        )

    def bring(self, execution_id: str, job_id: int) -> None:
        """A run that was enqueued as already this consumer's. It is then like any that it took."""
        assert self._manager
        times = dict.fromkeys(("created", "updated", "heartbeat", "execute_after"), clock.now())
        job: dict[str, object] = {
            "id": job_id,
            "priority": 0,
            "status": "picked",
            "entrypoint": "run",
            "headers": None,
        }
        job |= {"payload": queue.run_payload(execution_id), "queue_manager_id": self.id}
        self._manager.queries.brought.append(Job.model_validate(job | times))
        self._manager.queries.driver.wake()

    def stop(self) -> None:
        """Take no more jobs. `run` returns when the handlers have; cancelling it deletes jobs."""
        self._shutdown.set()

    async def run(self, handlers: Handlers, is_alive: Callable[[], bool]) -> None:
        """Keep each job's lease for as long as `is_alive`, which another thread calls, says so."""
        # A pool of its own, so that a busy API cannot delay the queue.
        # Its commits need not wait for the disk: losing one only delivers a job again, and nothing
        # is done with a job before a commit that does wait, and so flushes those before it.
        pool = await self._database.direct_pool(3, lazy_commits=True)
        driver = _PatientDriver(self._database, pool, self._listener)
        manager = self._manager = _Manager(_Queries(driver, self._room))
        manager.shutdown = self._shutdown

        for kind in ("run", "timer", "upkeep"):
            manager.entrypoint(kind, on_failure="hold")(partial(_deliver, handlers))
        leases = LeaseKeeper(
            self._database.direct_address,
            self._lease.total_seconds(),
            manager.queue_manager_id,
            lambda: list(manager.job_context),
            is_alive,
        )
        with leases.running():
            await manager.run(
                dequeue_timeout=POLL,
                batch_size=max(1, min(BATCH, self._capacity // 2)),
                heartbeat_timeout=self._lease,
                log_aggregation_interval=timedelta(0),
            )

    def _room(self) -> int:
        """By what runs here. PgQueuer's own limit counts the rows that bear this consumer's id.

        After a lost answer or a crash of Postgres, some of those are running nowhere. If they
        filled it, it would never dequeue again, and so never take even them back.
        """
        assert self._manager
        return self._capacity - len(self._manager.job_context)


class _Manager(QueueManager):
    queries: "_Queries"

    async def _effective_dequeue_timeout(self, dequeue_timeout: timedelta) -> timedelta:
        return timedelta(seconds=await self.queries.until_next_look(list(self.entrypoint_registry)))

    async def _dispatch(
        self, job: Job, jbuff: Any, hbuff: Any, heartbeat_timeout: timedelta
    ) -> None:
        """Send no heartbeats from the event loop. The LeaseKeeper does, from its thread."""
        await super()._dispatch(job, jbuff, hbuff, timedelta(0))

    async def _run_periodic_health_check(self, interval: timedelta = POLL) -> None:
        """The Listener probes its own connection, and without a commit."""


@dataclass
class _Outcomes(buffers.JobStatusLogBuffer):
    """Written soon after a job ends. PgQueuer's own looks ten times a second, even when idle."""

    timeout: timedelta = field(default=timedelta(seconds=5), kw_only=True)
    """Its own look only repeats a write that failed."""
    _is_due: bool = False

    async def add(self, item: Any) -> None:
        await super().add(item)
        if not self._is_due:
            self._is_due = True
            self.add_task(asyncio.create_task(self._flush_soon()))

    async def _flush_soon(self) -> None:
        await asyncio.sleep(OUTCOME_SECONDS)
        self._is_due = False
        await self.flush()


buffers.JobStatusLogBuffer = _Outcomes  # type: ignore[misc]  # the manager takes no other


class _Queries(Queries):
    """Asks Postgres only when there is news, or a job is due. PgQueuer asks five times a job."""

    driver: "_PatientDriver"

    def __init__(self, driver: "_PatientDriver", room: Callable[[], int]) -> None:
        super().__init__(driver)
        self._room = room
        self.brought: list[Job] = []
        self._next_look, self._is_busy = 0.0, False

    async def dequeue(self, batch_size: int, *others: Any, **named: Any) -> list[Job]:
        jobs, self.brought = self.brought, []
        if not jobs and (self.driver.has_news or self._next_look <= time.monotonic()):
            if self._is_busy:
                await asyncio.sleep(GATHER_SECONDS)
            self.driver.has_news = False
            if (wanted := min(batch_size, self._room())) > 0:
                jobs = await super().dequeue(wanted, *others, **named)
            self._next_look = 0 if len(jobs) == batch_size else math.inf
            self._is_busy = 1 < len(jobs) < batch_size
        return jobs

    async def until_next_look(self, kinds: list[str]) -> float:
        """At most POLL, since nothing announces a job whose worker has gone silent."""
        if self._next_look == math.inf:
            [row] = await self.driver.fetch(
                """SELECT min(first) - now() AS due_in FROM unnest($1::text[]) AS kind, LATERAL (
                       SELECT min(execute_after) AS first FROM pgqueuer
                       WHERE entrypoint = kind AND status = 'queued') AS earliest""",
                kinds,
            )
            due_in = POLL if row["due_in"] is None else cast(timedelta, row["due_in"])
            self._next_look = time.monotonic() + min(POLL, max(due_in, LEAST_POLL)).total_seconds()
        has_work = self.brought or self.driver.has_news
        return 0 if has_work else max(0.001, self._next_look - time.monotonic())


async def _deliver(handlers: Handlers, job: Job) -> None:
    try:
        await _handle(handlers, job)
    except Postponed as reason:
        if job.attempts % queue.POSTPONEMENTS_PER_WARNING == 0:
            log.warning("%s", reason)
        raise RetryRequested(queue.compute_postponement(job.attempts)) from None
    except Exception as error:
        deliveries = job.attempts + 1
        log.exception("The %s job %d failed at delivery %d", job.entrypoint, job.id, deliveries)
        if deliveries < MAX_DELIVERIES:
            raise RetryRequested(FIRST_RETRY * 2**job.attempts) from error
        if not await _give_up(handlers, job):
            raise RetryRequested(LAST_RESORT_RETRY) from error


async def _handle(handlers: Handlers, job: Job) -> None:
    payload = codec.loads(job.payload or b"")
    if job.entrypoint == "run":
        await handlers.run(payload[0], job.id, payload[1])
    elif job.entrypoint == "timer":
        await handlers.timer(payload[0], payload[1])
    else:
        await handlers.upkeep(payload, job.id)


async def _give_up(handlers: Handlers, job: Job) -> bool:
    """Fail the job's execution. False if it has none or that fails too, so the job must stay."""
    if job.entrypoint == "upkeep":
        return False
    try:
        execution_id = codec.loads(job.payload or b"")[0]
        await handlers.give_up(execution_id, job.id if job.entrypoint == "run" else None)
    except Exception:
        log.exception("The execution of job %d could not be ended", job.id)
        return False
    return True


class _PatientDriver:
    """PgQueuer's own drivers end its loop at the first lost connection, and never LISTEN again."""

    def __init__(self, database: Database, pool: Pool, listener: Listener) -> None:
        self._database, self._pool, self._listener = database, pool, listener
        self.shutdown = asyncio.Event()
        self.tm = TaskManager()
        self.has_news = False
        """Whether a job has been enqueued since the last dequeue began."""
        self._forwarders: dict[Callable[[str], None], Callable[[str], None]] = {}

    def wake(self) -> None:
        for callback in self._forwarders:
            callback(_NOTICE)

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        rows = await self._ask(lambda connection: connection.fetch(query, *args))
        return [dict(row) for row in rows]

    async def execute(self, query: str, *args: object) -> str:
        return await self._ask(lambda connection: connection.execute(query, *args))

    async def _ask(self, statement: Callable[[Connection], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with self._database.connection(self._pool) as connection:
                return await statement(connection)

        return await self._database.retry_on_outage(attempt)

    async def notify(self, channel: str, payload: str) -> None:
        await self.execute("SELECT pg_notify($1, $2)", channel, payload)

    async def add_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        def forward(payload: str) -> None:
            """PgQueuer dequeues once for each notice, however many have piled up."""
            if "table_changed_event" not in payload:
                callback(payload)
            elif not self.has_news:
                self.has_news = True
                callback(payload)

        self._forwarders[callback] = forward
        self._listener.add(channel, forward)

    async def remove_listener(self, channel: str, callback: Callable[[str], None]) -> None:
        self._listener.remove(channel, self._forwarders.pop(callback))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
