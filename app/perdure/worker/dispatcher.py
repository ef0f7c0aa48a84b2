"""Sharing a worker's free places among the tenants whose executions are held.

Each place goes to the tenant that has the fewest running. The last tenth of a worker is kept for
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
from perdure.features.tenants.service import allowance

POLL_SECONDS = 1.0
PACE_SECONDS = 0.005


class Dispatcher:
    def __init__(
        self, database: Database, listener: Listener, consumer: Consumer, capacity: int
    ) -> None:
        self._database = database
        self._consumer = consumer
        self._capacity = capacity
        self._running: set[int] = set()
        self._reserve = max(1, capacity // 10)
        self._some_are_held = self._stopped = False
        self._wake = asyncio.Event()
        listener.add(admission.CHANNEL, lambda _: self._wake.set())

    @contextmanager
    def place(self, job_id: int) -> Iterator[None]:
        """Around each execution that the worker runs."""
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
            await asyncio.sleep(PACE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wake.wait()

    async def _dispatch(self) -> None:
        async with self._database.connection() as connection:
            self._some_are_held = await admission.any_held(connection)
        if not self._some_are_held:
            return
        async with self._database.transaction() as connection:
            if not await admission.begin_dispatching(connection):
                self._wake.set()  # the other may not see what woke this one
                return
            coming = await queue_jobs.coming_runs(
                connection, self._consumer.id, self._running, self._capacity
            )
            lines = await admission.lines(connection, self._capacity)
            allowed = [await _within_limits(connection, line) for line in lines]
            free = self._capacity - len(self._running | coming)
            places = share(allowed, free, self._reserve)
            # Jobs that were never held may fill every place for good, so none waits for a free one
            # to get its first.
            places |= Counter(line.tenant for line in allowed if line.held > 0 and not line.running)
            if places:
                await admission.release(connection, places)


async def _within_limits(connection: Connection, line: TenantQueue) -> TenantQueue:
    limits, paused = await allowance(connection, line.tenant)
    room = line.held if limits.max_running is None else limits.max_running - line.running
    return line._replace(held=0 if paused else min(line.held, room))


def share(lines: Iterable[TenantQueue], free: int, reserve: int) -> Counter[str]:
    """How many of each line to let through. Of two tenants that run as many, the earlier wins."""
    places: Counter[str] = Counter()
    wanting = [(line.running, order, line) for order, line in enumerate(lines) if line.held > 0]
    heapq.heapify(wanting)
    for left in range(free, 0, -1):
        if not wanting:
            break
        running, order, line = heapq.heappop(wanting)
        if left <= reserve <= running:
            break
        places[line.tenant] += 1
        if places[line.tenant] < line.held:
            heapq.heappush(wanting, (running + 1, order, line))
    return places
