"""What a tenant may use, and refusing to start more than that."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from perdure.core import clock, codec
from perdure.core.errors import Forbidden, NotFound, Throttled
from perdure.core.models import Count, StrictModel
from perdure.core.records import Record
from perdure.db.database import Connection, Database
from perdure.engine.store import tenants
from perdure.engine.store.tenants import Spent
from perdure.features.access.caller import DEFAULT_TENANT, Caller
from perdure.features.audit import store as audit_store
from perdure.integrations.providers.counters import Counters

REMEMBER_SECONDS = 1.0
"""How stale a process's view of a tenant may be."""
QUEUE_RETRY_SECONDS = 5
_QUEUED = "status = 'queued'"
_ALL = 2**31 - 1

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Tokens = Annotated[int, Field(ge=0, lt=2**53, strict=True)]


class SpendingLimits(StrictModel):
    """The caps on spending that tenants and users can have."""

    max_tokens_per_day: Tokens | None = None
    max_tokens_per_month: Tokens | None = None
    max_cost_usd_per_day: Dollars | None = None
    max_cost_usd_per_month: Dollars | None = None

    @property
    def caps_spending(self) -> bool:
        return any(getattr(self, name) is not None for name in _SPENDING)


class TenantLimits(SpendingLimits):
    """What a tenant may use. Days and months are UTC's."""

    max_starts_per_minute: Count | None = None
    max_running: Count | None = Field(None, description="Any more wait for their turn.")
    max_queued: Count = 100_000


_SPENDING = {
    "max_tokens_per_month": "tokens_this_month",
    "max_cost_usd_per_month": "cost_usd_this_month",
    "max_tokens_per_day": "tokens_today",
    "max_cost_usd_per_day": "cost_usd_today",
}


class Pause(Record):
    limit: str = Field(description="The spending cap that has been reached.")
    until: datetime = Field(description="Unless it is raised first.")

    def build_refusal(self, whose: str, limits: SpendingLimits) -> Throttled:
        most = getattr(limits, self.limit)
        message = f"This {whose} has reached its {self.limit} ({most:.10g})."
        return Throttled(message, retry_after=clock.seconds_until(self.until), code="spending_cap")


class Tenant(Record):
    name: str
    limits: TenantLimits
    has_own_limits: bool
    paused: Pause | None
    queued: int
    running: int = Field(description="On a worker, or about to be.")
    held: int = Field(description="Ready to run, and kept back by a limit or for others' sake.")
    tokens_today: int
    cost_usd_today: float
    tokens_this_month: int
    cost_usd_this_month: float


@dataclass
class _TenantState:
    limits: TenantLimits
    paused: Pause | None
    queued: int
    started_since: int = 0


class TenantService:
    """Tenants' limits: setting them, and checking each start against them."""

    def __init__(self, database: Database, counters: Counters) -> None:
        self._database = database
        self._counters = counters
        self._states: dict[str, tuple[float, asyncio.Task[_TenantState]]] = {}

    async def admit(self, tenant: str) -> None:
        """Count one start. Raises Throttled."""
        state = await self._get_state(tenant)
        limits = state.limits
        if state.paused:
            raise state.paused.build_refusal("tenant", limits)
        if state.started_since and state.queued + state.started_since >= limits.max_queued:
            self._states.pop(tenant, None)  # some of those may have left the queue
            return await self.admit(tenant)
        if state.queued >= limits.max_queued:
            message = f"This tenant has reached its max_queued ({limits.max_queued})."
            raise Throttled(message, retry_after=QUEUE_RETRY_SECONDS, code="queue_full")
        if rate := limits.max_starts_per_minute:
            wait = await self._counters.try_acquire(f"starts:{tenant}:{rate}", 60 / rate, 60)
            if wait:
                message = f"This tenant has reached its max_starts_per_minute ({rate})."
                raise Throttled(message, retry_after=wait)
        state.started_since += 1
        return None

    async def is_paused(self, tenant: str) -> bool:
        return (await self._get_state(tenant)).paused is not None

    async def describe(self, caller: Caller, name: str) -> Tenant:
        if caller.tenant not in (name, DEFAULT_TENANT):
            raise NotFound(f"There is no tenant {name!r}.")
        async with self._database.connection() as connection:
            encoded, is_own = await tenants.read_limits(connection, name)
            limits = TenantLimits(**codec.loads(encoded))
            spent = await tenants.read_spending(connection, name)
            return Tenant(
                name=name,
                limits=limits,
                has_own_limits=is_own,
                paused=find_pause(limits, spent),
                queued=await tenants.count_executions(connection, name, _QUEUED, _ALL),
                running=await tenants.count_executions(
                    connection, name, "job_id IS NOT NULL", _ALL
                ),
                held=await tenants.count_executions(connection, name, "held", _ALL),
                **spent._asdict(),
            )

    async def set_limits(self, caller: Caller, name: str, limits: TenantLimits | None) -> Tenant:
        """Replace a tenant's limits. With None, it has everyone's again."""
        if caller.tenant != DEFAULT_TENANT:
            raise Forbidden("Only an admin of the tenant 'default' may set limits.")
        async with self._database.transaction() as connection:
            if limits is None:
                await tenants.drop_limits(connection, name)
            else:
                is_capped = limits.caps_spending or limits.max_running is not None
                await tenants.set_limits(connection, name, codec.dumps(limits.written()), is_capped)
            written = limits and limits.written()
            await audit_store.record(
                connection, caller.tenant, caller, "limits.set", name, to=written
            )
        self._states.clear()
        return await self.describe(caller, name)

    async def _get_state(self, tenant: str) -> _TenantState:
        """Return a recent reading. Requests that come together share one."""
        until, reading = self._states.get(tenant, (0, None))
        if reading is None or until < time.monotonic() or (reading.done() and reading.exception()):
            reading = asyncio.create_task(self._read(tenant))
            self._states[tenant] = time.monotonic() + REMEMBER_SECONDS, reading
        return reading.result() if reading.done() else await asyncio.shield(reading)

    async def _read(self, tenant: str) -> _TenantState:
        async with self._database.connection() as connection:
            limits, paused = await read_limits_and_pause(connection, tenant)
            queued = await tenants.count_executions(connection, tenant, _QUEUED, limits.max_queued)
        return _TenantState(limits, paused, queued)


async def read_limits_and_pause(
    connection: Connection, tenant: str
) -> tuple[TenantLimits, Pause | None]:
    """Return a tenant's limits, and its pause if it has reached a spending cap."""
    encoded, _ = await tenants.read_limits(connection, tenant)
    limits = TenantLimits(**codec.loads(encoded))
    if not limits.caps_spending:
        return limits, None
    return limits, find_pause(limits, await tenants.read_spending(connection, tenant))


def find_pause(limits: SpendingLimits, spent: Spent) -> Pause | None:
    """Return the cap that has been reached, if one has."""
    for limit, used in _SPENDING.items():
        most = getattr(limits, limit)
        if most is not None and getattr(spent, used) >= most:
            today = clock.now().replace(hour=0, minute=0, second=0, microsecond=0)
            next_month = (today.replace(day=1) + timedelta(days=31)).replace(day=1)
            until = today + timedelta(days=1) if limit.endswith("day") else next_month
            return Pause(limit=limit, until=until)
    return None
