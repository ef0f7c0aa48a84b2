"""Python's types and functions, as a request or a definition names them."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter

_TYPES = {str: "str", int: "int", float: "float", bool: "bool", Any: "any", NoneType: "null"}


def declared(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`actions` may hold functions, and `output` may be a type or hold types."""
    plain = dict(fields)
    if isinstance(actions := plain.get("actions"), list | tuple):
        plain["actions"] = [each.__name__ if callable(each) else each for each in actions]
    match output := plain.get("output", ()):
        case {"fields": shape}:
            plain["output"] = {**output, "fields": shorthand(shape)}
        case dict(shape) if any(map(_holds_types, shape.values())):
            plain["output"] = {"fields": shorthand(shape)}
        case _ if _is_type(output):
            plain["output"] = {"schema": TypeAdapter(output).json_schema()}
    return plain


def shorthand(shape: Any, path: str = "output") -> Any:
    """Types become their names, and Agently's `(str, "why")` becomes `"str: why"`."""
    match shape:
        case str():
            return shape
        case dict():
            return {
                f"{name}?" if _is_waived(field) else name: shorthand(field, f"{path}.{name}")
                for name, field in shape.items()
            }
        case (kind, str(description), *_) if isinstance(shape, tuple):
            return _described(shorthand(kind, path), description, path)
        case (kind,) if isinstance(shape, tuple) and _is_type(kind):
            return shorthand(kind, path)
        case list() | tuple():
            return [shorthand(item, f"{path}[*]") for item in shape]
    if list in (shape, get_origin(shape)):
        return shorthand(list(get_args(shape)) or [Any], path)
    return _name_of(shape, path)


def _name_of(kind: Any, path: str) -> str:
    origin = get_origin(kind)
    choices = get_args(kind)
    if origin in (Union, UnionType):
        return "|".join(_name_of(choice, path) for choice in choices)
    if origin is Literal and len(choices) > 1 and all(map(_is_a_plain_word, choices)):
        return "|".join(choices)
    if isinstance(kind, type) and kind in _TYPES:
        return _TYPES[kind]
    raise TypeError(f"{path}: {kind!r} has no name in the shorthand. Use a Pydantic model.")


def _described(field: Any, description: str, path: str) -> Any:
    if isinstance(field, str):
        return f"{field}: {description}"
    if isinstance(field, list):
        return [_described(item, description, path) for item in field]
    raise TypeError(f"{path}: an object takes no description. Describe its fields.")


def _is_a_plain_word(choice: Any) -> bool:
    """Not one that the shorthand would read as something else."""
    return isinstance(choice, str) and choice not in _TYPES.values() and not {*"|:?"} & {*choice}


def _is_waived(field: Any) -> bool:
    """The third of Agently's tuple says whether the field must be there."""
    return isinstance(field, tuple) and field[2:] == (False,)


def _is_type(value: Any) -> bool:
    return isinstance(value, type) or get_origin(value) is not None


def _holds_types(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_types, value.values() if isinstance(value, dict) else value))
    return _is_type(value)
