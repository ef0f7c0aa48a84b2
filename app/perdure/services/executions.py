"""Starting, inspecting and cancelling executions."""

import asyncio
import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from perdure.bus.bus import Bus
from perdure.bus.feeds import Feed, Stopping
from perdure.runtime.core import clock, codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Conflict, NotFound, Unavailable
from perdure.runtime.core.events import LAST_EVENTS, ExecutionQueued
from perdure.runtime.core.ids import new_id
from perdure.runtime.core.records import ENDED, ActionRecord, Execution, Outcome, Usage
from perdure.runtime.core.redaction import redacted
from perdure.runtime.plan import Plan
from perdure.runtime.request import ExecutionRequest, Work
from perdure.runtime.tasks.board import Board
from perdure.services.access import Caller
from perdure.services.planning import Origin, Planner
from perdure.services.tenants import Tenants
from perdure.services.turns import Ended, start_delayed, take_turn
from perdure.store import endings, executions, intake, log, sessions, steps
from perdure.store.database import Database
from perdure.store.executions import Row
from perdure.store.intake import Intake, NewExecution
from perdure.store.log import Logged

PAGE_BYTES = 8 << 20
"""A page of any list ends with the item that takes it past this."""
_WITH_REVISION = re.compile(r"([^@]+)@0*([1-9][0-9]{0,8})")
_SETTLING = LAST_EVENTS | {"execution.waiting"}


@dataclass(frozen=True)
class Executions:
    database: Database
    bus: Bus
    planner: Planner
    tenants: Tenants

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.database)

    async def start(
        self, caller: Caller, request: ExecutionRequest, idempotency_key: str | None, id: str = ""
    ) -> Execution:
        """Gives the execution as it is now. Its id is `id`, unless the key has been used."""
        key = idempotency_key and (idempotency_key, digest_of(request.written()))
        if key and (earlier := await self.repeated(caller, *key)):
            return earlier
        plan, origin, warnings = await self.planner.plan(caller, request)
        await self.tenants.let_in(caller.tenant)
        new = prepare(
            caller, id or new_id("ex"), plan, origin, key or None, request.delayed_until(), warnings
        )
        if not await self._admit(new, plan.request):  # another request used the key first
            return await self.start(caller, request, idempotency_key, id)
        self.bus.feeds.push(new.execution.id, [new.first_event])
        return new.execution

    async def _admit(self, new: NewExecution, work: Work) -> bool:
        if not (work.session or new.execution.start_at):
            return await self.intake.admit(new)
        async with self.database.transaction() as connection:
            if new.execution.start_at or not work.session:
                return await intake.admit(connection, new)
            await sessions.lock(connection, new.tenant, work.session)
            if not await intake.admit(connection, new):
                return False
            ended = await take_turn(connection, new.tenant, new.execution.id, work)
        self._announce(ended)
        return True

    async def end_delay(self, id: str) -> None:
        """Its time has come, and only now does it join its session. Safe to repeat."""
        async with self.database.transaction() as connection:
            ended = await start_delayed(connection, id)
        self._announce(ended)

    def _announce(self, ended: Ended) -> None:
        for id, events in ended.items():
            self.bus.publish(id, events)
            self.bus.poke(id)

    async def get(self, tenant: str, id: str) -> Execution:
        async with self.database.connection() as connection:
            return executions.as_execution(found(await executions.find(connection, tenant, id), id))

    async def settled(
        self, tenant: str, id: str, seconds: float, known: Execution | None = None
    ) -> Execution:
        """As soon as it has ended or waits, or as it is when the time is up.

        If the database goes away, it gives what is `known`: to a caller whose execution was
        accepted, a 503 would say that it was not.
        """
        try:
            with self.bus.feeds.open(id) as feed:
                known = await self.get(tenant, id)
                with suppress(TimeoutError, Stopping):  # or a caller could not tell it was accepted
                    async with asyncio.timeout(seconds):
                        while not is_settled(known):
                            await _until_settling(feed, known.last_event_id)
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
        """Give up to `limit`, but only one more than a page of PAGE_BYTES can hold."""
        most_bytes = 2 * PAGE_BYTES  # as stored, which need not be quite as shown
        return await executions.search(self.database, tenant, filters, before, limit, most_bytes)

    async def cancel(self, tenant: str, id: str) -> Execution:
        """Needs no worker. One that has ended stays as it ended."""
        async with self.database.transaction() as connection:
            row = found(await executions.find(connection, tenant, id), id)
            row = found(await endings.lock(connection, row), id)
            if row["status"] in ENDED:
                return executions.as_execution(row)
            execution, events = await endings.end(connection, row, "cancelled", Outcome())
        self._announce({id: events})
        return execution

    async def events(self, tenant: str, id: str, after: int, limit: int) -> list[Logged]:
        """Give up to `limit`, but not many more than a page of PAGE_BYTES can hold."""
        events: list[Logged] = []
        size = 0
        async with self.database.connection() as connection:
            found(await executions.find(connection, tenant, id), id)
            while len(events) < limit and (page := await log.read(connection, id, after)):
                events += page
                if size > 2 * PAGE_BYTES:
                    break
                size += sum(len(event.data) for event in page)
                after = page[-1].id
        return events[:limit]

    async def action_records(self, tenant: str, id: str) -> list[ActionRecord]:
        async with self.database.connection() as connection:
            found(await executions.find(connection, tenant, id), id)
            return list(map(redacted, await steps.action_records(connection, id)))

    async def repeated(self, caller: Caller, key: str, digest: bytes) -> Execution | None:
        """The execution that this idempotency key has made, if it has."""
        async with self.database.connection() as connection:
            row = await executions.find_by_idempotency_key(connection, caller.tenant, key)
        if row and row["request_hash"] != digest:
            message = "This Idempotency-Key was used with a different body."
            raise Conflict(message, code="idempotency_conflict")
        return executions.as_execution(row) if row else None


