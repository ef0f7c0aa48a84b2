"""What each release stored, today's code migrates and resumes."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zipfile import ZipFile

import asyncpg
import pytest

from perdure.db import backups, migrate
from tests.rig.storage import sql
from tests.rig.world import says
from tests.upgrades import story

DUMPS = sorted(Path(__file__).with_name("dumps").glob("*.sql"))
MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d")

each_dump = pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)


def aged(text, age):
    """A dump as if it were made `age` ago, since its approvals last only a day."""
    made = min(datetime.fromisoformat(found[0]) for found in MOMENT.finditer(text))
    shift = datetime.now(UTC).replace(tzinfo=None, microsecond=0) - age - made
    return MOMENT.sub(lambda m: (datetime.fromisoformat(m[0]) + shift).isoformat(m[1]), text)


async def load(dump, url, age=timedelta(hours=1)):
    session = await asyncpg.connect(url)
    await session.execute(aged(dump.read_text(), age))
    await session.close()
    assert await migrate.read_revision(url) == dump.stem


def serve_upgraded(url, spawn):
    """The server, and its executions' ids by their stories."""
    asyncio.run(migrate.upgrade(url))
    server = spawn(database=url, PERDURE_SECRET_KEY=story.SECRET_KEY).start()
    executions = server.api.read("/v1/executions")["items"]
    return server, {e["metadata"]["story"]: e["id"] for e in executions}


@each_dump
def test_its_executions_go_on_and_repeat_nothing(dump, cluster, spawn, world):
    asyncio.run(load(dump, url := cluster.new_database(migrated=False)))
    server, held = serve_upgraded(url, spawn)
    assert held.keys() >= {"turn", "output", "loop", "flow", "task"}
    for name, id in held.items():
        story.ENDINGS[name](server.api, world, id)
        assert not world.replies
        world.reset()
    assert " ERROR " not in server.log


@each_dump
def test_approvals_that_ran_out_before_the_upgrade_expire_unpaid(dump, cluster, spawn, world):
    asyncio.run(load(dump, url := cluster.new_database(migrated=False), timedelta(days=400)))
    world.always = lambda seen: says("Not refunded.")
    server, held = serve_upgraded(url, spawn)
    assert server.api.finish(held["loop"])["text"] == "Not refunded."
    asking = {held[name] for name in held.keys() & {"loop", "task", "looping task", "dag"}}
    for id in asking:
        server.api.finish(id)
    expired = server.api.read("/v1/inbox", status="expired")["items"]
    assert {item["execution_id"] for item in expired} == asking >= {held["loop"], held["task"]}
    assert not any(world.acted.values())
    assert server.api.pending(held["flow"])  # which has no timeout


async def test_a_backup_of_the_oldest_schema_is_migrated_as_it_is_restored(cluster, tmp_path):
    old, new = (cluster.new_database(migrated=False) for _ in range(2))
    await load(DUMPS[0], old)
    with ZipFile(tmp_path / "backup.zip", "w") as archive:
        await backups.dump(old, archive)
        await backups.load(new, archive, backups.read_manifest(archive), lambda: None)
    assert await migrate.is_current(new)
    journal = "SELECT execution_id, name, value FROM steps ORDER BY 1, 2"
    assert sql(new, journal) == sql(old, journal) != []
