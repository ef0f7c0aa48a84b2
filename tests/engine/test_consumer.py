"""Taking jobs, in this process, on real Postgres."""

import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest
from pgqueuer.core import buffers

from perdure.core import clock
from perdure.db.listener import Listener
from perdure.engine.queue import jobs as queue_jobs
from perdure.engine.queue.consumer import Consumer, Handlers

CAPACITY = 2


@pytest.fixture
async def worker(database):
    """Each run that it has `begun` lasts until the event that comes with it is set."""
    listener, begun, endings = Listener(database), asyncio.Queue(), []

    async def on_run(execution_id, job_id, suspect):
        endings.append(ending := asyncio.Event())
        begun.put_nowait((execution_id, ending))
        await ending.wait()

    consumer = Consumer(database, listener, lease_seconds=600, capacity=CAPACITY)
    listening = asyncio.create_task(listener.run())
    running = asyncio.create_task(consumer.run(Handlers(on_run, None, None, None), lambda: True))
    await asyncio.sleep(0)
    yield SimpleNamespace(consumer=consumer, begun=lambda: asyncio.wait_for(begun.get(), 20))
    consumer.stop()
    for ending in endings:
        ending.set()
    await running
    listening.cancel()
    await asyncio.wait([listening])


async def enqueue(database, *ids):
    async with database.connection() as connection:
        await queue_jobs.enqueue_runs(connection, dict.fromkeys(ids, False))


async def test_jobs_that_are_a_workers_only_in_name_do_not_fill_it(database, worker):
    """As after a lost answer, a crash that lost acknowledgements, or a repeated idempotency key."""
    await enqueue(database, "first")
    (await worker.begun())[1].set()
    for number in range(CAPACITY):
        database.sql(
            """INSERT INTO pgqueuer (priority, status, queue_manager_id, entrypoint, payload)
               VALUES (0, 'picked', $1, 'run', $2)""",
            worker.consumer.id,
            queue_jobs.encode_run_payload(f"unheard of {number}"),
        )
    await enqueue(database, "next")
    assert (await worker.begun())[0] == "next"


async def test_a_full_worker_takes_no_job_until_one_ends(database, worker):
    await enqueue(database, "a", "b", "c")
    (_, ending), _ = await worker.begun(), await worker.begun()
    await enqueue(database, "d")
    ending.set()
    assert (await worker.begun())[0] == "c"
    assert database.sql("SELECT count(*) FROM pgqueuer WHERE status = 'queued'") == [(1,)]


async def test_a_timer_set_late_in_a_transaction_is_not_due_early(database):
    at = clock.after(60)
    async with database.transaction() as connection:
        await connection.execute("SELECT pg_sleep(0.05)")
        await queue_jobs.enqueue_timer(connection, "execution", "topic", at)
    [(due,)] = database.sql("SELECT execute_after FROM pgqueuer")
    assert at <= due < at + timedelta(seconds=30)


async def test_outcomes_are_written_together_without_waiting_for_a_timer():
    written = asyncio.Queue()
    store = SimpleNamespace(log_jobs=written.put)
    never = timedelta(days=1)
    async with buffers.JobStatusLogBuffer(max_size=9, timeout=never, repository=store) as outcomes:
        await asyncio.sleep(0)  # its first look finds nothing
        for ended in (["a", "b"], ["c"]):
            for job in ended:
                await outcomes.add(job)
            assert await asyncio.wait_for(written.get(), 20) == ended
