import asyncio

import pytest

from perdure.db.database import Database
from perdure.engine.store.writer import LogWriter
from tests.rig.storage import sql


@pytest.fixture
async def database(cluster):
    database = Database(url := cluster.new_database())
    await database.open()
    database.sql = lambda statement, *arguments: list(map(tuple, sql(url, statement, *arguments)))
    yield database
    await database.close()


@pytest.fixture
async def writer(database):
    writer = LogWriter(database, lambda id, events: None)
    running = asyncio.create_task(writer.run())
    yield writer
    running.cancel()
