"""The private Postgres: a cluster in the data directory, on a Unix socket, behind a password."""

import asyncio
import logging
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from perdure.config.settings import Settings
from perdure.core.errors import StartupError
from perdure.core.ids import derived_id
from perdure.embedded.children import Child
from perdure.embedded.folders import open_data_dir, open_lock_file, read_or_create_secret, try_lock
from perdure.embedded.programs import fetch_programs

log = logging.getLogger(__name__)

MAJOR = "18"
"""For a new cluster. An existing one keeps the version in its PG_VERSION."""
MAX_SOCKET_PATH = 85
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "TZ": "UTC"}
# Lines of postmaster.pid.
_PID = 0
_SOCKET_FOLDER = 4
_STATUS = 7


@asynccontextmanager
async def run_private_postgres(settings: Settings) -> AsyncIterator[str]:
    """Run the cluster for the duration, starting it again should it die, and yield its URL."""
    data_dir = open_data_dir(settings.data_dir)
    with open_lock_file(data_dir / "server.lock") as lock:
        if not try_lock(lock):
            raise StartupError(f"Another Perdure is using {data_dir}. Stop it, or pass --data-dir.")
        cluster = _Cluster(data_dir, await find_programs(settings, data_dir))
        try:
            await cluster.start()
            restarting = asyncio.create_task(cluster.keep_running())
            try:
                yield _build_url(data_dir, cluster.sockets)
            finally:
                restarting.cancel()
        finally:
            await cluster.stop()


def has_private_database(settings: Settings) -> bool:
    return (settings.data_dir / "postgres").exists()


def find_running_private_url(settings: Settings) -> str | None:
    """Return the URL for a second process on this host, if a server is running the cluster."""
    data_dir = settings.data_dir.resolve()
    if (data_dir / "server.lock").exists():
        with open_lock_file(data_dir / "server.lock") as lock:
            if not try_lock(lock) and (folder := _read_pid_file(data_dir, _SOCKET_FOLDER)):
                return _build_url(data_dir, Path(folder))
    return None


