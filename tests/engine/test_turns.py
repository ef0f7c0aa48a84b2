"""Beginning and ending a session's turns in shared statements, on real Postgres."""

import asyncio
from dataclasses import replace

from perdure.core import codec
from perdure.core.records import Outcome
from perdure.engine.store import claims, executions, intake, sessions, turns
from perdure.engine.store.intake import Intake
from perdure.engine.store.journal import PostgresJournal
from perdure.engine.store.turns import NewTurn
from tests.engine.test_intake import new, together
from tests.engine.test_writer import lose_an_answer

QUESTION = NewTurn(codec.dumps("Why?"), is_alongside=False)


def new_turn(session):
    plain = new()
    return replace(plain, execution=plain.execution.model_copy(update={"session": session}))


def at_once(session):
    return replace(new_turn(session), turn=QUESTION)


async def begin_behind(connection, session):
    waiting = new_turn(session)
    await sessions.lock(connection, "t", session)
    await intake.admit(connection, waiting)
    await turns.begin_turn(connection, "t", session, waiting.execution.id, QUESTION)
    return waiting.execution.id


async def run_turn(writer, session):
    turn = at_once(session)
    assert await Intake(writer.database).admit(turn)
    async with writer.database.connection() as connection:
        job_id = (await executions.find(connection, "t", turn.execution.id))["job_id"]
        rows = await claims.claim(connection, {job_id: turn.execution.id})
    return PostgresJournal(writer, rows[job_id])


def has_job(database, id):
    return database.sql("SELECT job_id IS NOT NULL FROM executions WHERE id = $1", id) == [(True,)]


async def test_one_commit_begins_a_turn_in_each_idle_session_and_no_other(database):
    database.sql("INSERT INTO sessions (tenant, name) VALUES ('t', 'idle'), ('t', 'locked')")
    await Intake(database).admit(at_once("busy"))
    batch = [new(), *map(at_once, ["new", "new", "idle", "busy", "locked"])]
    async with database.transaction() as connection:
        await sessions.lock(connection, "t", "locked")
        assert await together(Intake(database), *batch) == [True, True, False, True, False, False]
    assert database.sql("SELECT session FROM turns ORDER BY 1") == [("busy",), ("idle",), ("new",)]
    assert database.sql("SELECT count(*), count(DISTINCT xmin::text) FROM events") == [(4, 2)]


async def test_a_turn_that_begins_during_a_statement_keeps_its_session_from_being_idle(database):
    database.sql("INSERT INTO sessions (tenant, name) VALUES ('t', 's')")
    paused = f"""SELECT idle.* FROM (SELECT pg_advisory_xact_lock(1), 's' AS name OFFSET 0) AS q,
                     LATERAL ({sessions.lock_if_idle_sql("'t'", "q.name", "''")}) AS idle"""
    async with database.connection() as reader:
        assert len(await reader.fetch(paused)) == 1
        async with database.transaction() as connection:
            await connection.execute("SELECT pg_advisory_xact_lock(1)")
            reading = asyncio.create_task(reader.fetch(paused))
            while not await connection.fetch("SELECT FROM pg_locks WHERE NOT granted"):
                await asyncio.sleep(0.01)
            await begin_behind(connection, "s")
        assert await reading == []


async def test_one_commit_ends_turns_that_nobody_waits_behind(writer):
    journals = [await run_turn(writer, session) for session in "ab"]
    await asyncio.gather(*(each.end(Outcome(text="So."), question="Why?") for each in journals))
    messages = codec.dumps([{"role": "user", "text": "Why?"}, {"role": "assistant", "text": "So."}])
    stored = "SELECT question, messages, count(DISTINCT xmin::text) FROM turns GROUP BY 1, 2"
    assert writer.database.sql(stored) == [(None, messages, 1)]


async def test_an_ending_starts_the_turn_behind_it(writer):
    journal = await run_turn(writer, "s")
    async with writer.database.transaction() as connection:
        behind = await begin_behind(connection, "s")
    assert not has_job(writer.database, behind)
    await journal.end(Outcome(text="So."), question="Why?")
    assert has_job(writer.database, behind)


async def test_an_ending_waits_for_a_turn_that_is_beginning(writer):
    journal = await run_turn(writer, "s")
    async with writer.database.transaction() as connection:
        behind = await begin_behind(connection, "s")
        ending = asyncio.create_task(journal.end(Outcome(text="So."), question="Why?"))
        while not await connection.fetch("SELECT FROM pg_locks WHERE NOT granted"):
            assert not ending.done()
            await asyncio.sleep(0.01)
    await ending
    assert has_job(writer.database, behind)


async def test_an_ending_whose_answer_was_lost_ends_its_turn_once(writer, monkeypatch):
    journal = await run_turn(writer, "s")
    lose_an_answer(monkeypatch)
    await journal.end(Outcome(text="So."), question="Why?")
    ended = "SELECT status, question FROM executions JOIN turns ON execution_id = id"
    assert writer.database.sql(ended) == [("completed", None)]
