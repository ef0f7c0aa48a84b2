"""Taking jobs from the queue, and deciding what becomes of one that raises."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from uuid import UUID

from pgqueuer import Job, RetryRequested

from perdure.core import codec
from perdure.core.backoff import Backoff
from perdure.db.database import Database
from perdure.db.listener import Listener
from perdure.engine.queue import jobs as queue
from perdure.engine.queue.leases import LeaseRenewer
from perdure.engine.queue.pgqueuer_internals import (
    POLL,
    SETTINGS,
    LazyQueries,
    Manager,
    ReconnectingDriver,
)

log = logging.getLogger(__name__)

BATCH = 16
MAX_DELIVERIES = 10
"""How often a job that raises is delivered. The pauses between them double from FIRST_RETRY."""
FIRST_RETRY = timedelta(seconds=1)
LAST_RESORT_RETRY = timedelta(hours=1)


class Postponed(Exception):
    """A handler's request to leave its job for a newer worker, however long that takes."""


@dataclass(frozen=True)
class Handlers:
    """What a worker does with each kind of job."""

    run: Callable[[str, int, bool], Awaitable[None]]
    """Takes the execution's id, the job's id, and whether it is suspected of killing workers."""
    timer: Callable[[str, str], Awaitable[None]]
    """Takes the execution's id and the timer's topic."""
    index_workspace: Callable[[int, int], Awaitable[None]]
    """Takes the workspace's id and the job's id."""
    give_up: Callable[[str, int | None], Awaitable[None]]
    """Takes the id of an execution whose job keeps raising, and that job's id if it is a run."""


class Consumer:
    """The queue's client, which hands jobs to a worker until `stop`."""

    def __init__(
        self, database: Database, listener: Listener, lease_seconds: float, capacity: int
    ) -> None:
        self._database = database
        self._listener = listener
        self._lease = timedelta(seconds=lease_seconds)
        self._capacity = capacity
        self._shutdown = asyncio.Event()
        self._manager: Manager | None = None

    @property
    def id(self) -> UUID | None:
        """The id under which it holds jobs, or None unless it is taking them."""
        if self._manager is None or self._shutdown.is_set():
            return None
        return self._manager.queue_manager_id

    def add_claimed_run(self, execution_id: str, job_id: int) -> None:
        """Run a job that was enqueued as already this consumer's, like any that it dequeued."""
        assert self._manager
        self._manager.add_claimed(job_id, queue.encode_run_payload(execution_id))

    def stop(self) -> None:
        """Take no more jobs. `run` returns when the handlers have; cancelling it deletes jobs."""
        self._shutdown.set()

    async def run(self, handlers: Handlers, is_alive: Callable[[], bool]) -> None:
        """Keep each job's lease for as long as `is_alive`, which another thread calls, says so."""
        # A pool of its own, so that a busy API cannot delay the queue.
        # Its commits need not wait for the disk: losing one only delivers a job again, and nothing
        # is done with a job before a commit that does wait, and so flushes those before it.
        pool = await self._database.open_direct_pool(3, lazy_commits=True)
        driver = ReconnectingDriver(self._database, pool, self._listener)
        manager = Manager(LazyQueries(driver, self._count_free_slots), SETTINGS.channel)
        self._manager = manager
        manager.shutdown = self._shutdown

        for kind in ("run", "timer", queue.INDEX_ENTRYPOINT):
            manager.entrypoint(kind, on_failure="hold")(partial(_deliver, handlers))
        leases = LeaseRenewer(
            self._database.direct_address,
            self._lease.total_seconds(),
            manager.queue_manager_id,
            lambda: manager.running_jobs,
            is_alive,
        )
        with leases.run_in_thread():
            await manager.run(
                dequeue_timeout=POLL,
                batch_size=max(1, min(BATCH, self._capacity // 2)),
                heartbeat_timeout=self._lease,
                log_aggregation_interval=timedelta(0),
            )

    def _count_free_slots(self) -> int:
        """Return the capacity less the jobs that are running here.

        PgQueuer's own limit counts the rows that bear this consumer's id.

        After a lost answer or a crash of Postgres, some of those are running nowhere. If they
        filled it, it would never dequeue again, and so never take even them back.
        """
        assert self._manager
        return self._capacity - len(self._manager.running_jobs)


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
            pause = Backoff(FIRST_RETRY.total_seconds()).pause_after(deliveries)
            raise RetryRequested(timedelta(seconds=pause)) from error
        if not await _give_up(handlers, job):
            raise RetryRequested(LAST_RESORT_RETRY) from error


async def _handle(handlers: Handlers, job: Job) -> None:
    payload = codec.loads(job.payload or b"")
    if job.entrypoint == "run":
        await handlers.run(payload[0], job.id, payload[1])
    elif job.entrypoint == "timer":
        await handlers.timer(payload[0], payload[1])
    else:
        await handlers.index_workspace(payload, job.id)


async def _give_up(handlers: Handlers, job: Job) -> bool:
    """Fail the job's execution. False if it has none or that fails too, so the job must stay."""
    if job.entrypoint == queue.INDEX_ENTRYPOINT:
        return False
    try:
        execution_id = codec.loads(job.payload or b"")[0]
        await handlers.give_up(execution_id, job.id if job.entrypoint == "run" else None)
    except Exception:
        log.exception("The execution of job %d could not be ended", job.id)
        return False
    return True
