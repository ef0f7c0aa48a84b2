"""Writes dumps/NNNN.sql, for the schema of a commit: `make dump`, or `make dump COMMIT=c39ef9b`.

That commit's own code makes the database. Once its schema is released, never make its dump again.
"""

import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.rig.hosting import postgres_programs
from tests.rig.processes import Process
from tests.rig.storage import sql
from tests.rig.world import World
from tests.upgrades import story

HERE = Path(__file__).parent


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=HERE.parents[1])


def dump_made_by(source):
    """The revision, and the SQL."""
    with closing(World()) as world:
        server = Process(world.config(), PYTHONPATH=source, PERDURE_SECRET_KEY=story.SECRET_KEY)
        try:
            server.start()
            url = server.private_database
            [(revision,)] = sql(url, "SELECT version_num FROM perdure_version")
            story.begin(server.api, world, revision)
            options = ["--no-owner", "--inserts", "--exclude-table-data=pgqueuer_log"]
            text = subprocess.check_output(
                [postgres_programs() / "pg_dump", *options, url]
            ).decode()
        finally:
            server.remove()
    text = re.sub(r"^(--.*|\\(un)?restrict .*)\n", "", text, flags=re.M)  # the latter are psql's
    return revision, re.sub(r";\n\n+", ";\n", text).strip()


def main(commit="HEAD"):
    with tempfile.TemporaryDirectory() as folder:
        files = git("archive", commit, "app", "migrations")
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        revision, text = dump_made_by(Path(folder, "app"))
    path = HERE / "dumps" / f"{revision}.sql"
    if path.exists():
        sys.exit(f"{path} exists. If schema {revision} is not released yet, delete it first.")
    made_by = git("rev-parse", "--short", commit).decode().strip()
    path.write_text(f"-- Made by `make dump COMMIT={made_by}`. Never edit it.\n{text}\n")
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
