"""Choosing a process's database, and seeing that its schema is this version's."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from perdure.config.settings import Settings, load_settings
from perdure.core.errors import StartupError
from perdure.db import migrate
from perdure.embedded.postgres import find_running_private_url, run_private_postgres
from perdure.embedded.subprocesses import run_in_subprocess


@asynccontextmanager
async def open_database_url(settings: Settings, *, may_own: bool) -> AsyncIterator[str]:
    """Yield the URL of a database whose schema is current.

    Only a server owns the private database; a worker on the same host can join it.
    """
    if settings.database_url is None and may_own:
        async with run_private_postgres(settings) as private:
            if not await migrate.is_current(private):
                await run_in_subprocess(migrate.upgrade, private)
            yield private
        return
    url = settings.database_url or find_running_private_url(settings)
    if url is None:
        raise StartupError(
            f"Set PERDURE_DATABASE_URL, or start `perdure serve` on {settings.data_dir} first."
        )
    for each in filter(None, [url, settings.database_direct_url]):
        if not await migrate.is_current(each):
            raise StartupError("The database's schema is not up to date. Run `perdure migrate`.")
    yield url


@contextmanager
def use_scratch_settings(command: str) -> Iterator[Settings]:
    """Yield settings with a private database that is thrown away, and nothing of a server's."""
    with tempfile.TemporaryDirectory(prefix=f"perdure-{command}-") as folder:
        os.chmod(folder, 0o711)  # under root, Postgres is another user
        shared = dict.fromkeys(("database_url", "database_direct_url", "redis_url"))
        yield load_settings(os.environ, Path(folder, "data")).model_copy(update=shared)


def migrate_now(data_dir: Path | None) -> bool:
    settings = load_settings(os.environ, data_dir)

    async def upgrade() -> bool:
        url = (
            settings.database_direct_url
            or settings.database_url
            or find_running_private_url(settings)
        )
        if url:
            return await migrate.upgrade(url)
        async with run_private_postgres(settings) as private:
            return await migrate.upgrade(private)

    return asyncio.run(upgrade())
