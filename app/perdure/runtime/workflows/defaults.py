"""Keeping the values of `default_factory`, such as a new id or the time, the same on a replay."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from pydantic import BaseModel, TypeAdapter, ValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.runtime.workflow_definition import read_typed

_SCALARS = (str, int, float, Decimal, UUID, date, time)
_adapt: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class GeneratedDefaults:
    """The defaults that were made while the code reacted to one input, by their fields' names."""

    def __init__(self, recorded: Mapping[str, list[Json]]) -> None:
        self.made: dict[str, list[Json]] = {}
        self._recorded = defaultdict(deque, {name: deque(each) for name, each in recorded.items()})

    def pin(self, value: object, source: Json) -> None:
        """Note the defaults in a value that was read from `source`, or put the recorded ones in."""
        for owner, name in _find_generated(value, source):
            generated = getattr(owner, name, None)
            if not isinstance(generated, _SCALARS):
                continue
            if recorded := self._recorded[name]:
                with suppress(ValidationError):  # the field has another type now
                    earlier = read_typed(_adapt(type(generated)), recorded.popleft())
                    object.__setattr__(owner, name, earlier)
            else:
                self.made.setdefault(name, []).append(codec.loads(codec.encode(generated)))


def _find_generated(value: object, source: Json) -> Iterator[tuple[object, str]]:
    """Yield each model or dataclass in the value, with each field that its factory filled."""
    if isinstance(value, BaseModel):
        for name, info in type(value).model_fields.items():
            if info.default_factory and name not in value.model_fields_set:
                yield value, name
            part = _get_part(source, name, info.alias)
            yield from _find_generated(getattr(value, name, None), part)
    elif is_dataclass(value):
        for field in fields(value):
            part = _get_part(source, field.name)
            if field.default_factory is not MISSING and part is None:
                yield value, field.name
            yield from _find_generated(getattr(value, field.name, None), part)
    elif isinstance(value, dict | list | tuple):
        parts = _list_parts(source)
        for index, each in enumerate(_list_parts(value)):
            if not isinstance(each, _SCALARS):
                yield from _find_generated(each, parts[index] if index < len(parts) else None)


def _get_part(source: Json, name: str, alias: str | None = None) -> Json:
    return source.get(alias, source.get(name)) if isinstance(source, dict) else None


def _list_parts(value: object) -> list[object]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []
