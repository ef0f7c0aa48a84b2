"""Python's types and functions, as a request or a definition names them."""

from collections.abc import Iterator, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, Union, get_args, get_origin, runtime_checkable

from pydantic import TypeAdapter

from perdure.client.links import CallSite

_TYPES = {str: "str", int: "int", float: "float", bool: "bool", Any: "any", NoneType: "null"}
_NOT_NULL = "not_null"


@runtime_checkable
class FlowBuilder(Protocol):
    """A `perdure.flows.Flow`, which the client cannot import."""

    def definition(self) -> dict[str, Any]: ...


def convert_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turn functions in `actions`, types in `output` and a `Flow` into what the API takes."""
    plain = dict(fields)
    if isinstance(actions := plain.get("actions"), list | tuple):
        plain["actions"] = [each.__name__ if callable(each) else each for each in actions]
    if isinstance(flow := plain.get("flow"), FlowBuilder):
        plain["flow"] = flow.definition()
    if "output" in plain:
        plain["output"] = convert_output(plain["output"])
    return plain


def convert_output(output: Any) -> Any:
    """Turn a type, or fields that hold types, into a request's `output`."""
    match output:
        case {"fields": shape}:
            converted = {**output, "fields": to_shorthand(shape)}
            if paths := list(_find_not_null(shape, "")):
                converted["ensure"] = list(dict.fromkeys([*output.get("ensure", ()), *paths]))
            return converted
        case dict(shape) if any(map(_holds_types, shape.values())):
            return convert_output({"fields": shape})
        case _ if _is_type(output):
            return {"schema": TypeAdapter(output).json_schema()}
    return output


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
        case (kind, str() | None as description, *rest) if isinstance(shape, tuple):
            if rest not in ([], [None], [True], [False], [_NOT_NULL]):
                message = f'{path}: {rest} is ignored. End with True, False or "{_NOT_NULL}".'
                CallSite.find().warn(message)
            field = to_shorthand(kind, path)
            return field if description is None else _add_description(field, description)
        case (kind,) if isinstance(shape, tuple) and _is_type(kind):
            return to_shorthand(kind, path)
        case list() | tuple():
            return [to_shorthand(item, f"{path}[*]") for item in shape]
    if list in (shape, get_origin(shape)):
        return to_shorthand(list(get_args(shape)) or [Any], path)
    if shape in (dict, dict[str, Any]):
        return "dict"
    if shape in (dict | None, dict[str, Any] | None):
        return "dict?"
    return _name_type(shape, path)


def _find_not_null(shape: Any, path: str) -> Iterator[str]:
    """Yield the path of each field whose tuple ends in `"not_null"`."""
    match shape:
        case dict():
            for name, field in shape.items():
                yield from _find_not_null(field, f"{path}.{name}".lstrip(".").removesuffix("?"))
        case (kind, str() | None, *rest) if isinstance(shape, tuple):
            if rest == [_NOT_NULL]:
                yield path
            yield from _find_not_null(kind, path)
        case (item,):
            yield from _find_not_null(item, f"{path}[*]")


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


def _add_description(field: Any, description: str) -> Any:
    if isinstance(field, str):
        return f"{field}: {description}"
    if isinstance(field, list):
        return [_add_description(item, description) for item in field]
    return {"$description": description} | field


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
