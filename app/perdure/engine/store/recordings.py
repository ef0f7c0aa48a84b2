"""Reading an execution whole."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from perdure.core import codec
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, snapshots, steps
from perdure.runtime.durable.journal import JournalEntry
from perdure.runtime.plan import Plan
from perdure.runtime.recording.recording import Recording


@asynccontextmanager
async def read_consistently(database: Database) -> AsyncIterator[Connection]:
    """Open a transaction whose reads all see the same commits, and hold up no worker."""
    async with database.transaction() as connection:
        await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        yield connection


async def read(connection: Connection, id: str) -> Recording:
    """Read an execution's plan and its whole journal."""
    plan = await executions.read_plan(connection, id)
    base = await snapshots.find_base(connection, id)
    rows = await steps.read_all(connection, id)
    return Recording(
        Plan.decode(plan),
        [JournalEntry(row["name"], row["kind"], codec.loads(row["value"])) for row in rows],
        codec.loads(base) if base else None,
    )


async def read_latest(connection: Connection, id: str) -> Recording:
    """Read a recording whose replay begins at the latest snapshot, as a worker would."""
    snapshot, _ = await snapshots.load(connection, id)
    return replace(await read(connection, id), base=codec.loads(snapshot) if snapshot else None)
