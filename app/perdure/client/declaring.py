"""Python's types and functions, as a request or a definition names them."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter

_TYPES = {str: "str", int: "int", float: "float", bool: "bool", Any: "any", NoneType: "null"}


def convert_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the functions in `actions`, and the types in `output`, into what the API takes."""
    plain = dict(fields)
    if isinstance(actions := plain.get("actions"), list | tuple):
        plain["actions"] = [each.__name__ if callable(each) else each for each in actions]
    match output := plain.get("output", ()):
        case {"fields": shape}:
            plain["output"] = {**output, "fields": to_shorthand(shape)}
        case dict(shape) if any(map(_holds_types, shape.values())):
            plain["output"] = {"fields": to_shorthand(shape)}
        case _ if _is_type(output):
            plain["output"] = {"schema": TypeAdapter(output).json_schema()}
    return plain


def to_shorthand(shape: Any, path: str = "output") -> Any:
    """Turn types into their names, and Agently's `(str, "why")` into `"str: why"`."""
    match shape:
        case str():
            return shape
        case dict():
            return {
                f"{name}?" if _is_optional(field) else name: to_shorthand(field, f"{path}.{name}")
                for name, field in shape.items()
            }
        case (kind, str(description), *_) if isinstance(shape, tuple):
            return _add_description(to_shorthand(kind, path), description, path)
        case (kind,) if isinstance(shape, tuple) and _is_type(kind):
            return to_shorthand(kind, path)
        case list() | tuple():
            return [to_shorthand(item, f"{path}[*]") for item in shape]
    if list in (shape, get_origin(shape)):
        return to_shorthand(list(get_args(shape)) or [Any], path)
    return _name_type(shape, path)


def _name_type(kind: Any, path: str) -> str:
    origin = get_origin(kind)
    choices = get_args(kind)
    if origin in (Union, UnionType):
        return "|".join(_name_type(choice, path) for choice in choices)
    if origin is Literal and len(choices) > 1 and all(map(_is_a_plain_word, choices)):
        return "|".join(choices)
    if isinstance(kind, type) and kind in _TYPES:
        return _TYPES[kind]
    raise TypeError(f"{path}: {kind!r} has no name in the shorthand. Use a Pydantic model.")


def _add_description(field: Any, description: str, path: str) -> Any:
    if isinstance(field, str):
        return f"{field}: {description}"
    if isinstance(field, list):
        return [_add_description(item, description, path) for item in field]
    raise TypeError(f"{path}: an object takes no description. Describe its fields.")


def _is_a_plain_word(choice: Any) -> bool:
    """Tell whether the shorthand would read a choice as itself."""
    return isinstance(choice, str) and choice not in _TYPES.values() and not {*"|:?"} & {*choice}


def _is_optional(field: Any) -> bool:
    """Tell whether Agently's tuple says, in its third item, that the field may be left out."""
    return isinstance(field, tuple) and field[2:] == (False,)


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


def _holds_types(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_types, value.values() if isinstance(value, dict) else value))
    return _is_type(value)
