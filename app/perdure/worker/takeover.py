"""Recovering executions whose worker or job is gone."""

import logging

from perdure.core.events import LoggedEvent
from perdure.core.records import ENDED, Error, Outcome
from perdure.db.database import Database
from perdure.engine.bus.bus import Bus
from perdure.engine.queue import jobs
from perdure.engine.store import admission, endings, executions, tenants
from perdure.features.access import store as access_store
from perdure.worker.runner import INTERNAL_ERROR

log = logging.getLogger(__name__)


async def take_over(database: Database, bus: Bus, execution_id: str, job_id: int) -> None:
    """Replace this job with a new one, unless it is stale already."""
    events: list[LoggedEvent] = []
    async with database.transaction() as connection:
        row = await executions.peek(connection, execution_id)
        row = row and await endings.lock(connection, row)
        if not row or row["job_id"] != job_id:
            return
        strikes = row["strikes"] + row["claimed"]
        if strikes < admission.FATAL_STRIKES:
            log.info("Execution %s is queued again", execution_id)
            await admission.requeue(connection, execution_id, strikes)
        else:
            message = f"{strikes} workers in a row died or froze while running the same step."
            outcome = Outcome(error=Error(code="kills_workers", message=message))
            log.error("Execution %s has failed: %s", execution_id, message)
            _, events = await endings.end(connection, row, "failed", outcome)
    if events:
        bus.publish(execution_id, events)
    bus.poke(execution_id)


async def give_up(database: Database, bus: Bus, execution_id: str, job_id: int | None) -> None:
    """Fail an execution whose job keeps raising. A timer's has no `job_id` to be stale by."""
    async with database.transaction() as connection:
        row = await executions.peek(connection, execution_id)
        row = row and await endings.lock(connection, row)
        if not row or row["status"] in ENDED or job_id not in (None, row["job_id"]):
            return
        _, events = await endings.end(connection, row, "failed", Outcome(error=INTERNAL_ERROR))
    log.error("Execution %s has failed, because its job raised at every delivery", execution_id)
    bus.publish(execution_id, events)
    bus.poke(execution_id)


async def run_maintenance(database: Database, bus: Bus) -> None:
    """Safe for every worker to do, at any time."""
    async with database.connection() as connection:
        await jobs.tidy(connection)
        await tenants.fold_spending(connection)
        orphans = await jobs.orphans(connection)
    for execution_id, job_id in orphans:
        await take_over(database, bus, execution_id, job_id)
    await access_store.prune_tokens(database)
