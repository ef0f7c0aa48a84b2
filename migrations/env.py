"""Alembic's entry point. `perdure migrate` passes a connection; `alembic` makes its own."""

import asyncio
import os

import asyncpg
from alembic import context
from sqlalchemy import Connection, NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from perdure.db.tables import load_schema


def is_declared(name: str | None, kind: str, _: object) -> bool:
    """Tell whether a `tables.py` should have it, which is not so of what needs an extension."""
    if kind == "table":
        return not str(name).startswith(("pgqueuer", "vectors_"))
    return name != "execution_index_trigrams"


def run(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=load_schema(),
        version_table="perdure_version",
        compare_server_default=True,
        include_name=is_declared,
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
