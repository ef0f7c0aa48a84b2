"""Reading what an earlier release accepted and stored, free of today's checks and defaults."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import SchemaValidator

from perdure.core.codec import Json

M = TypeVar("M", bound=BaseModel)

_BOUNDS = {"min_length", "max_length", "pattern", "gt", "ge", "lt", "le", "multiple_of"}
_OPAQUE = {"config", "default", "metadata", "serialization"}
"""Keys of a core schema under which there is nothing to rewrite."""


def build_reader(model: type[M], defaults: Mapping[str, Json]) -> Callable[[Json], M]:
    """Make a function that checks only keys and types, and raises ValidationError.

    A field that was left out takes its value from `defaults`, which are by `name_field`.
    """
    schema = _rewrite(model.__pydantic_core_schema__, defaults, None)
    # Otherwise each nested model would be read by its class's own validator.
    return SchemaValidator(schema, _use_prebuilt=False).validate_python


def name_field(model: type[BaseModel], field: str) -> str:
    """Return `Class.field`, after the class that declares it."""
    owner = next(each for each in model.__mro__ if field in getattr(each, "__annotations__", ()))
    return f"{owner.__name__}.{field}"


def _rewrite(part: Any, defaults: Mapping[str, Json], model: type[BaseModel] | None) -> Any:
    """Copy a part of a Pydantic core schema, within that `model`."""
    if isinstance(part, list | tuple):
        return type(part)(_rewrite(each, defaults, model) for each in part)
    if not isinstance(part, dict):
        return part
    if not isinstance(kind := part.get("type"), str):  # fields or a union's choices, by name
        return {name: _rewrite(each, defaults, model) for name, each in part.items()}
    model = part["cls"] if kind == "model" else model
    schema = {
        key: value if key in _OPAQUE else _rewrite(value, defaults, model)
        for key, value in part.items()
        if key not in _BOUNDS
    }
    if kind == "function-after":  # what was stored is its result
        schema["function"] = {"type": "no-info", "function": lambda value: value}
    elif kind == "function-before":
        schema["function"]["function"] = _keep_value_on_error(schema["function"]["function"])
    elif kind == "tagged-union" and callable(schema["discriminator"]):
        schema["discriminator"] = _return_none_on_error(schema["discriminator"])
    elif kind == "model-fields" and model:
        for name, field in schema["fields"].items():
            if (key := name_field(model, name)) in defaults:
                field["schema"] = _add_default(field["schema"], defaults[key])
    return schema


def _keep_value_on_error(convert: Callable[..., object]) -> Callable[..., object]:
    """Keep a validator's conversions, since they may turn an older spelling into today's."""

    def convert_or_keep(value: object, *info: object) -> object:
        try:
            return convert(value, *info)
        except Exception:
            return value

    return convert_or_keep


def _return_none_on_error(find_tag: Callable[[object], object]) -> Callable[[object], object]:
    """Wrap a discriminator, which may count on a check that no longer refuses unknown kinds."""

    def find_tag_or_none(value: object) -> object:
        try:
            return find_tag(value)
        except Exception:
            return None

    return find_tag_or_none


def _add_default(schema: dict[str, Any], default: Json) -> dict[str, Any]:
    inner = schema["schema"] if schema["type"] == "default" else schema
    return {"type": "default", "schema": inner, "default": default, "validate_default": True}
