"""A workflow as a plugin registers it. A plan can pin only its name and its version."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import describe

WorkflowFunction = Callable[..., Coroutine[Any, Any, Any]]


@dataclass(frozen=True)
class Workflow:
    name: str
    version: int
    function: WorkflowFunction
    input_parameter: inspect.Parameter | None
    input_type: TypeAdapter[Any]
    result_type: TypeAdapter[Any]

    @classmethod
    def from_function(cls, function: WorkflowFunction, name: str, version: int) -> "Workflow":
        """Read the function's signature. Raises TypeError if it cannot be a workflow."""
        parameters = list(inspect.signature(function).parameters.values())
        if not inspect.iscoroutinefunction(function) or len(parameters) not in (1, 2):
            raise TypeError("a workflow is an async function that takes ctx, and may take an input")
        if type(version) is not int or not 0 < version < 2**31:
            raise TypeError(f"a workflow's version is a whole number from 1, not {version!r}")
        hints = get_type_hints(function, include_extras=True)
        parameter = parameters[1] if len(parameters) == 2 else None
        input_type = TypeAdapter(hints.get(parameter.name, Any) if parameter else None)
        result_type = TypeAdapter(hints.get("return", Any))
        return cls(name, version, function, parameter, input_type, result_type)

    def read_arguments(self, input: Json) -> list[object]:
        """Return what the function takes after `ctx`. Raises Invalid if the input does not fit."""
        parameter = self.input_parameter
        if parameter is None and input is not None:
            raise Invalid(f"input: the workflow {self.name} takes none.")
        if parameter is None or (input is None and parameter.default is not parameter.empty):
            return []
        try:
            return [read_typed(self.input_type, input)]
        except ValidationError as error:
            problems = [each | {"loc": ("input", *each["loc"])} for each in error.errors()]
            raise Invalid(describe(problems)) from None

    def dump_result(self, result: object) -> Json:
        """Check a result against the function's return hint, and return it as JSON."""
        checked = self.result_type.validate_python(result)
        return self.result_type.dump_python(checked, mode="json", by_alias=True)


Workflows = Mapping[str, Mapping[int, Workflow]]
"""By name, then by version."""


def read_typed(type: TypeAdapter[Any], value: Json, *, by_name: bool = False) -> Any:
    """Turn JSON into that type by JSON's rules, under which a strict date may be a string.

    With `by_name`, a field that has an alias may also come under its name.
    """
    try:
        return type.validate_json(codec.encode(value), by_name=by_name or None)
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    # Pydantic's parser refuses a lone surrogate.
    return type.validate_python(value, by_name=by_name or None)
