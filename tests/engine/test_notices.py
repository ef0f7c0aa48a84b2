"""Notices between processes, on real Postgres."""

import asyncio
from contextlib import suppress

import pytest

from perdure.db.listener import Listener
from perdure.db.notices import Notice, notify_after_commit
from perdure.engine.bus import inbox_feed
from perdure.engine.bus.bus import Bus
from perdure.engine.queue.pgqueuer_internals import NEW_JOBS
from perdure.engine.store import admission
from perdure.engine.store.intake import Intake
from tests.engine.test_intake import new


@pytest.fixture
async def bus(database):
    return Bus(database, Listener(database), None)


@pytest.fixture
async def hear(database):
    """It returns the channels that have been notified since it was last called."""
    heard = asyncio.Queue()
    session = await database.open_direct_session()
    for channel in (NEW_JOBS.channel, admission.CHANNEL, "test", "end"):
        await session.add_listener(channel, lambda *notice: heard.put_nowait(notice[2]))

    async def hear():
        await session.execute("SELECT pg_notify('end', '')")
        channels = []
        while (channel := await heard.get()) != "end":
            channels.append(channel)
        return channels

    yield hear
    await session.close()


async def test_no_commit_of_an_execution_notifies_and_one_tells_of_all(database, bus, hear):
    for _ in range(admission.BUSY_JOBS + 5):
        await Intake(database).admit(new())
    assert await hear() == []
    await bus.flush()
    assert await hear() == [NEW_JOBS.channel, admission.CHANNEL]


async def test_a_notice_waits_for_its_commit_and_goes_with_a_rollback(database, bus, hear):
    async with database.transaction() as connection:
        notify_after_commit(connection, Notice("test"))
        await bus.flush()
        assert await hear() == []
    await bus.flush()
    assert await hear() == ["test"]
    with suppress(LookupError):
        async with database.transaction() as connection:
            notify_after_commit(connection, Notice("test"))
            raise LookupError
    await bus.flush()
    assert await hear() == []


async def test_the_inbox_is_read_again_in_case_a_notice_was_lost(bus, monkeypatch):
    monkeypatch.setattr(inbox_feed, "RESET_SECONDS", 0.01)
    running = asyncio.create_task(bus.run())
    changes = bus.inbox.follow("t")
    for _ in range(2):
        assert (await asyncio.wait_for(anext(changes), 20))[0].type == "inbox.reset"
    running.cancel()
    await changes.aclose()
