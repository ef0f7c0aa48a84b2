"""JSON that carries any text whole.

Text may hold NUL and lone surrogates. JSON escapes both, so encoded payloads fit a Postgres `text`
column. The fast codec refuses lone surrogates; the standard library's takes over for those.
"""

import json
import math
import re
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any, NoReturn

import pydantic_core
from pydantic import BaseModel

Json = Any
"""A value made of dicts, lists, strings, numbers, booleans and None."""

MAX_DEPTH = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


def encode(value: object) -> bytes:
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except (pydantic_core.PydanticSerializationError, UnicodeError):
        return json.dumps(value, separators=(",", ":"), default=_plain).encode()


def dumps(value: object) -> str:
    return encode(value).decode()


def loads(data: bytes | str) -> Json:
    """Read JSON. Raises ValueError."""
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False)
    except (ValueError, TypeError):
        try:
            return json.loads(data, parse_constant=_refuse_constant)
        except RecursionError:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep") from None


def loads_untrusted(data: bytes | str) -> Json:
    """Read JSON from outside, refusing what could not be stored and read back."""
    value = loads(data)
    check_storable(value)
    return value


def check_storable(value: Json) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Json] = []
        for item in level:
            if isinstance(item, dict):
                below.extend(item.values())
            elif isinstance(item, list):
                below.extend(item)
            elif isinstance(item, float) and not math.isfinite(item):
                raise ValueError("it holds a number that is out of range")
        if not below:
            return
        level = below
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def without_surrogates(value: Json) -> Json:
    """A copy for code that needs valid Unicode: each lone surrogate becomes U+FFFD."""
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def as_text(value: Json) -> str:
    """Text as it is, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return pydantic_core.to_jsonable_python(value)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
