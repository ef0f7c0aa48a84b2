"""Programs from conda-forge, fetched once into the cache."""

import asyncio
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from perdure.core.errors import StartupError
from perdure.embedded.folders import make_folder, open_lock_file, try_lock
from perdure.embedded.subprocesses import run_in_subprocess

log = logging.getLogger(__name__)


async def fetch_programs(
    cache: Path,
    name: str,
    specs: Sequence[str],
    instead: str,
    prepare: Callable[[Path], None] | None = None,
) -> Path:
    """Fetch the packages unless the cache has them, and return the folder of their programs.

    `instead` names the variable for a host that is offline. `prepare` is given the installed
    prefix, before that counts as complete.
    """
    prefix = cache.resolve() / name
    done = prefix / ".complete"
    if not done.exists():
        make_folder(prefix.parent, 0o755)
        with open_lock_file(prefix.parent / f"{name}.lock") as lock:
            while not try_lock(lock):
                await asyncio.sleep(0.2)
            if not done.exists():
                log.info("Fetching %s into %s. This happens once.", ", ".join(specs), prefix)
                try:
                    await run_in_subprocess(_install, specs, prefix, prepare)
                except (StartupError, OSError) as error:
                    cause = " ".join(str(error).split())
                    raise StartupError(
                        f"Cannot fetch {name}: {cause}. To use an installed one, set {instead}."
                    ) from None
                done.touch()
    return prefix / "bin"


async def _install(
    specs: Sequence[str], prefix: Path, prepare: Callable[[Path], None] | None
) -> None:
    import rattler

    downloads = prefix.parent / f"{prefix.name}.downloads"
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
    os.umask(0o022)  # another user may have to run them
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads)
    shutil.rmtree(downloads, ignore_errors=True)
    if prepare:
        prepare(prefix)