def prepare(
    caller: Caller,
    id: str,
    plan: Plan,
    origin: Origin,
    key: tuple[str, bytes] | None,
    start_at: datetime | None = None,
    warnings: Sequence[str] = (),
) -> NewExecution:
    if plan.traceparent != caller.traceparent:  # a fork's plan comes with its original's
        plan.traceparent = caller.traceparent
    execution = Execution(
        id=id,
        status="queued",
        usage=Usage(),
        lifecycle="open" if plan.request.flow or plan.request.dag else None,
        task=Board.of(plan.request).summary() if plan.request.goal else None,
        session=plan.request.session,
        workspace=plan.request.workspace or id,
        last_event_id=1,
        metadata=plan.request.metadata,
        created_at=clock.now(),
        start_at=start_at,
        warnings=list(warnings),
        **vars(origin),
    )
    [queued] = log.number(id, 0, [ExecutionQueued(warnings=execution.warnings)])
    if webhook := plan.request.webhook:  # a plan is exported, and a URL may hold a credential
        plan.request = plan.request.model_copy(update={"webhook": None})
    idempotency_key, request_hash = key or (None, None)
    return NewExecution(
        execution,
        caller.tenant,
        caller.key_id,
        plan.encode(),
        queued,
        idempotency_key,
        request_hash,
        webhook=codec.dumps(webhook) if webhook else None,
    )


async def _until_settling(feed: Feed, after: int) -> None:
    feed.advance(after)
    while events := await feed.read(after):
        if any(event.type in _SETTLING for event in events):
            return
        after = events[-1].id


def execution_filters(
    status: str | None, agent: str | None, flow: str | None, session: str | None
) -> dict[str, str | int | None]:
    """Return the columns to match. An agent or a flow is `name` or `name@revision`."""
    filters: dict[str, str | int | None] = {"status": status, "session": session}
    for kind, reference in (("agent", agent), ("flow", flow)):
        if revised := _WITH_REVISION.fullmatch(reference or ""):
            filters |= {kind: revised[1], f"{kind}_revision": int(revised[2])}
        else:
            filters[kind] = reference
    return filters


def is_settled(execution: Execution) -> bool:
    return execution.status in ENDED or execution.status == "waiting"


def found(row: Row | None, id: str) -> Row:
    if row is None:
        raise NotFound(f"There is no execution {id}.")
    return row


def digest_of(body: Json) -> bytes:
    """Of what a request says, however it was spaced and ordered."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).digest()
