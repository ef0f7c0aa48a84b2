"""A worker in this process, on real Postgres, that crashes at the commit it is told to."""

import asyncio
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from perdure.config.schema import Config
from perdure.config.settings import load_settings
from perdure.core.records import ENDED
from perdure.db.database import Database
from perdure.db.listener import Listener
from perdure.engine.bus.bus import Bus
from perdure.engine.store import claims, executions
from perdure.engine.store.writer import LogWriter
from perdure.features.access.caller import Caller
from perdure.features.catalog.service import Catalog
from perdure.integrations.providers.counters import Counters
from perdure.runtime.durable.journal import Fenced
from perdure.runtime.request import ExecutionRequest
from perdure.services import Services
from perdure.worker.runner import ExecutionRunner
from perdure.worker.takeover import take_over

CALLER = Caller("key", "test", "default", frozenset({"admin"}))


class EagerWriter(LogWriter):
    """Batches nothing, so that there are as many commits to crash at as there can be."""

    def schedule(self, source, within):
        super().schedule(source, 0)


class Crashing:
    def __init__(self, services, writer):
        self.services, self.writer = services, writer

    async def run(self, request, answer, crash_at=None):
        """The ended execution, and whether it got to that commit. `answer` ends its waits."""
        self.commits, self.crash_at = 0, crash_at
        id = (await self.services.executions.start(CALLER, ExecutionRequest(**request), None)).id
        while (execution := await self.services.executions.get("default", id)).status not in ENDED:
            await (answer(execution) if execution.status == "waiting" else self._work(id))
        return execution, crash_at is not None and self.commits >= crash_at

    async def _work(self, id):
        services = self.services
        async with services.database.connection() as connection:
            job = (await executions.find(connection, "default", id))["job_id"]
            row = (await claims.claim(connection, {job: id}))[job]
        runner = ExecutionRunner(row, self.writer, services)
        journal, cut = runner.journal, runner.journal.take_append

        def cut_or_crash():
            if append := cut():
                self.commits += 1
                if self.commits == self.crash_at:
                    return journal.settle(Fenced())
            return append

        journal.take_append = cut_or_crash
        with suppress(Fenced):
            await runner.run()
        await self.writer.finish()
        await take_over(services.database, services.bus, id, job)


@asynccontextmanager
async def crashing(url, config):
    settings, database = load_settings({}), Database(url)
    await database.open()
    catalog = Catalog(Config(**config), Path(), settings, Counters())
    services = Services(settings, catalog, database, Bus(database, Listener(database), None))
    writer = EagerWriter(database, services.bus.publish)
    writing = asyncio.create_task(writer.run())
    try:
        yield Crashing(services, writer)
    finally:
        writing.cancel()
        await catalog.close()
        await database.close()
