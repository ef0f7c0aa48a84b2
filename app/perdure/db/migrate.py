"""Bringing a database's schema up to this version, and refusing one that does not match."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncpg
from sqlalchemy import Connection, NullPool, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

import perdure
from perdure.core.errors import StartupError
from perdure.db.connecting import Session, connect_at_startup
from perdure.db.tables import load_schema

OLDEST_POSTGRES = 15
LOCK_TRIES = 60
_LOCK_TRY_MILLISECONDS = 500
"""Less than Postgres's `deadlock_timeout`, so that no other transaction is aborted as a victim."""
_LOCK = int.from_bytes(b"perdure")


def find_migrations_folder() -> Path:
    """Return the folder: inside the package in a wheel, and beside `app/` in a checkout."""
    package = Path(perdure.__file__).parent
    installed = package / "migrations"
    return installed if installed.is_dir() else package.parent.parent / "migrations"


def list_revisions() -> list[str]:
    """List the revisions by their files' names, since importing Alembic would slow every start."""
    return sorted(
        path.name[:4] for path in (find_migrations_folder() / "versions").glob("[0-9]*.py")
    )


async def is_current(url: str) -> bool:
    """Tell whether the schema is the latest. Raises StartupError if the database is unusable."""
    return await read_revision(url) == list_revisions()[-1]


async def read_revision(url: str) -> str | None:
    """Return the schema's revision, or None if it has none.

    Raises StartupError if it is unusable.
    """
    session = await connect_at_startup(url)
    try:
        major = session.get_server_version().major
        if major < OLDEST_POSTGRES:
            raise StartupError(f"Postgres {major} is too old: use {OLDEST_POSTGRES} or newer.")
        encoding = await session.fetchval("SHOW server_encoding")
        if encoding != "UTF8":
            raise StartupError(f"The database's encoding is {encoding}: create it with UTF8.")
        revision: str | None = await session.fetchval("SELECT version_num FROM perdure_version")
    except asyncpg.UndefinedTableError:
        return None
    finally:
        await session.close()
    if revision is not None and revision not in list_revisions():
        raise StartupError(
            f"The database's schema ({revision}) is newer than this Perdure. Upgrade Perdure."
        )
    return revision


async def upgrade(url: str) -> bool:
    """Migrate to the latest schema, and tell whether anything changed. Two may run at once."""
    if await is_current(url):
        return False
    async with begin_migration(url, "The migration") as migration:
        await _lock_tables(migration.session)
        await migration.advance()
    return True


@dataclass(frozen=True)
class Migration:
    """One transaction, which no other migration runs beside."""

    _connection: AsyncConnection
    session: Session

    async def advance(self, revision: str = "head") -> None:
        await self._connection.run_sync(_run_alembic, revision)


@asynccontextmanager
async def begin_migration(url: str, what: str) -> AsyncIterator[Migration]:
    """Open a migration's transaction. `what` names it in an error."""
    session = await connect_at_startup(url)

    async def connect() -> Session:
        return session

    engine = create_async_engine("postgresql+asyncpg://", async_creator=connect, poolclass=NullPool)
    try:
        async with engine.begin() as connection:
            await connection.execute(text(f"SELECT pg_advisory_xact_lock({_LOCK})"))
            yield Migration(connection, session)
    except StartupError:
        raise
    except Exception as error:
        cause = str(getattr(error, "orig", error)).rpartition(">: ")[2]
        raise StartupError(f"{what} failed, and nothing was changed: {cause}") from error
    finally:
        await engine.dispose()


async def _lock_tables(session: Session) -> None:
    """Lock all of Perdure's tables at once, or let go and try again. Raises StartupError.

    Locking each as it is altered would deadlock with the processes that are still running.
    """
    rows = await session.fetch(
        """SELECT quote_ident(tablename) FROM pg_tables
           WHERE schemaname = current_schema() AND (tablename = ANY($1) OR tablename = 'pgqueuer')
           ORDER BY tablename <> 'sessions', tablename <> 'executions', tablename""",
        list(load_schema().tables),
    )
    if not rows:
        return
    usual = await session.fetchval("SHOW statement_timeout")
    await session.execute("SAVEPOINT locking")
    for _ in range(LOCK_TRIES):
        await session.execute(f"SET LOCAL statement_timeout = {_LOCK_TRY_MILLISECONDS}")
        try:
            await session.execute(f"LOCK TABLE {', '.join(row[0] for row in rows)}")
            await session.execute("SELECT set_config('statement_timeout', $1, true)", usual)
            return
        except (asyncpg.QueryCanceledError, asyncpg.DeadlockDetectedError):
            await session.execute("ROLLBACK TO locking")
        await asyncio.sleep(random.uniform(0.2, 0.8))
    raise StartupError(
        "The migration could not lock the tables, and nothing was changed. A long transaction, "
        "such as a backup, is using them. Run it again once that has ended."
    )


def _run_alembic(connection: Connection, revision: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(find_migrations_folder()).replace("%", "%%"))
    command.upgrade(settings, revision)
