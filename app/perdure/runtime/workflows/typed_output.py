"""From a Python type to an agent's `output`, and back."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, create_model

from perdure.core.codec import Json
from perdure.core.schemas.validation import schema_for_model


class DeclaredOutput(NamedTuple):
    spec: Json = None
    """A request's `output`."""
    type: TypeAdapter[Any] | None = None
    is_wrapped: bool = False
    """Whether the type was put in an object under `value`, as providers want an object."""

    def unwrap(self, result: Any) -> Any:
        return result.value if self.is_wrapped else result


def declare_output(output: Any) -> DeclaredOutput:
    """Read `ctx.agent`'s `output`, which is a type or a request's `output`."""
    if output is None or output is str:
        return DeclaredOutput()
    if isinstance(output, Mapping):
        return DeclaredOutput(dict(output))
    return _declare_type(output)


@lru_cache(maxsize=256)
def _declare_type(hint: Any) -> DeclaredOutput:
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return DeclaredOutput({"schema": schema_for_model(hint, lean=False)}, TypeAdapter(hint))
    adapter = TypeAdapter(hint)
    schema = adapter.json_schema()
    if "properties" in schema:  # a dataclass or a TypedDict
        return DeclaredOutput({"schema": schema}, adapter)
    wrapper = create_model("Answer", value=(hint, ...))
    return _declare_type(wrapper)._replace(is_wrapped=True)
