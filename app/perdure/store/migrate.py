"""Bringing a database's schema up to this version, and refusing one that does not match."""

from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
from sqlalchemy import Connection, NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

import perdure
from perdure.runtime.core.errors import StartupError
from perdure.store.database import CONNECT_SECONDS, Session

OLDEST_POSTGRES = 15
_LOCK = int.from_bytes(b"perdure")


def migrations_folder() -> Path:
    """Inside the package in a wheel; beside `app/` in a checkout."""
    package = Path(perdure.__file__).parent
    installed = package / "migrations"
    return installed if installed.is_dir() else package.parent.parent / "migrations"


def known_revisions() -> list[str]:
    """From the files' names, since importing Alembic would slow every start."""
    return sorted(path.name[:4] for path in (migrations_folder() / "versions").glob("[0-9]*.py"))


async def is_current(url: str) -> bool:
    """Raises StartupError if the database cannot be used at all."""
    session = await _connect(url)
    try:
        if (major := session.get_server_version().major) < OLDEST_POSTGRES:
            raise StartupError(f"Postgres {major} is too old: use {OLDEST_POSTGRES} or newer.")
        if (encoding := await session.fetchval("SHOW server_encoding")) != "UTF8":
            raise StartupError(f"The database's encoding is {encoding}: create it with UTF8.")
        revision = await session.fetchval("SELECT version_num FROM perdure_version")
    except asyncpg.UndefinedTableError:
        return False
    finally:
        await session.close()
    if revision is not None and revision not in known_revisions():
        raise StartupError(
            f"The database's schema ({revision}) is newer than this Perdure. Upgrade Perdure."
        )
    return bool(revision == known_revisions()[-1])


async def upgrade(url: str) -> bool:
    """Whether there was anything to do. Safe to run twice at once."""
    if await is_current(url):
        return False
    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: _connect(url), poolclass=NullPool
    )
    try:
        async with engine.begin() as connection:
            await connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))
            await connection.run_sync(_run_alembic)
    except Exception as error:
        cause = str(getattr(error, "orig", error)).rpartition(">: ")[2]
        raise StartupError(f"The migration failed, and nothing was changed: {cause}") from error
    finally:
        await engine.dispose()
    return True


def _run_alembic(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    command.upgrade(settings, "head")


async def _connect(url: str) -> Session:
    try:
        return await asyncpg.connect(url, timeout=CONNECT_SECONDS)
    except ValueError:  # its message may quote the password
        raise StartupError(
            "The database URL is malformed. Write postgresql://user:password@host:5432/name, "
            "with special characters percent-encoded."
        ) from None
    except (TimeoutError, OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        parts = urlsplit(url)
        place = parts.netloc.rpartition("@")[2] + parts.path
        cause = str(error) or f"no answer within {CONNECT_SECONDS} s"
        raise StartupError(f"Cannot reach the database at {place}: {cause}") from None
