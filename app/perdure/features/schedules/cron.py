"""Cron expressions in a time zone."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from perdure.core import clock
from perdure.core.errors import describe_unknown

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_zones = cache(available_timezones)


def find_next_firing(cron: str, zone: str, moment: datetime) -> datetime | None:
    """Return the next time after `moment`, in UTC, or None if it never fires again."""
    times = CronSim(_NICKNAMES.get(cron, cron), moment.astimezone(ZoneInfo(zone)))
    # Within an hour that the clock repeats, cronsim may give a time from its first pass.
    in_utc = (each.astimezone(UTC) for each in times)
    return next((each for each in in_utc if each > moment), None)


def _check_cron(cron: str) -> str:
    cron = cron.strip()
    try:
        if find_next_firing(cron, "UTC", clock.now()) is None:
            raise ValueError("it would never fire")
    except CronSimError as error:
        raise ValueError(f"{error}. Write minute, hour, day, month and weekday") from None
    return cron


def _check_zone(zone: str) -> str:
    if zone not in _zones():
        raise ValueError(describe_unknown("time zone", zone, _zones()))
    return zone


Cron = Annotated[str, Field(max_length=1000, pattern=r"^[ -~\t]+$"), AfterValidator(_check_cron)]
Zone = Annotated[str, AfterValidator(_check_zone)]
