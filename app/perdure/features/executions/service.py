"""Starting, inspecting and cancelling executions."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from perdure.core.errors import NotFound, Unavailable
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.ids import derived_id, new_id
from perdure.core.paging import READ_BYTES
from perdure.core.records import ENDED, ActionRecord, Execution, Feedback
from perdure.core.redaction import redact
from perdure.core.users import make_session_key
from perdure.db.database import Database
from perdure.engine.bus.bus import Bus
from perdure.engine.bus.feeds import Feed, Stopping
from perdure.engine.store import endings, event_log, executions, steps
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.executions.launch import ExecutionDraft, Idempotency, Launcher
from perdure.features.executions.planning import Planner, get_secrets
from perdure.features.sessions.turns import start_delayed
from perdure.runtime.request import ExecutionRequest

_WITH_REVISION = re.compile(r"([^@]+)@0*([1-9][0-9]{0,8})")
_SETTLING = LAST_EVENTS | {"execution.waiting"}


@dataclass(frozen=True)
class ExecutionService:
    """The use cases of one execution: start, read, wait for and cancel."""

    database: Database
    bus: Bus
    planner: Planner
    launcher: Launcher

    async def start(
        self, caller: Caller, request: ExecutionRequest, idempotency_key: str | None, id: str = ""
    ) -> Execution:
        """Start an execution with that id, or return the one that the key has started."""
        idempotency = Idempotency.from_key(scope_key(caller, idempotency_key), request.written)
        make_draft = partial(self.make_draft, caller, request)
        return await self.launcher.launch(caller, id or new_id("ex"), idempotency, make_draft)

    async def make_draft(self, caller: Caller, request: ExecutionRequest) -> ExecutionDraft:
        """Check and plan a request. Raises Invalid or Forbidden."""
        plan, origin, warnings = await self.planner.plan(caller, request)
        if origin.agent and origin.agent_version:
            await self.planner.agents.record_version(caller.tenant, origin.agent)
        secrets = get_secrets(caller, request)
        return ExecutionDraft(plan, origin, request.compute_start_time(), warnings, secrets=secrets)

    async def end_delay(self, id: str) -> None:
        """Start a delayed execution, which only now joins its session. Safe to repeat."""
        async with self.database.transaction() as connection:
            ended = await start_delayed(connection, id)
        self.bus.announce_endings(ended)

    async def get(self, tenant: str, id: str) -> Execution:
        async with self.database.connection() as connection:
            return executions.as_execution(
                require_found(await executions.find(connection, tenant, id), id)
            )

    async def wait_until_settled(
        self, tenant: str, id: str, seconds: float, known: Execution | None = None
    ) -> Execution:
        """Return the execution as soon as it has ended or waits, or as it is when the time is up.

        If the database goes away, it returns what is `known`: to a caller whose execution was
        accepted, a 503 would say that it was not.
        """
        try:
            with self.bus.feeds.open(id) as feed:
                known = await self.get(tenant, id)
                with suppress(TimeoutError, Stopping):  # or a caller could not tell it was accepted
                    async with asyncio.timeout(seconds):
                        while not is_settled(known):
                            await _wait_for_settling_event(feed, known.last_event_id)
                            known = await self.get(tenant, id)
                        return known
            return await self.get(tenant, id)
        except Unavailable:
            if known is None:
                raise
            return known

    async def search(
        self, tenant: str, filters: dict[str, str | int | None], before: str | None, limit: int
    ) -> list[Execution]:
        """List up to `limit`, but only one more than a page's bytes can hold."""
        return await executions.search(self.database, tenant, filters, before, limit, READ_BYTES)

    async def cancel(self, tenant: str, id: str, *, force: bool = False) -> Execution:
        """Cancel an execution, which needs no worker. One that has ended stays as it ended.

        Unless it is forced, a workflow that has writes to undo goes on until it has undone them.
        """
        async with self.database.transaction() as connection:
            row = require_found(await executions.find(connection, tenant, id), id)
            row = require_found(await endings.lock(connection, row), id)
            if row["status"] in ENDED:
                return executions.as_execution(row)
            events = await endings.cancel(connection, row, force=force)
            row = require_found(await executions.lock(connection, id), id)
        self.bus.announce_endings({id: events})
        return executions.as_execution(row)

    async def give_feedback(self, tenant: str, id: str, feedback: Feedback) -> Execution:
        """Store feedback on an execution, in place of any earlier."""
        async with self.database.transaction() as connection:
            require_found(await executions.find(connection, tenant, id), id)
            await executions.save_feedback(connection, id, feedback)
        return await self.get(tenant, id)

    async def list_events(self, tenant: str, id: str, after: int, limit: int) -> list[LoggedEvent]:
        """List up to `limit`, but not many more than a page's bytes can hold."""
        events: list[LoggedEvent] = []
        size = 0
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, id), id)
            while len(events) < limit and (page := await event_log.read(connection, id, after)):
                events += page
                if size > READ_BYTES:
                    break
                size += sum(len(event.data) for event in page)
                after = page[-1].id
        return events[:limit]

    async def list_action_records(self, tenant: str, id: str) -> list[ActionRecord]:
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, id), id)
            return list(map(redact, await steps.read_action_records(connection, id)))


def scope_key(caller: Caller, key: str | None) -> str | None:
    """Return the idempotency key to store, so that one user's never finds another's execution."""
    return derived_id("user", caller.user.id, key) if caller.user and key else key


async def _wait_for_settling_event(feed: Feed, after: int) -> None:
    feed.advance(after)
    while events := await feed.read(after):
        if any(event.type in _SETTLING for event in events):
            return
        after = events[-1].id


def build_execution_filters(
    status: str | None,
    agent: str | None,
    flow: str | None,
    session: str | None,
    workflow: str | None = None,
    user: str | None = None,
) -> dict[str, str | int | None]:
    """Return the columns to match. A definition is `name` or `name@number`."""
    filters: dict[str, str | int | None] = {"status": status, "user_id": user}
    filters["session"] = session and make_session_key(user, session)
    references = [
        ("agent", "agent_revision", agent),
        ("flow", "flow_revision", flow),
        ("workflow", "workflow_version", workflow),
    ]
    for name_column, number_column, reference in references:
        if numbered := _WITH_REVISION.fullmatch(reference or ""):
            filters |= {name_column: numbered[1], number_column: int(numbered[2])}
        else:
            filters[name_column] = reference
    return filters


def is_settled(execution: Execution) -> bool:
    return execution.status in ENDED or execution.status == "waiting"


def require_found(row: ExecutionRow | None, id: str) -> ExecutionRow:
    if row is None:
        raise NotFound(f"There is no execution {id}.")
    return row
