"""Postgres and Redis, for real."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncpg
import pytest

from perdure.config.settings import load_settings
from perdure.db import migrate
from perdure.db.database import Database
from perdure.embedded.postgres import run_private_postgres
from perdure.features.history.jobs import index_backlog
from tests.rig import free_port, until


def reachable_folder():
    """Under root, Postgres runs as another user, who cannot enter pytest's own folders."""
    folder = Path(tempfile.mkdtemp(prefix="pd", dir="/tmp"))
    folder.chmod(0o755)
    return folder


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


def sql(url, statement, *arguments):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(statement, *arguments)
        finally:
            await connection.close()

    return _in_own_loop(run)


@contextmanager
def stalled(url, table):
    """Inserts into the table hang inside the block. It gives a check for whether one does."""
    sql(url, "CREATE TABLE stalling AS SELECT true AS is_on")
    sql(
        url,
        """CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
               WHILE (SELECT is_on FROM stalling) LOOP PERFORM pg_sleep(0.05); END LOOP;
               RETURN NEW; END'""",
    )
    sql(url, f"CREATE TRIGGER hang BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION hang()")
    hanging = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    try:
        yield lambda: sql(url, f"SELECT 1 {hanging}")
    finally:
        sql(url, "UPDATE stalling SET is_on = false")
        sql(url, "DROP FUNCTION hang CASCADE")
        sql(url, "DROP TABLE stalling")


def _in_own_loop(work):
    """Also works from inside an async test."""
    outcome = []

    def run():
        try:
            outcome.append((asyncio.run(work()), None))
        except Exception as error:
            outcome.append((None, error))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    [(result, error)] = outcome
    if error:
        raise error
    return result


class Cluster:
    """The product's own private Postgres, which other processes use as an external one."""

    def __init__(self):
        self.home, self.url, self._count = reachable_folder(), None, 0
        self.start()
        _in_own_loop(lambda: migrate.upgrade(self._url_of("template1")))

    def start(self):
        self._stop, self.url = threading.Event(), None

        async def run():
            async with run_private_postgres(load_settings(os.environ, self.home / "data")) as url:
                self.url = url
                await asyncio.to_thread(self._stop.wait)

        self._thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
        self._thread.start()
        until(lambda: self.url or not self._thread.is_alive(), 600)
        assert self.url, "Postgres did not start"

    def stop(self):
        self._stop.set()
        self._thread.join()

    def crash(self):
        """Returns once it has been started again, and has recovered."""
        pid_file = self.home / "data/postgres/postmaster.pid"
        pid = pid_file.read_text().split()[0]
        os.kill(int(pid), signal.SIGQUIT)

        def is_back():
            with suppress(FileNotFoundError):
                lines = pid_file.read_text().split()
                return "ready" in lines and lines[0] != pid

        until(is_back, 120)

    def close(self):
        self.stop()
        shutil.rmtree(self.home)

    def new_database(self, *, migrated=True):
        return self._from_template(f"template{int(migrated)}")

    def copy_of(self, url):
        return self._from_template(sql(url, "SELECT current_database()")[0][0])

    def _from_template(self, name):
        self._count += 1
        sql(self.url, f"CREATE DATABASE test{self._count} TEMPLATE {name}")
        return self._url_of(f"test{self._count}")

    def _url_of(self, name):
        return self.url.replace("/postgres?", f"/{name}?")


class Redis:
    def __init__(self, *options):
        self._program, self.port, self._options = program("redis-server"), free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += self._options
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd="/tmp")
        assert any(b"Ready to accept" in line for line in self._process.stdout)

    def stop(self):
        self._process.kill()
        self._process.communicate()


def holding(database, *words):
    """The tables in which any row has one of them, as text or as bytes."""
    patterns = [f"%{form}%" for word in words for form in (word, word.encode().hex())]
    names = [
        row[0]
        for row in sql(database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    ]
    each = (f"(SELECT '{name}' FROM {name} t WHERE t::text LIKE ANY($1) LIMIT 1)" for name in names)
    return {row[0] for row in sql(database, " UNION ALL ".join(each), patterns)}


async def index_all(url):
    """Take executions into search and usage at once, as the workers do every few seconds."""
    database = Database(url)
    await database.open()
    try:
        await index_backlog(database)
    finally:
        await database.close()
