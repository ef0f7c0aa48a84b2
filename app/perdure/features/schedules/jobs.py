"""Firing the schedules that are due.

A claim only spares other workers the effort. What makes a firing happen once is its idempotency
key, which follows from the schedule and the time that it was due.
"""

import asyncio
import logging
from contextlib import suppress
from datetime import datetime, timedelta

from perdure.core import codec
from perdure.core.errors import (
    Conflict,
    PerdureError,
    Refusal,
    Throttled,
    Unauthenticated,
    Unavailable,
)
from perdure.core.ids import derived_id
from perdure.features.access import store as access_store
from perdure.features.access.caller import DEFAULT_TENANT, Bounds, Caller
from perdure.features.access.service import KeyService
from perdure.features.schedules import store
from perdure.features.schedules.service import (
    CHANGED,
    FiringError,
    ScheduleDefinition,
    read_definition,
)
from perdure.services import Services

log = logging.getLogger(__name__)

POLL_SECONDS = 30.0
"""The longest that a lost wake-up delays a firing. This poll is all that an idle worker does."""
LEAST_SECONDS = 0.02
OUTAGE_SECONDS = 1.0
LATE = timedelta(minutes=2)
"""A firing that is later than this was missed. It leaves time to take up a dead worker's claim."""
AT_ONCE = 20


async def run(services: Services) -> None:
    """Fire schedules as they fall due, on every worker, until cancelled."""
    changed = asyncio.Event()
    services.bus.on_wake.append(lambda subject: changed.set() if subject == CHANGED else None)
    while True:
        changed.clear()
        try:
            pause = await _fire_due(services)
        except Unavailable:
            pause = OUTAGE_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await changed.wait()


async def _fire_due(services: Services) -> float:
    """Fire the schedules that are due, and return the seconds until it should look again."""
    async with services.database.connection() as connection:
        seconds = await store.seconds_until_due(connection)
        if seconds is None or seconds > 0:
            return min(seconds or POLL_SECONDS, POLL_SECONDS)
        claimed = await store.claim(connection, AT_ONCE)
    for row in claimed:
        await _fire(services, row)
    return 0 if claimed else LEAST_SECONDS


async def _fire(services: Services, row: store.DueScheduleRow) -> None:
    now = row["now"]
    next_at = None
    wake_at = None
    execution_id = None
    error = None
    try:
        definition = read_definition(row)
        next_at = definition.find_next_firing(now)
        wake_at = next_at
        execution_id = await _start(services, row, definition)
    except Unavailable:
        raise
    except Unauthenticated as refusal:
        error = _encode_error(refusal, now)
        next_at = None
        wake_at = None
    except Throttled as refusal:
        error = _encode_error(refusal, now)
        again = now + timedelta(seconds=max(refusal.retry_after, 1))
        if next_at and again < next_at:
            next_at = row["next_at"]
            wake_at = again
    except Refusal as refusal:
        error = _encode_error(refusal, now)
    except Exception:
        log.exception("The schedule %s of %s met an internal error", row["name"], row["tenant"])
        error = _encode_error(PerdureError("The worker's log has the details."), now)
    async with services.database.connection() as connection:
        await store.settle(connection, row, next_at, wake_at, execution_id, error)


async def _start(
    services: Services, row: store.DueScheduleRow, definition: ScheduleDefinition
) -> str:
    caller = await _authenticate_owner(services, row)
    due = row["next_at"]
    assert due
    key = derived_id("firing", row["name"], due.isoformat())
    request = definition.request
    if definition.missed == "skip":
        due = _skip_missed(definition, due, row["now"])
    labels = {"schedule": row["name"], "scheduled_for": due.isoformat().replace("+00:00", "Z")}
    request = request.model_copy(update={"metadata": request.metadata | labels})
    return (await services.executions.start(caller, request, key)).id


def _skip_missed(definition: ScheduleDefinition, due: datetime, now: datetime) -> datetime:
    """Return the firing that is still on time.

    After downtime a later one may be, though the first is long past.
    """
    recent = due if now - due <= LATE else definition.find_next_firing(now - LATE)
    if recent is None or recent > now:
        raise Conflict(f"The firing at {due:%F %TZ} was missed, and is skipped.", code="missed")
    return recent


async def _authenticate_owner(services: Services, row: store.DueScheduleRow) -> Caller:
    """Return the schedule's key as it is now. Raises Unauthenticated."""
    if row["key_is_root"]:
        root = services.settings.api_key  # a worker that is not told of it cannot see it change
        if (
            not root
            or (await KeyService(services, root).authenticate(root)).key_id == row["key_id"]
        ):
            return Caller(row["key_id"], "admin", DEFAULT_TENANT, frozenset({"admin"}))
    elif key := await access_store.find_key(services.database, "id", row["key_id"]):
        has_expired = key["expires_at"] is not None and key["expires_at"] <= row["now"]
        if not has_expired:
            bounds = Bounds(**codec.loads(key["bounds"] or "{}"))
            return Caller(key["id"], key["name"], key["tenant"], frozenset(key["scopes"]), bounds)
    message = "Its key has expired, or was revoked or replaced. Resume it with another."
    raise Unauthenticated(message, code="key_dead")


def _encode_error(error: PerdureError, at: datetime) -> str:
    return codec.dumps(FiringError(code=error.code, message=error.message, at=at))
