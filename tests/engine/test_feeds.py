"""Following a log that another process changes, on real Postgres."""

import asyncio

from perdure.engine.bus.feeds import Feeds
from perdure.engine.store.intake import Intake
from perdure.features.deletion import store as deletion_store
from tests.engine.test_intake import new


async def test_a_reader_is_let_go_when_its_execution_is_deleted_elsewhere(database):
    feeds, deleted, unborn = Feeds(database), new(), new()
    await Intake(database).admit(deleted)
    polling = asyncio.create_task(feeds.poll())
    with feeds.open(deleted.execution.id) as feed, feeds.open(unborn.execution.id) as early:
        feed.advance(1)
        reading, waiting = asyncio.create_task(feed.read(1)), asyncio.create_task(early.read(0))
        async with database.transaction() as connection:
            await deletion_store.erase(connection, [deleted.execution.id])
        assert await asyncio.wait_for(reading, 20) == []
        await Intake(database).admit(unborn)
        assert await asyncio.wait_for(waiting, 20) == [unborn.first_event]
    polling.cancel()
