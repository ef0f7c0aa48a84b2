import asyncio
import subprocess
import sys

import asyncpg

from perdure.db import migrate
from tests.rig import ROOT
from tests.rig.processes import environment
from tests.rig.storage import sql


def test_two_migrations_at_once_give_the_schema_of_the_tables(cluster):
    env = environment(PERDURE_DATABASE_URL=cluster.new_database(migrated=False))
    both = [
        subprocess.Popen([sys.executable, "-m", "perdure", "migrate"], env=env) for _ in range(2)
    ]
    assert [process.wait() for process in both] == [0, 0]
    check = [sys.executable, "-m", "alembic", "check"]
    assert subprocess.run(check, env=env, cwd=ROOT).returncode == 0
    sql(env["PERDURE_DATABASE_URL"], "ALTER TABLE executions DROP COLUMN strikes")
    assert subprocess.run(check, env=env, cwd=ROOT).returncode != 0


async def test_a_migration_gives_way_to_a_transaction_that_locks_in_another_order(cluster):
    url = cluster.new_database(migrated=False)
    async with migrate.begin_migration(url, "The first") as first:
        await first.advance("0009")
    busy = await asyncpg.connect(url)
    async with busy.transaction():
        await busy.execute("SELECT FROM inbox")
        upgrading = asyncio.create_task(migrate.upgrade(url))
        while not await busy.fetchval(
            "SELECT true FROM pg_locks WHERE NOT granted AND relation = 'inbox'::regclass"
        ):
            await asyncio.sleep(0.01)
        await busy.execute("SELECT FROM executions")
    await busy.close()
    assert await upgrading
    assert await migrate.is_current(url)
