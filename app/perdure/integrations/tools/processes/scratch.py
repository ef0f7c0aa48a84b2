"""Temporary folders. Each is locked while in use, so those that a crash left can be swept."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from perdure.core.threads import in_thread
from perdure.integrations.tools.processes.spawning import run_uncancelled

PREFIX = "perdure-run-"
YOUNG_SECONDS = 2
"""A folder that is younger may be about to be locked."""


@asynccontextmanager
async def scratch_folder() -> AsyncIterator[Path]:
    """Make a temporary folder that has an empty `work` and `tmp`."""
    folder = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        for name in ("work", "tmp"):
            (folder / name).mkdir(0o700)
        yield folder
    finally:
        try:
            await run_uncancelled(in_thread(partial(_remove, folder)))
        finally:
            os.close(lock)


def sweep() -> None:
    """Remove the folders that a crashed process left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                found = os.fstat(lock)
                if found.st_uid == os.geteuid() and time.time() - found.st_mtime > YOUNG_SECONDS:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)
            finally:
                os.close(lock)


def _remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # it has locked us out, or nests too deep for Python
        script = 'chmod -R u+rwx "$0"; rm -rf "$0"'
        subprocess.run(["/bin/sh", "-c", script, folder], capture_output=True, check=False)
