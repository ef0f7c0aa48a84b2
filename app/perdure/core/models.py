"""The base of everything that people write by hand, and errors that point into it."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError

from perdure.core.errors import Invalid, describe_unknown
from perdure.core.paths import format_path
from perdure.core.spaces import explain_odd_space

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"
LABEL_PATTERN = r"^[a-z][a-z0-9_-]{0,31}$"
"""Of a label that stands for a revision, as in `name@prod`."""
TEN_YEARS = 315_360_000
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_NOT_SCHEMAS = ("default", "metadata", "serialization")
_TAG = re.compile(r"<\w+>")

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Seconds = Annotated[float, Field(gt=0, le=TEN_YEARS)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]

A = TypeVar("A")
B = TypeVar("B")
TextOr = Annotated[
    Annotated[A, Tag("<text>")] | Annotated[B, Tag("<other>")],
    Discriminator(lambda value: "<text>" if isinstance(value, str) else "<other>"),
]
"""A union whose errors speak only of the side that was meant. `describe` hides tags like these."""
Switch = Annotated[
    A | None,
    BeforeValidator(lambda given: {} if given is True else None if given is False else given),
]
"""Options that `true` turns on as they are by default."""


def _fail_fast(node: object, seen: set[int]) -> None:
    if not isinstance(node, dict | list | tuple) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, dict):
        if node.get("type") in _COLLECTIONS:
            node["fail_fast"] = True
        is_schema = isinstance(node.get("type"), str)  # and not a map of fields
        node = [part for key, part in node.items() if not (is_schema and key in _NOT_SCHEMAS)]
    for part in node:
        _fail_fast(part, seen)


class InputModel(BaseModel):
    """A model of input. Its lists and maps stop at their first bad item, however many there are."""

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: type[BaseModel], handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        schema = handler(source)
        _fail_fast(schema, set())
        return schema


class StrictModel(InputModel):
    """An immutable model that refuses an unknown key, and names the nearest one that it knows."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: object) -> object:
        if isinstance(data, dict) and not data.keys() <= cls.model_fields.keys():
            known = {field.alias or name for name, field in cls.model_fields.items()}
            for key in data:
                if key not in known:
                    problem = {"problem": describe_unknown("key", str(key), known)}
                    raise PydanticCustomError("unknown_key", "{problem}", problem)
        return data

    def written(self) -> dict[str, Any]:
        """Dump only what its author wrote, so that defaults stay defaults when it is read again."""
        return self.model_dump(exclude_unset=True)


class NestedModel(StrictModel):
    """A model that is read only within another.

    A validator of its own would only cost memory and start-up time.
    """

    model_config = ConfigDict(defer_build=True)


M = TypeVar("M", bound=BaseModel)


def refuse_label(reference: str | None) -> str | None:
    """Refuse `name@label` as a filter, since executions record only the revision."""
    if re.fullmatch(LABEL_PATTERN, (reference or "").partition("@")[2]):
        raise ValueError("a label moves, so give the number of a revision")
    return reference


def read_as(model: type[M], data: object) -> M:
    """Validate data as that model. Raises Invalid with a message that points into the data."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise Invalid(describe(error.errors())) from None


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    """Write Pydantic's errors as `path: cause`, never with the value, which may be a secret."""
    lines = []
    for error in list(errors)[:5]:
        cause = error["msg"].removeprefix("Value error, ")
        if isinstance(given := error.get("input"), str):
            cause += explain_odd_space(given)
        path = format_path(part for part in error["loc"] if not _TAG.fullmatch(str(part)))
        lines.append(f"{path}: {cause}" if path else cause)
    return "; ".join(lines)
