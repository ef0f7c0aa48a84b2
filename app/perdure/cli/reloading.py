"""`serve --reload`. Executions are durable, so to reload is to drain and start again."""

import asyncio
import logging
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perdure.config.loading import DEFAULT_FILES, find_config, load_config
from perdure.config.schema import Config
from perdure.core.errors import StartupError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.3


class Reloader:
    """A watcher of the configuration's files.

    Make it before the configuration is read, so that no edit falls between the two.
    """

    def __init__(self, config_file: Path | None, data_dir: Path) -> None:
        self._file = config_file
        self._data_dir = data_dir
        self._folder = config_file.resolve().parent if config_file else Path.cwd()
        self._config = Config()
        self._seen = self._reload_stamps()
        self._is_due = False

    def start(self, stopping: asyncio.Event) -> None:
        """Start watching, and set `stopping` at the first edit that the server could start with."""
        self._stopping = stopping
        self._watching = asyncio.create_task(self._watch())

    def stop_for_good(self) -> None:
        """Stop without a restart, even if the process is already draining for a reload."""
        self._is_due = False
        self._watching.cancel()
        self._stopping.set()

    def restart_if_due(self) -> None:
        if self._is_due:
            sys.stdout.flush()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    async def _watch(self) -> None:
        while not self._is_due:
            await asyncio.sleep(POLL_SECONDS)
            if await asyncio.to_thread(self._read_stamps) != self._seen:
                await asyncio.sleep(POLL_SECONDS)  # an editor may save in several steps
                self._seen = self._reload_stamps()
                self._is_due = await self._passes_check() and self._read_stamps() == self._seen
        log.info("Reloading")
        self._stopping.set()

    async def _passes_check(self) -> bool:
        """Run `perdure check` in a process of its own, which imports the plugins afresh."""
        command = [sys.executable, "-P", "-m", "perdure", "check", "--stored"]
        command += [f"--config={self._file}"] if self._file else []
        environment = os.environ | {"PERDURE_DATA_DIR": str(self._data_dir)}
        check = await asyncio.create_subprocess_exec(
            *command, env=environment, stdout=DEVNULL, stderr=PIPE
        )
        _, stderr = await check.communicate()  # it goes through the log, whose lines may be JSON
        if check.returncode:
            cause = stderr.decode(errors="replace").strip().removeprefix("perdure: ")
            log.warning("Not reloading: the earlier definitions stay in use. %s", cause)
        return check.returncode == 0

    def _reload_stamps(self) -> dict[Path, tuple[int, int]]:
        with suppress(StartupError):  # the check will say what is wrong
            self._config = load_config(find_config(self._file), os.environ)
        return self._read_stamps()

    def _read_stamps(self) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for path in self._list_files():
            with suppress(OSError):
                found = path.stat()
                stamps[path] = (found.st_mtime_ns, found.st_size)
        return stamps

    def _list_files(self) -> Iterator[Path]:
        yield from [self._file] if self._file else map(Path, DEFAULT_FILES)
        if self._config.plugins:  # a plugin may import any module beside it
            yield from self._folder.glob("*.py")
        for name in self._config.plugins:
            yield from _list_files_under(self._folder / name.partition(".")[0], ".py")
        for skills in self._config.skills.sources:
            yield from _list_files_under(
                self._folder / os.path.expanduser(skills.source.get_secret_value()), ""
            )


def _list_files_under(root: Path, suffix: str) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        yield from (Path(folder, n) for n in names if n.endswith(suffix) and n[0] != ".")
