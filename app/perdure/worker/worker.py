"""A worker: takes jobs from the queue, and runs each as a stretch."""

import asyncio
import logging
import random
from contextlib import AsyncExitStack, suppress
from functools import partial
from uuid import UUID

from pydantic import ValidationError

from perdure.core.errors import Unavailable
from perdure.core.models import describe
from perdure.core.threads import in_thread
from perdure.db.listener import Listener
from perdure.engine.queue.consumer import Consumer, Handlers, Postponed
from perdure.engine.store import claims
from perdure.engine.store.executions import Row
from perdure.engine.store.intake import START
from perdure.engine.store.writer import LogWriter
from perdure.features.deletion import jobs as deletion_jobs
from perdure.features.schedules import jobs as schedules_jobs
from perdure.features.webhooks.jobs import WebhookSender
from perdure.features.workspaces.jobs import WorkspaceIndexer
from perdure.integrations.tools.processes import scratch
from perdure.runtime.durable.journal import Drained, Fenced
from perdure.services import Services
from perdure.worker.dispatcher import Dispatcher
from perdure.worker.runner import ExecutionRunner
from perdure.worker.takeover import give_up, run_maintenance, take_over
from perdure.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

WATCH_SECONDS = 1.0
HOUSEKEEPING_SECONDS = 30.0
HAND_OVER_SECONDS = 3.0
"""After the drain's deadline. What is not handed over by then is taken over when its lease ends."""


