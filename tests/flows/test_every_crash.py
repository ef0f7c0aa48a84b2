"""Crashing generated flows at each commit in turn, in this process, on real Postgres."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from perdure.bus.bus import Bus
from perdure.config.schema import Config
from perdure.config.settings import load_settings
from perdure.providers.counters import Counters
from perdure.runtime.core import clock
from perdure.runtime.core.records import ENDED
from perdure.runtime.durable.journal import Fenced
from perdure.runtime.flows import driver
from perdure.runtime.request import ExecutionRequest
from perdure.services.access import Caller
from perdure.services.catalog import Catalog
from perdure.services.inbox import Answer
from perdure.services.services import Services
from perdure.store import claims, executions
from perdure.store.database import Database
from perdure.store.listener import Listener
from perdure.store.writer import LogWriter
from perdure.worker.stretch import Stretch
from perdure.worker.takeover import take_over
from tests.flows.generated import SIGNAL, Generator
from tests.rig.world import refuses, says

CALLER = Caller("key", "test", "default", frozenset({"admin"}))
SEEDS = range(9)


class EagerWriter(LogWriter):
    """Batches nothing, so that there are as many commits to crash at as there can be."""

    def schedule(self, source, within):
        super().schedule(source, 0)


class Installation:
    def __init__(self, services, writer, world):
        self.services, self.writer, self.world = services, writer, world

    async def run(self, flow, crash_at=None):
        """The final state, the writes, and whether it got as far as that commit."""
        self.world.acted.clear()
        self.commits, self.crash_at = 0, crash_at
        id = (await self.services.executions.start(CALLER, ExecutionRequest(flow=flow), None)).id
        while (execution := await self.services.executions.get("default", id)).status not in ENDED:
            if execution.status == "waiting":
                await self._answer(execution)
            else:
                await self._work(id)
        assert execution.status == "completed", execution.error
        sent = [seen for name in ("charge", "refund") for seen in self.world.acted[name]]
        writes = Counter((seen.path, json.dumps(seen.body)) for seen in sent)
        return execution.data, writes, crash_at is not None and self.commits >= crash_at

    async def _work(self, id):
        services = self.services
        async with services.database.connection() as connection:
            job = (await executions.find(connection, "default", id))["job_id"]
            row = (await claims.claim(connection, {job: id}))[job]
        stretch = Stretch(row, self.writer, services.catalog.offer("default"))
        journal, cut = stretch.journal, stretch.journal.cut

        def cut_or_crash():
            if append := cut():
                self.commits += 1
                if self.commits == self.crash_at:
                    return journal.settle(Fenced())
            return append

        journal.cut = cut_or_crash
        with suppress(Fenced):
            await stretch.play()
        await self.writer.finish()
        await take_over(services.database, services.bus, id, job)

    async def _answer(self, execution):
        wait = execution.waiting_on[0]
        if wait.kind == "signal":
            await self.services.signals.send("default", execution.id, SIGNAL, 5, None)
            return
        answer = Answer("approved")
        if wait.kind == "decision":
            item = await self.services.inbox.get("default", wait.inbox_id)
            answer = Answer("answered", {"outcome": "retry"})
            for seen in self.world.acted[item.action]:
                if seen.headers["idempotency-key"] in item.prompt:
                    answer = Answer("answered", {"outcome": "done", "result": {"with": seen.body}})
            if item.action == "refuse":
                answer = Answer("answered", {"outcome": "failed"})
            if answer.value["outcome"] == "retry":
                await asyncio.sleep(clock.seconds_until(item.retry_after) + 0.05)
        await self.services.inbox.resolve(CALLER, wait.inbox_id, answer)


@pytest.fixture
async def installation(cluster, world, monkeypatch):
    def model(seen):
        """Its first answer is rejected, after its fields have set work off."""
        if seen.path.startswith("/refuse"):
            return refuses(400)
        items = [1, 2] if "rejected" in seen.text else [70, "x"]
        return says({"items": items}, size=12, pause=0.005)

    world.always, config = model, world.config()
    config["actions"]["refuse"] = {"url": f"{world.url}/refuse"}
    for name in ("charge", "refund"):
        config["actions"][name]["timeout"] = 3
    monkeypatch.setattr(driver, "MIN_TAIL_BYTES", 1000)  # so that crashes fall around snapshots too
    settings, database = load_settings({}), Database(cluster.new_database())
    await database.open()
    catalog = Catalog(Config(**config), Path(), settings, Counters())
    services = Services(settings, catalog, database, Bus(database, Listener(database), None))
    writer = EagerWriter(database, services.bus.publish)
    writing = asyncio.create_task(writer.run())
    yield Installation(services, writer, world)
    writing.cancel()
    await catalog.close()
    await database.close()


def test_the_flows_use_every_kind_of_step_that_the_generator_has():
    written = json.dumps([Generator(seed).flow() for seed in SEEDS])
    for word in (
        "for_each",
        "batch",
        "match",
        "dag",
        "write_back",
        "all",
        "approval",
        "signal",
        "on_error",
        "field",
    ):
        assert f'"{word}"' in written


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_crash_at_any_commit_changes_neither_state_nor_writes(installation, seed):
    flow = Generator(seed).flow()
    state, writes, _ = await installation.run(flow)
    for commit in count(1):
        *outcome, has_crashed = await installation.run(flow, commit)
        assert outcome == [state, writes], f"after a crash at commit {commit}"
        if not has_crashed:
            break
    assert (commit > 8, bool(writes)) == (True, True)
