"""The times that tools take, which are more than RFC 3339 allows.

Pydantic writes `format: date-time` for a local time and for one with an offset alike, so only the
tool can tell which it wants.
"""

import re
from collections.abc import Callable

import jsonschema_rs

_DATE = jsonschema_rs.validator_for({"format": "date"}, validate_formats=True)
_TIME = jsonschema_rs.validator_for({"format": "time"}, validate_formats=True)
_TIME_PARTS = re.compile(r"(\d\d:\d\d)(:\d\d(?:\.\d+)?)?([Zz]|[+-]\d\d:\d\d)?", re.ASCII)
_DURATION = re.compile(
    r"-?P(?=.)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?", re.ASCII
)


def _is_time(text: str) -> bool:
    """Tell whether it is a time of day, with or without seconds and an offset."""
    if not (parts := _TIME_PARTS.fullmatch(text)):
        return False
    minutes, seconds, offset = parts.groups()
    return _TIME.is_valid(f"{minutes}{seconds or ':00'}{offset or 'Z'}")


def _is_date_time(text: str) -> bool:
    date = text[:10]
    separator = text[10:11]
    time = text[11:]
    return separator in ("T", "t", " ") and _DATE.is_valid(date) and _is_time(time)


def _is_duration(text: str) -> bool:
    """Tell whether it is an ISO 8601 duration, which may skip units and have a fraction."""
    return _DURATION.fullmatch(text) is not None


TOOL_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": _is_date_time,
    "time": _is_time,
    "duration": _is_duration,
}
