import subprocess
import sys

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
