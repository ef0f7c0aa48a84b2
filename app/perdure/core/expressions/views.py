"""Data as an expression sees it: read-only, without Python's methods, and metered."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.paths import Segments, extend

MAX_READ = 64 << 20
"""Characters of data, counted each time that the expression reads them."""
_ITEM_SIZE = 32
"""What any value counts for."""


@dataclass
class AccessLog:
    """What one evaluation has asked of its data."""

    misses: list[str]
    size: int = 0

    def charge(self, characters: int) -> None:
        """Count characters as read. Raises ValueError once there are too many."""
        self.size += characters
        if self.size > MAX_READ:
            raise ValueError(f"the expression reads more than {MAX_READ} characters")


class _View:
    __slots__ = ("_access_log", "_path", "_value")

    def __init__(self, value: Json, path: str, access_log: AccessLog) -> None:
        self._value = value
        self._path = path
        self._access_log = access_log

    def __len__(self) -> int:
        return len(self._value)

    def __str__(self) -> str:
        self._access_log.charge(0)
        text = codec.dumps(self._value)
        self._access_log.charge(len(text))
        return text

    __repr__ = __str__

    def __getitem__(self, key: str | int) -> object:
        path = extend(self._path, key if isinstance(key, str | int) else str(key))
        try:
            return wrap(self._value[key], path, self._access_log)
        except (LookupError, TypeError):
            self._access_log.misses.append(path)
            raise KeyError(key) from None


@Mapping.register
class _MapView(_View):
    __slots__ = ()

    def __iter__(self) -> Iterator[str]:
        for key in self._value:
            self._access_log.charge(len(key))
            yield key

    def items(self) -> list[tuple[str, object]]:
        """Return the members. The engine knows a map by this method."""
        return [(key, self[key]) for key in self]


@Sequence.register
class _ListView(_View):
    __slots__ = ()

    def __iter__(self) -> Iterator[object]:
        return (self[index] for index in range(len(self)))


def wrap(value: Json, path: str, access_log: AccessLog) -> object:
    """Wrap a value for the engine, so that reading it is counted."""
    access_log.charge(_ITEM_SIZE + (len(value) if isinstance(value, str) else 0))
    if isinstance(value, dict):
        return _MapView(value, path, access_log)
    return _ListView(value, path, access_log) if isinstance(value, list) else value


def unwrap(value: object, at: Segments, nulls: list[Segments]) -> Json:
    """Turn the engine's result into JSON, and add the path of each null in it to `nulls`."""
    match value:
        case _View():
            if at:  # one value may stand in many places
                value._access_log.charge(len(codec.encode(value._value)))
            return value._value
        case dict():
            return {str(k): unwrap(v, (*at, k), nulls) for k, v in value.items()}
        case list() | tuple():
            return [unwrap(item, (*at, index), nulls) for index, item in enumerate(value)]
        case str():
            return str.__str__(value)
        case bool() | int() | float():
            return value
        case None:
            nulls.append(at)
            return None
    raise ValueError("the result is not a JSON value")
