"""The log writer, in this process, on real Postgres."""

import asyncio

import asyncpg
import pytest

from perdure.core import clock
from perdure.core.events import ExecutionQueued, TextDelta
from perdure.core.ids import new_id
from perdure.core.records import Execution, Outcome, Usage
from perdure.engine.store import appends, claims, event_log, executions, intake
from perdure.engine.store.journal import PostgresJournal
from perdure.runtime.durable.journal import Fenced


async def claimed(writer):
    id = new_id("ex")
    execution = Execution(
        id=id, status="queued", usage=Usage(), last_event_id=1, metadata={}, created_at=clock.now()
    )
    new = intake.NewExecution(
        execution, "t", "k", "{}", *event_log.encode_numbered(id, 0, [ExecutionQueued()])
    )
    async with writer.database.connection() as connection:
        await intake.admit(connection, new)
        job_id = (await executions.find(connection, "t", id))["job_id"]
        journal = PostgresJournal(writer, (await claims.claim(connection, {job_id: id}))[job_id])
        assert await claims.claim(connection, {job_id: id}) == {}
    journal.emit(TextDelta(delta="x"))
    return journal


async def event_ids(writer, journal):
    async with writer.database.connection() as connection:
        return [event.id for event in await event_log.read(connection, journal.execution_id, 0)]


async def test_a_fenced_worker_writes_nothing(writer):
    journal = await claimed(writer)
    async with writer.database.connection() as connection:
        await connection.execute("UPDATE executions SET job_id = job_id + 1000")
    with pytest.raises(Fenced):
        await journal.commit()
    assert await event_ids(writer, journal) == [1]


def lose_an_answer(monkeypatch):
    store = appends.store_together

    async def lose_the_answer(connection, batch):
        monkeypatch.undo()
        await store(connection, batch)
        raise ConnectionResetError

    monkeypatch.setattr(appends, "store_together", lose_the_answer)


async def test_a_commit_whose_answer_was_lost_is_not_made_twice(writer, monkeypatch):
    journal = await claimed(writer)
    lose_an_answer(monkeypatch)
    await journal.commit()
    journal.emit(TextDelta(delta="y"))
    await journal.commit()
    assert await event_ids(writer, journal) == [1, 2, 3]


async def test_an_ending_whose_answer_was_lost_is_still_published(writer, monkeypatch):
    journal, published = await claimed(writer), []
    writer.publish = lambda id, events: published.extend(event.type for event in events)
    lose_an_answer(monkeypatch)
    await journal.end(Outcome(text="x"))
    assert published == ["text.delta", "execution.completed"]


async def test_a_worker_that_is_ahead_of_the_database_is_fenced(writer):
    """As after a failover that lost a commit. No write may follow an intent that was not stored."""
    journal = await claimed(writer)
    await journal.commit()
    writer.database.sql("UPDATE executions SET version = 0, last_event_id = 1")
    writer.database.sql("DELETE FROM events WHERE last_id > 1")
    journal.record("intent", {})
    with pytest.raises(Fenced):
        await journal.commit()


async def test_only_the_offender_of_a_rejected_batch_fails(writer):
    good, bad = await claimed(writer), await claimed(writer)
    bad.record("twice", {}), bad.record("twice", {})
    results = await asyncio.gather(good.commit(), bad.commit(), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), asyncpg.UniqueViolationError]
    assert await event_ids(writer, good) == [1, 2]


async def test_a_locked_execution_holds_up_no_other(writer):
    free, locked = await claimed(writer), await claimed(writer)
    await locked.commit()
    async with writer.database.transaction() as connection:
        await executions.lock(connection, locked.execution_id)
        locked.emit(TextDelta(delta="y")), free.emit(TextDelta(delta="y"))
        waiting = asyncio.create_task(locked.commit())
        await free.commit()
        assert not waiting.done()
    await waiting
    assert await event_ids(writer, locked) == [1, 2, 3]
