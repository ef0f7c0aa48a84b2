"""The worker, which takes jobs from the queue and gives each run to an ExecutionRunner."""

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
from perdure.engine.store.intake import START
from perdure.engine.store.rows import ClaimedRow
from perdure.engine.store.writer import LogWriter
from perdure.features.deletion import jobs as deletion_jobs
from perdure.features.history import jobs as history_jobs
from perdure.features.schedules import jobs as schedules_jobs
from perdure.features.webhooks.jobs import WebhookSender
from perdure.features.workflows.jobs import CodeWatcher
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
MAINTENANCE_SECONDS = 30.0
HAND_OVER_SECONDS = 3.0
"""After the drain's deadline. What is not handed over by then is taken over when its lease ends."""


class Worker:
    """The handlers of a process's jobs, and the background loops that go with them."""

    def __init__(
        self, services: Services, listener: Listener, *, sends_webhooks: bool = True
    ) -> None:
        self._sends_webhooks = sends_webhooks
        self._services = services
        self._database = services.database
        settings = services.settings
        self._writer = LogWriter(self._database, services.bus.publish)
        self._consumer = Consumer(
            self._database, listener, settings.lease_seconds, settings.worker_capacity
        )
        self._indexer = WorkspaceIndexer(self._database, services.workspaces.embeddings)
        self._webhook_sender = WebhookSender(services.webhooks, services.a2a, listener)
        self._dispatcher = Dispatcher(
            self._database, listener, self._consumer, settings.worker_capacity
        )
        self._code_watcher = CodeWatcher(services.workflows)
        self._runners: set[ExecutionRunner] = set()
        self._woken_ids: set[str] = set()
        self._woken = asyncio.Event()
        self._quarantine = asyncio.Lock()
        self._claiming: tuple[dict[int, str], asyncio.Task[dict[int, ClaimedRow]]] | None = None
        self._draining = False
        self._accepted: dict[int, ClaimedRow] = {}
        services.bus.on_wake.append(self._on_wake)
        services.launcher.intake.local_workers.append(self)

    async def run(self) -> None:
        """Take jobs until drained. Never cancel it: that would delete the jobs in flight."""
        async with asyncio.TaskGroup() as tasks:
            loops = [self._writer.run(), self._watch(), self._run_maintenance()]
            loops += [self._dispatcher.run(), self._code_watcher.run()]
            loops += [self._webhook_sender.run()] if self._sends_webhooks else []
            loops += [schedules_jobs.run(self._services), deletion_jobs.run(self._services)]
            loops += [history_jobs.run(self._database)]
            running = [tasks.create_task(loop) for loop in loops]
            handlers = Handlers(
                self._on_run, self._on_timer, self._on_index_workspace, self._give_up
            )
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
        for runner in self._runners:
            runner.durable_run.drain()
        self._writer.run_in_background(self._hand_over_accepted())
        asyncio.get_running_loop().call_later(self._services.settings.drain_seconds, self._abandon)

    def find_consumer_id(self, count: int) -> UUID | None:
        """Return the consumer's id while nearly idle. After that, the queue spreads the work."""
        has_room = self._dispatcher.is_nearly_idle_with(len(self._accepted) + count)
        return self._consumer.id if has_room else None

    def accept(self, claimed: ClaimedRow) -> None:
        """Run an execution that this process's intake stored as already claimed."""
        assert claimed["job_id"] is not None
        self._accepted[claimed["job_id"]] = claimed
        self._consumer.add_claimed_run(claimed["id"], claimed["job_id"])

    async def _hand_over_accepted(self) -> None:
        """Hand over those accepted before the drain, which the consumer no longer starts."""
        await self._services.launcher.intake.finish()
        while self._accepted:
            _, row = self._accepted.popitem()
            await self._run_execution(ExecutionRunner(row, self._writer, self._services))

    def _abandon(self) -> None:
        for runner in self._runners:
            runner.durable_run.stop(Drained())

    async def _on_timer(self, execution_id: str, topic: str) -> None:
        if topic == START:
            fire = partial(self._end_delay, execution_id)
        else:
            fire = partial(self._services.inbox.fire_timer, execution_id, topic)
        await self._database.retry_on_outage(fire)

    async def _end_delay(self, execution_id: str) -> None:
        try:
            await self._services.executions.end_delay(execution_id)
        except ValidationError as error:  # a session's turn needs its plan in order to start
            raise Postponed(
                f"Execution {execution_id} is left for a newer worker, because this one cannot "
                f"read its plan ({describe(error.errors())})"
            ) from None

    async def _on_index_workspace(self, workspace_id: int, job_id: int) -> None:
        await self._database.retry_on_outage(partial(self._indexer.run, workspace_id, job_id))

    async def _give_up(self, execution_id: str, job_id: int | None) -> None:
        fail = partial(give_up, self._database, self._services.bus, execution_id, job_id)
        await self._database.retry_on_outage(fail)

    async def _on_run(self, execution_id: str, job_id: int, suspect: bool) -> None:
        with self._dispatcher.occupy_slot(job_id):
            await self._run_job(execution_id, job_id, suspect)

    async def _run_job(self, execution_id: str, job_id: int, suspect: bool) -> None:
        async with AsyncExitStack() as quarantine:
            if suspect:
                # Executions that have lost workers run one at a time, and stay unclaimed until
                # their turn, until each has finished a step. So the one that kills workers does
                # not bring others to the limit with it.
                await self._quarantine.acquire()
                quarantine.callback(self._quarantine.release)
            claim = partial(self._claim, execution_id, job_id)
            row = self._accepted.pop(job_id, None) or await self._database.retry_on_outage(claim)
            if row is None:
                return
            runner = ExecutionRunner(row, self._writer, self._services)
            if suspect:
                runner.journal.on_progress = lambda: self._writer.run_in_background(
                    quarantine.aclose()
                )
            await self._run_execution(runner)

    async def _claim(self, execution_id: str, job_id: int) -> ClaimedRow | None:
        """Claim an execution. Jobs that were delivered together are claimed in one statement."""
        if self._claiming is None:
            self._claiming = {}, asyncio.create_task(self._claim_together())
        jobs, claiming = self._claiming
        jobs[job_id] = execution_id
        row = (await claiming).get(job_id)
        if row is None:
            await take_over(self._database, self._services.bus, execution_id, job_id)
        return row

    async def _claim_together(self) -> dict[int, ClaimedRow]:
        assert self._claiming
        jobs, _ = self._claiming
        self._claiming = None
        async with self._database.connection() as connection:
            return await claims.claim(connection, jobs)

    async def _run_execution(self, runner: ExecutionRunner) -> None:
        self._runners.add(runner)
        if self._draining:
            runner.durable_run.drain()
        try:
            await runner.run()
        except Fenced:
            if self._database.last_outage > runner.journal.claimed_at:
                with suppress(Unavailable):
                    async with self._database.connection() as connection:
                        await claims.discount_lost_worker(connection, runner.journal.execution_id)
        finally:
            self._runners.discard(runner)
            if runner.durable_run.missing_code:
                self._code_watcher.note_unfit(runner.journal.execution_id)

    def _on_wake(self, execution_id: str) -> None:
        if self._runners:
            self._woken_ids.add(execution_id)
            self._woken.set()

    async def _watch(self) -> None:
        """Tell runners of mail and of lost fences: at a wake-up, and all of them now and then."""
        loop = asyncio.get_running_loop()
        next_round = loop.time()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(next_round):
                    await self._woken.wait()
            self._woken.clear()
            woken_ids = self._woken_ids
            self._woken_ids = set()
            runners = list(self._runners)
            if loop.time() < next_round - 0.01:
                runners = [runner for runner in runners if runner.journal.execution_id in woken_ids]
            else:
                next_round = loop.time() + WATCH_SECONDS
            with suppress(Unavailable):
                await self._check_rows(runners)
                await self._pause_overspent(runners)

    async def _check_rows(self, runners: list[ExecutionRunner]) -> None:
        if runners:
            async with self._database.connection() as connection:
                owners = await claims.read_owners(
                    connection, [runner.journal.execution_id for runner in runners]
                )
            for runner in runners:
                job_id, mail_count = owners.get(runner.journal.execution_id, (None, 0))
                runner.on_row_changed(job_id, mail_count)

    async def _pause_overspent(self, runners: list[ExecutionRunner]) -> None:
        """Drain the runs of paused tenants, which are then held while the pause lasts."""
        tenants = {runner.journal.tenant for runner in runners}
        paused = {tenant for tenant in tenants if await self._services.tenants.is_paused(tenant)}
        for runner in runners:
            if runner.journal.tenant in paused:
                runner.durable_run.drain()

    async def _run_maintenance(self) -> None:
        while True:
            await in_thread(scratch.sweep)
            with suppress(Unavailable):
                await run_maintenance(self._database, self._services.bus)
                await self._indexer.run_maintenance()
            await asyncio.sleep(MAINTENANCE_SECONDS * random.uniform(0.8, 1.2))
