"""Crashing generated flows at each commit in turn, in this process, on real Postgres."""

import asyncio
import json
from collections import Counter
from itertools import count

import pytest

from perdure.core import clock
from perdure.features.inbox.service import InboxAnswer
from perdure.runtime.flows import driver
from tests.rig.crashes import CALLER, crashing
from tests.rig.flows import charge, flow, keep
from tests.rig.world import refuses, says
from tests.runtime.flows.generated import SIGNAL, Generator

SEEDS = range(9)


class Installation:
    def __init__(self, worker, world):
        self.worker, self.services, self.world = worker, worker.services, world

    async def run(self, flow, crash_at=None):
        """The final state, the writes, and whether it got as far as that commit."""
        self.world.acted.clear()
        execution, has_crashed = await self.worker.run({"flow": flow}, self._answer, crash_at)
        assert execution.status == "completed", execution.error
        sent = [seen for name in ("charge", "refund") for seen in self.world.acted[name]]
        writes = Counter((seen.path, json.dumps(seen.body)) for seen in sent)
        return execution.data, writes, has_crashed

    async def _answer(self, execution):
        wait = execution.waiting_on[0]
        if wait.kind == "signal":
            await self.services.signals.send("default", execution.id, SIGNAL, 5, None)
            return
        answer = InboxAnswer("approved")
        if wait.kind == "decision":
            item = await self.services.inbox.get(CALLER, wait.inbox_id)
            answer = InboxAnswer("answered", {"outcome": "retry"})
            for seen in self.world.acted[item.action]:
                if seen.headers["idempotency-key"] in item.prompt:
                    answer = InboxAnswer(
                        "answered", {"outcome": "done", "result": {"with": seen.body}}
                    )
            if item.action == "refuse":
                answer = InboxAnswer("answered", {"outcome": "failed"})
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
    async with crashing(cluster.new_database(), config) as worker:
        yield Installation(worker, world)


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


async def test_a_crash_at_any_commit_loses_none_of_the_writes_to_undo(installation):
    each = [charge("{{ item }}"), {"if": "{{ item == 2 }}", "then": [{"fail": "No."}]}]
    undo = [keep("undo", "{{ error.writes | map(attribute='arguments.amount') | list }}")]
    pay = {"for_each": [1, 2, 3], "concurrency": 2, "steps": each, "on_error": undo}
    for commit in count(1):
        state, writes, has_crashed = await installation.run(flow(pay), commit)
        assert {json.loads(body)["amount"] for _, body in writes} <= set(state["undo"])
        if not has_crashed:
            break
    assert commit > 3
