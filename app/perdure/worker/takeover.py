"""Recovering executions whose worker or job is gone."""

import logging

from perdure.core.events import LoggedEvent
from perdure.core.records import ENDED, Error, Outcome
from perdure.db.database import Connection, Database
from perdure.engine.bus.bus import Bus
from perdure.engine.queue import jobs
from perdure.engine.store import admission, endings, executions, tenants
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access import store as access_store
from perdure.features.mcp_servers import store as consents_store
from perdure.features.users import store as users_store
from perdure.worker.runner import INTERNAL_ERROR

log = logging.getLogger(__name__)


async def take_over(database: Database, bus: Bus, execution_id: str, job_id: int) -> None:
    """Replace this job with a new one, unless it is stale already."""
    events: list[LoggedEvent] = []
    async with database.transaction() as connection:
        row = await _lock(connection, execution_id)
        if not row or row["job_id"] != job_id:
            return
        lost_workers = row["strikes"] + row["claimed"]
        if lost_workers < admission.FATAL_LOST_WORKERS:
            log.info("Execution %s is queued again", execution_id)
            await admission.requeue(connection, execution_id, lost_workers)
        else:
            message = f"{lost_workers} workers in a row died or froze while running the same step."
            outcome = Outcome(error=Error(code="kills_workers", message=message))
            log.error("Execution %s has failed: %s", execution_id, message)
            _, events = await endings.end(connection, row, "failed", outcome)
    if events:
        bus.publish(execution_id, events)
    bus.wake(execution_id)


async def give_up(database: Database, bus: Bus, execution_id: str, job_id: int | None) -> None:
    """Fail an execution whose job keeps raising. A timer's has no `job_id` to be stale by."""
    async with database.transaction() as connection:
        row = await _lock(connection, execution_id)
        if not row or row["status"] in ENDED or job_id not in (None, row["job_id"]):
            return
        _, events = await endings.end(connection, row, "failed", Outcome(error=INTERNAL_ERROR))
    log.error("Execution %s has failed, because its job raised at every delivery", execution_id)
    bus.publish(execution_id, events)
    bus.wake(execution_id)


async def run_maintenance(database: Database, bus: Bus) -> None:
    """Requeue lost jobs, and prune what has expired. Every worker may do so, at any time."""
    async with database.connection() as connection:
        await jobs.requeue_and_prune(connection)
        await tenants.fold_spending(connection)
        await users_store.prune_secrets(connection)
        await consents_store.prune(connection)
        orphans = await jobs.find_orphans(connection)
    for execution_id, job_id in orphans:
        await take_over(database, bus, execution_id, job_id)
    await access_store.prune_tokens(database)


async def _lock(connection: Connection, execution_id: str) -> ExecutionRow | None:
    row = await executions.find_in_any_tenant(connection, execution_id)
    return await endings.lock(connection, row) if row else None
