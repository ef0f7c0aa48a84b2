"""Defining cron schedules. `jobs.py` fires them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import Forbidden, NotFound
from perdure.core.models import StrictModel
from perdure.core.records import Error, Record
from perdure.db.database import Connection, Database
from perdure.features.access.caller import Bounds, Caller
from perdure.features.audit import store as audit_store
from perdure.features.executions.service import ExecutionService
from perdure.features.schedules import store
from perdure.features.schedules.cron import Cron, Zone, find_next_firing
from perdure.runtime.request import ExecutionRequest

CHANGED = "@schedules"
"""The subject of a wake-up on the bus, so that workers need not poll for a new schedule."""
Missed = Literal["once", "skip"]


class ScheduleDefinition(StrictModel):
    cron: Cron = Field(description="Five fields, or six with the seconds first.")
    timezone: Zone = Field("UTC", description="Such as `Europe/Berlin`.")
    request: ExecutionRequest = Field(description="What each firing starts.")
    missed: Missed = Field("once", description="After downtime: fire once for all, or not at all.")

    @model_validator(mode="after")
    def _has_no_fixed_time(self) -> Self:
        if "start_at" in self.request.model_fields_set:
            raise ValueError("request.start_at: a schedule has its own times. Use start_in")
        if self.request.secrets:
            raise ValueError("request.secrets: a schedule is shown whole, so it cannot keep any")
        return self

    def find_next_firing(self, moment: datetime) -> datetime | None:
        return find_next_firing(self.cron, self.timezone, moment)


class FiringError(Error):
    at: datetime


class Schedule(Record):
    name: str
    cron: str
    timezone: str
    request: dict[str, Json]
    missed: Missed
    key_id: str = Field(description="It fires as this key, and pauses once that is dead.")
    paused: bool
    next_at: datetime | None
    last_at: datetime | None = Field(description="When it last started an execution.")
    last_execution_id: str | None
    last_error: FiringError | None = Field(description="Why the latest firing started nothing.")
    created_at: datetime


@dataclass(frozen=True)
class ScheduleService:
    """The use cases of a tenant's schedules."""

    database: Database
    executions: ExecutionService

    async def put(self, caller: Caller, name: str, definition: ScheduleDefinition) -> Schedule:
        """Store a schedule. One that is paused stays so."""
        await self._check(caller, definition.request)
        async with self.database.transaction() as connection:
            if earlier := await store.lock(connection, caller.tenant, name):
                _require_own(caller, earlier)
            next_at = _find_first_firing(definition, earlier)
            row = await _store_as_callers(connection, caller, name, definition, next_at)
            when = {"cron": definition.cron, "timezone": definition.timezone}
            await audit_store.record(
                connection, caller.tenant, caller, "schedule.put", name, **when
            )
        self.executions.bus.wake(CHANGED)
        return _as_schedule(row)

    async def get(self, caller: Caller, name: str) -> Schedule:
        async with self.database.connection() as connection:
            return _as_schedule(
                _require_found(caller, name, await store.find(connection, caller.tenant, name))
            )

    async def search(self, caller: Caller, after: str, limit: int) -> list[Schedule]:
        only = None if caller.bounds == Bounds() else caller.key_id
        async with self.database.connection() as connection:
            rows = await store.search(connection, caller.tenant, only, after, limit)
        return list(map(_as_schedule, rows))

    async def pause(self, caller: Caller, name: str) -> Schedule:
        async with self.database.transaction() as connection:
            row = _require_found(caller, name, await store.lock(connection, caller.tenant, name))
            if not row["paused"]:
                key = row["key_id"], row["key_is_root"]
                row = await store.put(connection, caller.tenant, name, key, row["definition"], None)
                await audit_store.record(connection, caller.tenant, caller, "schedule.paused", name)
        return _as_schedule(row)

    async def resume(self, caller: Caller, name: str) -> Schedule:
        """Resume a schedule as this key, which must be allowed to start its request."""
        seen = await self.get(caller, name)
        definition = ScheduleDefinition(
            **seen.model_dump(include=set(ScheduleDefinition.model_fields))
        )
        await self._check(caller, definition.request)
        async with self.database.transaction() as connection:
            row = _require_found(caller, name, await store.lock(connection, caller.tenant, name))
            is_as_seen = _as_schedule(row).request == seen.request
            if is_as_seen:
                definition = read_definition(row)
                if row["paused"]:
                    next_at = definition.find_next_firing(clock.now())
                    row = await _store_as_callers(connection, caller, name, definition, next_at)
                    await audit_store.record(
                        connection, caller.tenant, caller, "schedule.resumed", name
                    )
        if not is_as_seen:  # or this key would vouch for a request that was not checked
            return await self.resume(caller, name)
        self.executions.bus.wake(CHANGED)
        return _as_schedule(row)

    async def delete(self, caller: Caller, name: str) -> Schedule:
        async with self.database.transaction() as connection:
            row = _require_found(caller, name, await store.lock(connection, caller.tenant, name))
            await store.delete(connection, caller.tenant, name)
            await audit_store.record(connection, caller.tenant, caller, "schedule.deleted", name)
        return _as_schedule(row)

    async def _check(self, caller: Caller, request: ExecutionRequest) -> None:
        """Plan the request as a firing will, so that a mistake shows now."""
        await self.executions.planner.plan(caller, request)


def read_definition(row: store.ScheduleRow) -> ScheduleDefinition:
    return ScheduleDefinition.model_validate(codec.loads(row["definition"]))


def _find_first_firing(
    definition: ScheduleDefinition, earlier: store.ScheduleRow | None
) -> datetime | None:
    """Return when it fires next.

    A firing that is due is not lost to a deployment that puts the same times again.
    """
    if earlier:
        was = _as_schedule(earlier)
        if was.paused or (was.cron, was.timezone) == (definition.cron, definition.timezone):
            return was.next_at
    return definition.find_next_firing(clock.now())


async def _store_as_callers(
    connection: Connection,
    caller: Caller,
    name: str,
    definition: ScheduleDefinition,
    next_at: datetime | None,
) -> store.ScheduleRow:
    """Store a schedule that fires as the caller's key."""
    if not caller.key_id.startswith("key_"):
        raise Forbidden("A schedule outlives a sign-in, so it needs an API key.", code="needs_key")
    key = caller.key_id, not caller.is_revocable
    encoded = codec.dumps(definition.written())
    return await store.put(connection, caller.tenant, name, key, encoded, next_at)


def _require_found(caller: Caller, name: str, row: store.ScheduleRow | None) -> store.ScheduleRow:
    if row is None:
        raise NotFound(f"There is no schedule {name!r}.")
    _require_own(caller, row)
    return row


def _require_own(caller: Caller, row: store.ScheduleRow) -> None:
    if caller.bounds != Bounds() and row["key_id"] != caller.key_id:
        raise Forbidden("A key with bounds may use only its own schedules.", code="out_of_bounds")


def _as_schedule(row: store.ScheduleRow) -> Schedule:
    defined = {"timezone": "UTC", "missed": "once"} | codec.loads(row["definition"])
    return Schedule(**{**row, **defined, "last_error": codec.loads(row["last_error"] or "null")})
