"""Alembic's entry point. `perdure migrate` passes a connection; `alembic` makes its own."""

import asyncio
import os
from importlib import import_module
from pkgutil import iter_modules

import asyncpg
from alembic import context
from sqlalchemy import Connection, NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from perdure.store import tables
from perdure.store.workspace.tables import metadata

for module in iter_modules(tables.__path__):  # each adds its tables to the metadata
    import_module(f"{tables.__name__}.{module.name}")


def run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        version_table="perdure_version",
        compare_server_default=True,
        include_name=lambda name, kind, _: (
            kind != "table" or not name.startswith(("pgqueuer", "vectors_"))
        ),
    )
    with context.begin_transaction():
        context.run_migrations()


async def connect_and_run() -> None:
    url = os.environ["PERDURE_DATABASE_URL"]
    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(url), poolclass=NullPool
    )
    async with engine.begin() as connection:
        await connection.run_sync(run)


if given := context.config.attributes.get("connection"):
    run(given)
else:
    asyncio.run(connect_and_run())
