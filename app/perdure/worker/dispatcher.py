"""Sharing a worker's free slots among the tenants whose executions are held.

Each slot goes to the tenant that has the fewest running. The last tenth of a worker is kept for
tenants that have few, so that a newcomer need not wait for a busy tenant's run to end.
"""

import asyncio
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from perdure.core.errors import Unavailable
from perdure.db.database import Connection, Database
from perdure.db.listener import Listener
from perdure.engine.queue import jobs as queue_jobs
from perdure.engine.queue.consumer import Consumer
from perdure.engine.store import admission
from perdure.engine.store.admission import TenantQueue
from perdure.features.tenants.service import read_limits_and_pause

POLL_SECONDS = 1.0
MIN_INTERVAL_SECONDS = 0.005


class Dispatcher:
    """The loop that gives jobs to held executions as this worker's slots come free."""

    def __init__(
        self, database: Database, listener: Listener, consumer: Consumer, capacity: int
    ) -> None:
        self._database = database
        self._consumer = consumer
        self._capacity = capacity
        self._running: set[int] = set()
        self._reserve = max(1, capacity // 10)
        self._some_are_held = False
        self._stopped = False
        self._wake = asyncio.Event()
        listener.add(admission.CHANNEL, lambda _: self._wake.set())

    @contextmanager
    def occupy_slot(self, job_id: int) -> Iterator[None]:
        """Count a slot as taken while the worker runs this job."""
        self._running.add(job_id)
        try:
            yield
        finally:
            self._running.discard(job_id)
            if self._some_are_held:
                self._wake.set()

    def is_nearly_idle_with(self, more: int) -> bool:
        return len(self._running) + more <= self._reserve

    def stop(self) -> None:
        self._stopped = True

    async def run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            with suppress(Unavailable):
                await self._dispatch()
            await asyncio.sleep(MIN_INTERVAL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wake.wait()

    async def _dispatch(self) -> None:
        async with self._database.connection() as connection:
            self._some_are_held = await admission.is_any_held(connection)
        if not self._some_are_held:
            return
        async with self._database.transaction() as connection:
            if not await admission.try_lock_dispatching(connection):
                self._wake.set()  # the other may not see what woke this one
                return
            upcoming = await queue_jobs.list_upcoming_runs(
                connection, self._consumer.id, self._running, self._capacity
            )
            queues = await admission.list_tenant_queues(connection, self._capacity)
            allowed = [await _apply_limits(connection, queue) for queue in queues]
            free = self._capacity - len(self._running | upcoming)
            slots = share_slots(allowed, free, self._reserve)
            # Jobs that were never held may fill every slot for good, so none waits for a free one
            # to get its first.
            slots |= Counter(
                queue.tenant for queue in allowed if queue.held > 0 and not queue.running
            )
            if slots:
                await admission.release(connection, slots)


async def _apply_limits(connection: Connection, queue: TenantQueue) -> TenantQueue:
    limits, paused = await read_limits_and_pause(connection, queue.tenant)
    room = queue.held if limits.max_running is None else limits.max_running - queue.running
    return queue._replace(held=0 if paused else min(queue.held, room))


def share_slots(queues: Iterable[TenantQueue], free: int, reserve: int) -> Counter[str]:
    """Return how many of each queue to let through.

    Of two tenants that run as many, the earlier wins.
    """
    slots: Counter[str] = Counter()
    waiting = [
        (queue.running, order, queue) for order, queue in enumerate(queues) if queue.held > 0
    ]
    heapq.heapify(waiting)
    for left in range(free, 0, -1):
        if not waiting:
            break
        running, order, queue = heapq.heappop(waiting)
        if left <= reserve <= running:
            break
        slots[queue.tenant] += 1
        if slots[queue.tenant] < queue.held:
            heapq.heappush(waiting, (running + 1, order, queue))
    return slots
