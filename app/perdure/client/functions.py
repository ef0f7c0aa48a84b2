"""A local function as a `client` action."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from typing import Any, get_type_hints

from pydantic import ConfigDict, Field, ValidationError, create_model

from perdure.client.errors import ActionFailed

Function = Callable[..., Any]


class LocalAction:
    """A function, with the schema that its signature gives."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.name = function.__name__
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{self.name}: arguments come by name, so {name!r} cannot be set.")
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, since a parameter may be called `schema`, `copy` or `_id`.
            fields[f"field_{name}"] = (hints.get(name, Any), Field(default, alias=name))
        self._arguments = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    def definition(self) -> dict[str, Any]:
        """Return the definition of a `client` action that this function can serve."""
        return {
            "kind": "client",
            "description": inspect.getdoc(self._function) or "",
            "parameters": self._arguments.model_json_schema(),
        }

    async def call(self, arguments: Any, threads: Executor | None = None) -> Any:
        """Check the arguments and call the function. Raises ActionFailed if they do not fit."""
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise ActionFailed(describe_errors(error)) from None
        named = {name.removeprefix("field_"): value for name, value in checked}
        bound = partial(copy_context().run, partial(self._function, **named))
        result = await asyncio.get_running_loop().run_in_executor(threads, bound)
        return await result if inspect.isawaitable(result) else result


def describe_errors(error: ValidationError) -> str:
    """Return Pydantic's errors as one line for a model."""
    located = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{path}: {cause}" if path else cause for path, cause in located)
