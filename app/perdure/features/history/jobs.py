"""Keeping the search index and the usage totals up to date."""

import asyncio
import logging
import random
from contextlib import suppress

from perdure.core.errors import Unavailable
from perdure.db.database import Database
from perdure.features.history import indexing, store

log = logging.getLogger(__name__)

PAUSE_SECONDS = 15.0
BATCH_PAUSE_SECONDS = 0.02
"""Between batches, so that a backlog does not crowd out executions."""


async def run(database: Database) -> None:
    """Index what has ended or begun to wait, on every worker, until cancelled."""
    while True:
        await asyncio.sleep(PAUSE_SECONDS * random.uniform(0.5, 1))
        with suppress(Unavailable):
            await index_backlog(database)


async def index_backlog(database: Database) -> None:
    """Index all that is due. A batch that fails holds up no other."""
    after = "", ""
    while keys := await _index_batch(database, after):
        after = keys[-1]
        await asyncio.sleep(BATCH_PAUSE_SECONDS)


async def _index_batch(database: Database, after: tuple[str, str]) -> list[tuple[str, str]]:
    keys: list[tuple[str, str]] = []
    try:
        async with database.transaction() as connection:
            if keys := await store.lock_backlog(connection, after, indexing.AT_ONCE):
                await indexing.index(connection, [id for _, id in keys])
    except Unavailable:
        raise
    except Exception:
        log.exception("Indexing executions failed, and will be tried again")
    return keys
