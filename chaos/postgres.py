"""A primary and its synchronous standby, behind one address that can be moved between them."""

import os
import secrets
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import asyncpg

from chaos.disk import Disk, build_owner_options, can_mount, find_owner
from tests.rig import until
from tests.rig.hosting import postgres_programs
from tests.rig.storage import reachable_folder, sql

SOCKET = ".s.PGSQL.5432"
WAIT_SECONDS = 300


class Server:
    """One Postgres. Its tables are on a disk that can be filled, and its log on the host's."""

    def __init__(self, password: str) -> None:
        self._password = password
        self._programs = postgres_programs()
        self.home = _make_owned_folder()
        self.url = _build_url(self.home, password)
        volume = _make_owned_folder(self.home / "volume")
        self.disk = Disk(volume) if can_mount() else None
        self._data = (self.disk.path if self.disk else volume) / "data"
        self._folders = [f"--pgdata={self._data}", f"--waldir={self.home}/wal", "--no-sync"]
        self._process: subprocess.Popen[bytes] | None = None

    def create(self) -> None:
        (self.home / "password").write_text(self._password)
        login = ["--auth=scram-sha-256", "--username=perdure", f"--pwfile={self.home}/password"]
        self._run("initdb", *self._folders, *login, "--encoding=UTF8", "--locale=C")
        self.await_running()

    def follow(self, primary: "Server") -> None:
        """Copy the primary, and return once none of its commits can be missing here."""
        options = ["--write-recovery-conf", "--checkpoint=fast", f"--dbname={primary.url}"]
        self._run("pg_basebackup", *self._folders, *options)
        self.await_running()
        primary.require_standby("*")
        primary.await_standby()

    def require_standby(self, names: str) -> None:
        sql(self.url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        sql(self.url, "SELECT pg_reload_conf()")

    def await_standby(self) -> None:
        """Wait until a standby is synchronous, and has all that was written before it was."""
        synchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
        until(lambda: sql(self.url, synchronous), WAIT_SECONDS)
        [[written]] = sql(self.url, "SELECT pg_current_wal_lsn()")
        until(lambda: sql(self.url, f"{synchronous} AND flush_lsn >= $1", written), WAIT_SECONDS)

    def await_running(self) -> None:
        """Start it whenever it is not running, until it answers."""

        def answers() -> bool:
            if not self._process or self._process.poll() is not None:
                self._launch()
            with suppress(OSError, asyncpg.PostgresError):
                return bool(sql(self.url, "SELECT 1"))
            return False

        until(answers, WAIT_SECONDS)

    def kill(self) -> None:
        """Stop it at once, with no checkpoint."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def close(self) -> None:
        self.kill()
        if self.disk:
            self.disk.close()
        shutil.rmtree(self.home)

    def _launch(self) -> None:
        settings = ["listen_addresses=", f"unix_socket_directories={self.home}"]
        settings += [
            "max_connections=200",
            "wal_keep_size=256MB",
            "wal_retrieve_retry_interval=200",
        ]
        command = [f"{self._programs}/postgres", f"-D{self._data}", *(f"--{s}" for s in settings)]
        with (self.home / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, **build_owner_options()
            )

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **build_owner_options())


class ReplicatedPostgres:
    """`url` leads to the primary through a link to its socket, which stands for a virtual IP."""

    def __init__(self) -> None:
        self._password = secrets.token_hex(16)
        self._address = _make_owned_folder()
        self.url = _build_url(self._address, self._password)
        self.primary = Server(self._password)
        self._standby = Server(self._password)

    def start(self) -> None:
        self.primary.create()
        self._standby.follow(self.primary)
        self._move_address()

    def crash(self) -> None:
        """Return once the primary has been started again, and has recovered."""
        self.primary.kill()
        self.recover()

    def recover(self) -> None:
        self.primary.await_running()
        self.primary.await_standby()

    def lose_primary(self) -> None:
        """Destroy the primary, and move the address to the standby, which is still read-only."""
        self.primary.close()
        self.primary = self._standby
        self._standby = Server(self._password)
        self._move_address()

    def promote(self) -> None:
        self.primary.require_standby("")  # or no commit would return before there is a new one
        sql(self.primary.url, "SELECT pg_promote(true, $1)", WAIT_SECONDS)

    def add_standby(self) -> None:
        self._standby.follow(self.primary)

    def close(self) -> None:
        self._standby.close()
        self.primary.close()
        shutil.rmtree(self._address)

    def _move_address(self) -> None:
        link = self._address / "next"
        link.symlink_to(self.primary.home / SOCKET)
        link.replace(self._address / SOCKET)


def _make_owned_folder(path: Path | None = None) -> Path:
    folder: Path = path or reachable_folder()
    folder.mkdir(exist_ok=True)
    owner = find_owner()
    os.chown(folder, owner.pw_uid, owner.pw_gid if os.geteuid() == 0 else -1)
    return folder


def _build_url(sockets: Path, password: str) -> str:
    return f"postgresql://perdure:{password}@/postgres?host={sockets}&port=5432"
