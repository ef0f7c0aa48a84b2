import pytest

from perdure.db.database import Database
from tests.rig.storage import sql


@pytest.fixture
async def database(cluster):
    database = Database(url := cluster.new_database())
    await database.open()
    database.sql = lambda statement, *arguments: list(map(tuple, sql(url, statement, *arguments)))
    yield database
    await database.close()