class _Cluster:
    def __init__(self, data_dir: Path, programs: Path) -> None:
        self._data_dir = data_dir
        self._programs = programs
        self._data = data_dir / "postgres"
        self._owner = _find_unprivileged_user(self._data) if os.geteuid() == 0 else None
        self._as_owner: dict[str, Any] = {"env": ENVIRONMENT}
        if self._owner:
            user, group = self._owner
            self._as_owner |= {"user": user, "group": group, "extra_groups": []}
        self._child: Child | None = None
        self._short_folder: Path | None = None
        self.sockets = self._data

    async def start(self) -> None:
        self._require_reachable(self._data_dir, "--data-dir")
        self._require_reachable(self._programs, "PERDURE_CACHE_DIR")
        if not self._data.exists():
            await self._create()
        if len(os.fsencode(self._data)) > MAX_SOCKET_PATH or "," in str(self._data):
            self._short_folder = self._make_short_folder()
            self.sockets = self._short_folder
        await self._launch()

    def _make_short_folder(self) -> Path:
        """Make it under the same name at each start, so that a running worker finds it again."""
        secret = read_or_create_secret(self._data_dir / "postgres.password")
        folder = Path("/tmp", derived_id("perdure", secret, str(self._data)))
        shutil.rmtree(folder, ignore_errors=True)
        try:
            folder.mkdir(mode=0o700)
        except OSError:  # someone else has taken the name
            folder = Path(tempfile.mkdtemp(prefix="perdure", dir="/tmp"))
        self._chown_to_owner(folder)
        return folder

    async def keep_running(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._child and not self._child.is_running:
                log.error("The private Postgres stopped: %s", self._child.read_log_tail())
                with suppress(StartupError, OSError):  # a full disk, for example
                    await self._launch()

    async def stop(self) -> None:
        if self._child:
            await self._child.stop()
        if self._short_folder:
            shutil.rmtree(self._short_folder, ignore_errors=True)

    async def _create(self) -> None:
        """Create the cluster under another name, so that an interruption leaves none half made."""
        draft = self._data_dir / "postgres.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        password = draft / "password"
        password.write_text(read_or_create_secret(self._data_dir / "postgres.password"))
        self._chown_to_owner(draft, password)
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--username=perdure"]
        command = [f"{self._programs}/initdb", *options, f"--pwfile={password}", f"{draft}/data"]
        self._child = Child(
            command, self._data_dir / "postgres.log", signal.SIGINT, **self._as_owner
        )
        await self._child.wait()
        if not self._child.succeeded:
            raise StartupError(f"Cannot create the private database: {self._child.read_log_tail()}")
        (draft / "data").rename(self._data)
        shutil.rmtree(draft)

    async def _launch(self) -> None:
        # Every process of the cluster inherits this lock. While it is held, the pid file names a
        # Postgres of ours; once it is free, that file is stale whatever process has the pid now.
        with open_lock_file(self._data_dir / "postgres.lock") as lock:
            await self._evict_orphan(lock)
            for stale in (self._data / "postmaster.pid", self.sockets / ".s.PGSQL.5432.lock"):
                stale.unlink(missing_ok=True)
            settings = ["listen_addresses=", "max_connections=200", "log_min_error_statement=panic"]
            settings += [f"unix_socket_directories={self.sockets}", "log_error_verbosity=terse"]
            self._child = Child(
                [self._programs / "postgres", "-D", self._data, *(f"--{s}" for s in settings)],
                self._data_dir / "postgres.log",
                signal.SIGINT,
                pass_fds=[lock],
                **self._as_owner,
            )
        while _read_pid_file(self._data_dir, _STATUS) != "ready":
            if not self._child.is_running:
                raise StartupError(
                    f"The private Postgres did not start: {self._child.read_log_tail()}"
                )
            await asyncio.sleep(0.01)

    async def _evict_orphan(self, lock: int) -> None:
        for attempt in range(3000):
            if try_lock(lock):
                return
            if attempt == 0 and (pid := _read_pid_file(self._data_dir, _PID)):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(int(pid), signal.SIGINT)
            await asyncio.sleep(0.01)
        raise StartupError(f"An earlier Postgres is still running in {self._data}. Stop it.")

    def _require_reachable(self, path: Path, remedy: str) -> None:
        test = ["/bin/sh", "-c", 'test -x "$0"', str(path)]
        if self._owner and subprocess.run(test, cwd="/", check=False, **self._as_owner).returncode:
            raise StartupError(
                f"Postgres refuses to run as root, and the user it runs as cannot reach {path}. "
                f"Choose another folder with {remedy}, or run Perdure as another user."
            )

    def _chown_to_owner(self, *paths: Path) -> None:
        if self._owner:
            for path in paths:
                os.chown(path, *self._owner)


async def find_programs(settings: Settings, data_dir: Path) -> Path:
    """Return the folder with the Postgres that suits this data directory."""
    if folder := settings.postgres_bin:
        if not all(os.access(folder / program, os.X_OK) for program in ("postgres", "initdb")):
            raise StartupError(f"PERDURE_POSTGRES_BIN: {folder} does not hold postgres and initdb.")
        return folder.resolve()
    recorded = data_dir / "postgres" / "PG_VERSION"
    major = recorded.read_text().strip() if recorded.exists() else MAJOR
    specs = [f"postgresql {major}.*", "pgvector"]
    return await fetch_programs(
        settings.cache_dir, f"postgres-{major}", specs, "PERDURE_POSTGRES_BIN"
    )


def _find_unprivileged_user(data: Path) -> tuple[int, int]:
    if data.exists():
        return data.stat().st_uid, data.stat().st_gid
    for name in ("perdure", "postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name).pw_uid, pwd.getpwnam(name).pw_gid
    return 65534, 65534


def _read_pid_file(data_dir: Path, line: int) -> str | None:
    try:
        return (data_dir / "postgres" / "postmaster.pid").read_text().splitlines()[line].strip()
    except (OSError, IndexError):
        return None


def _build_url(data_dir: Path, sockets: Path) -> str:
    password = read_or_create_secret(data_dir / "postgres.password")
    return f"postgresql://perdure:{password}@/postgres?host={quote(str(sockets))}&port=5432"
