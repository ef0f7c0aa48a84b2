"""What each end user may use, and refusing to start more than that."""

from dataclasses import dataclass

from perdure.core import codec
from perdure.core.errors import Throttled
from perdure.core.models import Count
from perdure.core.records import Record
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.tenants.service import Pause, SpendingLimits, find_pause
from perdure.features.users import store
from perdure.integrations.providers.counters import Counters


class UserLimits(SpendingLimits):
    """What an end user may use. Days and months are UTC's."""

    max_starts_per_minute: Count | None = None


class User(Record):
    user: str
    limits: UserLimits
    has_own_limits: bool
    paused: Pause | None
    tokens_today: int
    cost_usd_today: float
    tokens_this_month: int
    cost_usd_this_month: float


@dataclass(frozen=True)
class UserService:
    """Users' limits: setting them, and checking each start against them."""

    database: Database
    counters: Counters

    async def admit(self, caller: Caller, user: str) -> None:
        """Count one start. Raises Throttled."""
        tenant = caller.tenant
        if caller.user and caller.user.id == user:
            encoded = caller.user.limits
        else:
            async with self.database.connection() as connection:
                encoded, _ = await store.read_limits(connection, tenant, user)
        limits = UserLimits(**codec.loads(encoded))
        if limits.caps_spending:
            async with self.database.connection() as connection:
                spent = await store.read_spending(connection, tenant, user)
            if pause := find_pause(limits, spent):
                raise pause.build_refusal("user", limits)
        if rate := limits.max_starts_per_minute:
            key = f"user-starts:{tenant}:{rate}:{user}"
            if wait := await self.counters.try_acquire(key, 60 / rate, 60):
                message = f"This user has reached their max_starts_per_minute ({rate})."
                raise Throttled(message, retry_after=wait)

    async def describe(self, tenant: str, user: str) -> User:
        async with self.database.connection() as connection:
            encoded, is_own = await store.read_limits(connection, tenant, user)
            spent = await store.read_spending(connection, tenant, user)
        limits = UserLimits(**codec.loads(encoded))
        paused = find_pause(limits, spent)
        return User(
            user=user, limits=limits, has_own_limits=is_own, paused=paused, **spent._asdict()
        )

    async def set_limits(self, caller: Caller, user: str, limits: UserLimits | None) -> User:
        """Replace a user's limits. With None, the user has everyone's again."""
        written = limits and limits.written()
        async with self.database.transaction() as connection:
            encoded = None if limits is None else codec.dumps(written)
            await store.set_limits(connection, caller.tenant, user, encoded)
            await audit_store.record(
                connection, caller.tenant, caller, "user.limits_set", user, to=written
            )
        return await self.describe(caller.tenant, user)
