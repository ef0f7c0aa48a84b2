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
# These two are for each 16 MiB of JSON from outside. Three bytes of it can become a list of sixty.
MAX_VALUES = 2_000_000
MAX_CONTAINERS = 500_000
_ALLOWANCE_BYTES = 16 << 20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{,'))
_SURROGATE = re.compile("[\ud800-\udfff]")


def encode(value: object) -> bytes:
    """Write a value, which may hold models and dataclasses, as JSON bytes."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except (pydantic_core.PydanticSerializationError, UnicodeError):
        return json.dumps(value, separators=(",", ":"), default=_to_jsonable).encode()


def dumps(value: object) -> str:
    """Write a value as JSON text."""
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
    check_density(data)
    value = loads(data)
    check_storable(value)
    return value


def count_values(data: bytes) -> tuple[int, int]:
    """Count JSON's values, and the arrays and objects among them, without building any.

    An empty array or object counts as two values.
    """
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Whether a mark is inside a string does not change when two quotes that touch are taken out.
    marks = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    commas = 0
    containers = 0
    is_in_string = False
    for start in range(0, len(marks), 1 << 16):
        pieces = marks[start : start + (1 << 16)].split(b'"')
        outside = b"".join(pieces[is_in_string::2])
        is_in_string ^= len(pieces) % 2 == 0
        commas += outside.count(b",")
        containers += len(outside) - outside.count(b",")
    return 1 + commas + containers, containers


def check_density(data: bytes | str) -> None:
    """Raise ValueError for JSON that would take far more memory than its size."""
    if len(data) <= MAX_CONTAINERS:
        return
    scale = max(1.0, len(data) / _ALLOWANCE_BYTES)
    values, containers = count_values(
        data.encode(errors="replace") if isinstance(data, str) else data
    )
    max_containers = int(MAX_CONTAINERS * scale)
    if containers > max_containers:
        raise ValueError(f"it has more than {max_containers} arrays and objects")
    max_values = int(MAX_VALUES * scale)
    if values > max_values:
        raise ValueError(f"it has more than {max_values} values")


def check_storable(value: Json) -> None:
    """Raise ValueError for a value that is nested too deeply or has an infinite number."""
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
    """Copy a value for code that needs valid Unicode: each lone surrogate becomes U+FFFD."""
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def as_text(value: Json) -> str:
    """Return text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def _to_jsonable(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return pydantic_core.to_jsonable_python(value)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
