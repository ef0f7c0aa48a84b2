"""What each release stored, today's code migrates and resumes."""

import asyncio
from pathlib import Path
from zipfile import ZipFile

import asyncpg
import pytest

from perdure.store import backups, migrate
from tests.rig.storage import sql
from tests.upgrades import story

DUMPS = sorted(Path(__file__).with_name("dumps").glob("*.sql"))


async def load(dump, url):
    session = await asyncpg.connect(url)
    await session.execute(dump.read_text())
    await session.close()
    assert await migrate.revision_of(url) == dump.stem


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_its_executions_go_on_and_repeat_nothing(dump, cluster, spawn, world):
    asyncio.run(load(dump, url := cluster.new_database(migrated=False)))
    asyncio.run(migrate.upgrade(url))
    server = spawn(database=url, PERDURE_SECRET_KEY=story.SECRET_KEY).start()
    held = {e["metadata"]["story"]: e["id"] for e in server.api.read("/v1/executions")["items"]}
    assert held.keys() >= {"turn", "output", "loop", "flow", "task"}
    for name, id in held.items():
        story.ENDINGS[name](server.api, world, id)
        assert not world.replies
        world.reset()
    assert " ERROR " not in server.log


async def test_a_backup_of_the_oldest_schema_is_migrated_as_it_is_restored(cluster, tmp_path):
    old, new = (cluster.new_database(migrated=False) for _ in range(2))
    await load(DUMPS[0], old)
    with ZipFile(tmp_path / "backup.zip", "w") as archive:
        await backups.dump(old, archive)
        await backups.load(new, archive, backups.read_manifest(archive), lambda: None)
    assert await migrate.is_current(new)
    journal = "SELECT execution_id, name, value FROM steps ORDER BY 1, 2"
    assert sql(new, journal) == sql(old, journal) != []
