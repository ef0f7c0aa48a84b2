"""Deleting what is past its age, a small transaction at a time. Any number of workers may."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from perdure.core import clock
from perdure.core.errors import Unavailable
from perdure.db.database import Connection
from perdure.engine.store import outbox
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.deletion import store
from perdure.features.deletion.service import AT_ONCE, find_obstacles
from perdure.services import Services

log = logging.getLogger(__name__)

ACTOR = Caller(key_id="retention", name="retention", tenant="", scopes=frozenset())
DAY = 86_400
MOST_SECONDS = 600.0
LEAST_SECONDS = 0.5
"""Between sweeps, which is otherwise a tenth of the shortest age."""
BATCH_PAUSE_SECONDS = 0.05
"""Between batches, so that a backlog does not crowd out executions."""
SCANNED_AT_ONCE = 500
EVENTS_AT_ONCE = 20_000


async def run(services: Services) -> None:
    """Delete what has expired, on every worker, until cancelled."""
    config = services.catalog.config.retention
    sweeps = [
        (_sweep_executions, config.execution_days),
        (_sweep_sessions, config.session_days),
        (_sweep_audit, config.audit_days),
    ]
    ages = {sweep: days * DAY for sweep, days in sweeps if days}
    pause = max(min([MOST_SECONDS, *(age / 10 for age in ages.values())]), LEAST_SECONDS)
    while True:
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        try:
            with suppress(Unavailable):
                async with services.database.connection() as connection:
                    await store.prune_late_results(connection)
                for sweep, age in ages.items():
                    await sweep(services, clock.after(-age))
        except Exception:
            log.exception("Retention failed, and will be tried again")


async def _sweep_executions(services: Services, cutoff: datetime) -> None:
    after = ""
    while True:
        async with services.database.connection() as connection:
            scanned = await store.scan_old_executions(connection, cutoff, after, SCANNED_AT_ONCE)
        if not scanned:
            return
        after = scanned[-1]["id"]
        for ids in _split_into_batches([row for row in scanned if row["is_past"]]):
            async with services.database.transaction() as connection:
                rows = await store.lock(connection, ids, wait=False)
                held = {
                    *await find_obstacles(connection, rows),
                    *await outbox.find_with_pending(connection, ids),
                }
                if free := [row for row in rows if row["id"] not in held]:
                    # A turn is its session's history, which has an age of its own.
                    await services.deletion.erase(connection, free, sparing=["turns"])
                    await _audit_expiry(connection, free)
            await asyncio.sleep(BATCH_PAUSE_SECONDS)


async def _audit_expiry(connection: Connection, rows: Sequence[ExecutionRow]) -> None:
    """Add one audit entry for each tenant, whose subject is the last of its executions."""
    last = {row["tenant"]: row["id"] for row in rows}
    for tenant, count in Counter(row["tenant"] for row in rows).items():
        await audit_store.record(
            connection, tenant, ACTOR, "executions.expired", last[tenant], count=count
        )


def _split_into_batches(rows: Sequence[store.ExecutionAgeRow]) -> Iterator[list[str]]:
    ids: list[str] = []
    events = 0
    for row in rows:
        if ids and (len(ids) == AT_ONCE or events + row["last_event_id"] > EVENTS_AT_ONCE):
            yield ids
            ids = []
            events = 0
        ids.append(row["id"])
        events += row["last_event_id"]
    if ids:
        yield ids


async def _sweep_sessions(services: Services, cutoff: datetime) -> None:
    after = "", ""
    while True:
        async with services.database.connection() as connection:
            scanned = await store.scan_sessions(connection, cutoff, after, SCANNED_AT_ONCE)
        if not scanned:
            return
        after = scanned[-1]["tenant"], scanned[-1]["name"]
        for row in scanned:
            if row["is_past"]:
                await services.sessions.expire(ACTOR, row["tenant"], row["name"], cutoff)
        await asyncio.sleep(BATCH_PAUSE_SECONDS)


async def _sweep_audit(services: Services, cutoff: datetime) -> None:
    while True:
        async with services.database.connection() as connection:
            if not await store.prune_audit(connection, cutoff):
                return
        await asyncio.sleep(BATCH_PAUSE_SECONDS)
