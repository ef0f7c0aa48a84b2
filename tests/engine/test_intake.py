"""Storing new executions together, in this process, on real Postgres."""

import asyncio
from types import SimpleNamespace
from uuid import uuid4

import asyncpg

from perdure.core import clock
from perdure.core.events import ExecutionQueued
from perdure.core.ids import new_id
from perdure.core.records import Execution, Usage
from perdure.engine.store import claims, event_log
from perdure.engine.store.intake import Intake, NewExecution


def new(tenant="t", plan="{}", key=None):
    id = new_id("ex")
    execution = Execution(
        id=id, status="queued", usage=Usage(), last_event_id=1, metadata={}, created_at=clock.now()
    )
    return NewExecution(
        execution, tenant, "k", plan, *event_log.encode_numbered(id, 0, [ExecutionQueued()]), key
    )


async def together(intake, *batch):
    return await asyncio.gather(*map(intake.admit, batch), return_exceptions=True)


async def test_one_commit_stores_many_and_a_key_only_once(database):
    batch = [new(key="a"), new(), new(key="a"), new("other", key="a")]
    first, plain, second, others = await together(Intake(database), *batch)
    assert (sorted([first, second]), plain, others) == ([False, True], True, True)
    assert database.sql("SELECT count(*), count(DISTINCT xmin::text) FROM events") == [(3, 1)]
    assert database.sql(
        """SELECT count(*) FROM executions e JOIN pgqueuer job ON job.id = job_id
           WHERE position(e.id::bytea IN payload) > 0"""
    ) == [(3,)]


async def test_only_the_offender_of_a_rejected_batch_fails(database):
    good, bad = await together(Intake(database), new(), new(plan="\0"))
    assert (good, isinstance(bad, asyncpg.DataError)) == (True, True)


async def test_a_worker_nearby_is_given_all_but_the_held_and_no_other_can_claim_them(database):
    consumer_id, taken = uuid4(), []
    database.sql("INSERT INTO tenant_limits VALUES ('capped', '{}', true)")
    (intake := Intake(database)).local_workers.append(
        SimpleNamespace(find_consumer_id=lambda count: consumer_id, accept=taken.append)
    )
    await together(intake, free := new(plan='{"a": 1}'), new("capped"))
    [row] = taken
    assert (row["id"], row["plan"], row["status"]) == (free.execution.id, free.plan, "running")
    jobs = database.sql("SELECT id, status::text, queue_manager_id FROM pgqueuer")
    assert jobs == [(row["job_id"], "picked", consumer_id)]
    assert database.sql("SELECT tenant, status FROM executions WHERE held") == [
        ("capped", "queued")
    ]
    async with database.connection() as connection:
        assert await claims.claim(connection, {row["job_id"]: row["id"]}) == {}