class Worker:
    def __init__(self, services: Services, listener: Listener) -> None:
        self._services = services
        self._database = services.database
        settings = services.settings
        self._writer = LogWriter(self._database, services.bus.publish)
        self._consumer = Consumer(
            self._database, listener, settings.lease_seconds, settings.worker_capacity
        )
        self._upkeep = WorkspaceIndexer(self._database, services.workspaces.semantics)
        self._courier = WebhookSender(services.webhooks, listener)
        self._dispatcher = Dispatcher(
            self._database, listener, self._consumer, settings.worker_capacity
        )
        self._stretches: set[ExecutionRunner] = set()
        self._poked: set[str] = set()
        self._poke = asyncio.Event()
        self._quarantine = asyncio.Lock()
        self._claiming: tuple[dict[int, str], asyncio.Task[dict[int, Row]]] | None = None
        self._draining = False
        self._brought: dict[int, Row] = {}
        services.bus.on_poke.append(self._on_poke)
        services.launcher.intake.takers.append(self)

    async def run(self) -> None:
        """Returns once drained. Never cancel it: that would delete the jobs in flight."""
        async with asyncio.TaskGroup() as tasks:
            chores = [self._writer.run(), self._watch(), self._keep_house()]
            chores += [self._courier.run(), self._dispatcher.run()]
            chores += [schedules_jobs.run(self._services), deletion_jobs.run(self._services)]
            running = [tasks.create_task(chore) for chore in chores]
            handlers = Handlers(self._on_run, self._on_timer, self._on_upkeep, self._give_up)
            watchdog = Watchdog(self._services.settings.max_blocked_seconds)
            await self._consumer.run(handlers, watchdog.check)
            await self._writer.finish()
            for task in running:
                task.cancel()

    def drain(self) -> None:
        """Start no more steps, let those in flight finish until the deadline, and hand over."""
        self._draining = True
        self._consumer.stop()
        self._dispatcher.stop()
        for stretch in self._stretches:
            stretch.run.drain()
        self._writer.in_background(self._hand_over_brought())
        asyncio.get_running_loop().call_later(self._services.settings.drain_seconds, self._abandon)

    def offer(self, count: int) -> UUID | None:
        """Only while it has little to do. After that the queue spreads work over all workers."""
        has_room = self._dispatcher.is_nearly_idle_with(len(self._brought) + count)
        return self._consumer.id if has_room else None

    def take(self, claimed: Row) -> None:
        self._brought[claimed["job_id"]] = claimed
        self._consumer.bring(claimed["id"], claimed["job_id"])

    async def _hand_over_brought(self) -> None:
        """Those claimed on an offer from before the drain, which the consumer no longer starts."""
        await self._services.launcher.intake.finish()
        while self._brought:
            _, row = self._brought.popitem()
            await self._play(ExecutionRunner(row, self._writer, self._services))

    def _abandon(self) -> None:
        for stretch in self._stretches:
            stretch.run.stop(Drained())

    async def _on_timer(self, execution_id: str, topic: str) -> None:
        if topic == START:
            ring = partial(self._end_delay, execution_id)
        else:
            ring = partial(self._services.inbox.ring, execution_id, topic)
        await self._database.retry_on_outage(ring)

    async def _end_delay(self, execution_id: str) -> None:
        try:
            await self._services.executions.end_delay(execution_id)
        except ValidationError as error:  # a session's turn needs its plan in order to start
            raise Postponed(
                f"Execution {execution_id} is left for a newer worker, because this one cannot "
                f"read its plan ({describe(error.errors())})"
            ) from None

    async def _on_upkeep(self, workspace_id: int, job_id: int) -> None:
        await self._database.retry_on_outage(partial(self._upkeep.run, workspace_id, job_id))

    async def _give_up(self, execution_id: str, job_id: int | None) -> None:
        fail = partial(give_up, self._database, self._services.bus, execution_id, job_id)
        await self._database.retry_on_outage(fail)

    async def _on_run(self, execution_id: str, job_id: int, suspect: bool) -> None:
        with self._dispatcher.place(job_id):
            await self._run_job(execution_id, job_id, suspect)

    async def _run_job(self, execution_id: str, job_id: int, suspect: bool) -> None:
        async with AsyncExitStack() as alone:
            if suspect:
                # Suspects take turns, unclaimed, until each has finished a step. So the one that
                # kills workers gathers its last strikes alone.
                await self._quarantine.acquire()
                alone.callback(self._quarantine.release)
            claim = partial(self._claim, execution_id, job_id)
            row = self._brought.pop(job_id, None) or await self._database.retry_on_outage(claim)
            if row is None:
                return
            stretch = ExecutionRunner(row, self._writer, self._services)
            if suspect:
                stretch.journal.on_progress = lambda: self._writer.in_background(alone.aclose())
            await self._play(stretch)

    async def _claim(self, execution_id: str, job_id: int) -> Row | None:
        """Jobs that were delivered together are claimed in one statement."""
        if self._claiming is None:
            self._claiming = {}, asyncio.create_task(self._claim_together())
        jobs, claiming = self._claiming
        jobs[job_id] = execution_id
        if (row := (await claiming).get(job_id)) is None:
            await take_over(self._database, self._services.bus, execution_id, job_id)
        return row

    async def _claim_together(self) -> dict[int, Row]:
        assert self._claiming
        (jobs, _) = self._claiming
        self._claiming = None
        async with self._database.connection() as connection:
            return await claims.claim(connection, jobs)

    async def _play(self, stretch: ExecutionRunner) -> None:
        self._stretches.add(stretch)
        if self._draining:
            stretch.run.drain()
        try:
            await stretch.play()
        except Fenced:
            if self._database.last_outage > stretch.journal.claimed_at:
                with suppress(Unavailable):
                    async with self._database.connection() as connection:
                        await claims.pardon(connection, stretch.journal.execution_id)
        finally:
            self._stretches.discard(stretch)

    def _on_poke(self, execution_id: str) -> None:
        if self._stretches:
            self._poked.add(execution_id)
            self._poke.set()

    async def _watch(self) -> None:
        """Tells stretches of mail and of lost fences: when poked, and all of them now and then."""
        loop = asyncio.get_running_loop()
        next_round = loop.time()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_round):
                    await self._poke.wait()
            self._poke.clear()
            poked = self._poked
            self._poked = set()
            stretches = list(self._stretches)
            if loop.time() < next_round - 0.01:
                stretches = [s for s in stretches if s.journal.execution_id in poked]
            else:
                next_round = loop.time() + WATCH_SECONDS
            with suppress(Unavailable):
                await self._look_up(stretches)
                await self._pause_overspent(stretches)

    async def _look_up(self, stretches: list[ExecutionRunner]) -> None:
        if stretches:
            async with self._database.connection() as connection:
                owners = await claims.owners(
                    connection, [s.journal.execution_id for s in stretches]
                )
            for stretch in stretches:
                stretch.hear(*owners.get(stretch.journal.execution_id, (None, 0)))

    async def _pause_overspent(self, stretches: list[ExecutionRunner]) -> None:
        """They are handed over as in a drain, and then held while their tenant is paused."""
        tenants = {stretch.journal.tenant for stretch in stretches}
        paused = {tenant for tenant in tenants if await self._services.tenants.is_paused(tenant)}
        for stretch in stretches:
            if stretch.journal.tenant in paused:
                stretch.run.drain()

    async def _keep_house(self) -> None:
        while True:
            await in_thread(scratch.sweep)
            with suppress(Unavailable):
                await run_maintenance(self._database, self._services.bus)
                await self._upkeep.keep_house()
            await asyncio.sleep(HOUSEKEEPING_SECONDS * random.uniform(0.8, 1.2))
