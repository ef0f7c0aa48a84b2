"""Python functions as actions, with a schema made from their type hints."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_type_hints

import aiohttp
import httpx
from pydantic import ConfigDict, Field, ValidationError, create_model

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.models import describe
from perdure.core.schemas.validation import schema_for_model
from perdure.runtime.actions.action import (
    MAX_RESULT_BYTES,
    ActionFailed,
    CallContext,
    truncate_result,
)
from perdure.runtime.actions.functions import call_function, try_function
from perdure.runtime.actions.policy import STRICTNESS, PolicyCall, Ruling

log = logging.getLogger(__name__)

HOOK_SECONDS = 10
_NETWORK_ERRORS = (OSError, httpx.TransportError, aiohttp.ClientError)


class FunctionEndpoint:
    """A function as an action.

    A parameter annotated `CallContext` gets the call's context, and no model sees it.
    """

    def __init__(self, function: Callable[..., object], *, writes: bool) -> None:
        self._function = function
        self._writes = writes
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        self._context_names = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{name!r} cannot be passed by name")
            if hints.get(name) is CallContext:
                self._context_names.append(name)
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, so that a parameter may be called `schema` or `json`.
            fields[f"p_{name}"] = (hints.get(name, Any), Field(default, alias=name))
        self._arguments = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        self.parameters = schema_for_model(self._arguments, lean=False)

    async def __call__(self, arguments: dict[str, Json], context: CallContext, /) -> Json:
        try:
            typed = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise ActionFailed(describe(error.errors())) from None
        named = {name.removeprefix("p_"): value for name, value in typed}
        named |= dict.fromkeys(self._context_names, context)
        return await try_for_json(partial(self._function, **named), context, writes=self._writes)


async def try_for_json(
    function: Callable[[], object], context: CallContext, *, writes: bool
) -> Json:
    """Call an action's or a handler's function once, and return its result as JSON."""
    result = await try_function(function, context, writes=writes, network_errors=_NETWORK_ERRORS)
    return as_json(result)


async def call_policy_hook(hook: Callable[..., object], policy_call: PolicyCall) -> Ruling:
    """Ask a policy hook for its ruling. A hook that fails, or takes too long, denies."""
    try:
        copy = replace(policy_call, arguments=codec.loads(codec.encode(policy_call.arguments)))
        answer = await asyncio.wait_for(call_function(hook, copy), HOOK_SECONDS)
        if isinstance(answer, Ruling):
            ruling = answer
        else:
            ruling = Ruling(cast(Any, "allow" if answer is None else answer))
        if ruling.verdict not in STRICTNESS:
            raise TypeError("it gave no verdict")
        return ruling
    except Exception as error:
        log.warning("A policy hook failed, for %s: %s", policy_call.action, type(error).__name__)
        return Ruling("deny", f"its hook failed ({type(error).__name__}).")


def as_json(result: object) -> Json:
    """Return a result as a replay will see it.

    What JSON cannot hold becomes text, since the work itself is done.
    """
    try:
        encoded = codec.encode(result)
        if len(encoded) > MAX_RESULT_BYTES:
            return truncate_result(encoded)
        return codec.loads_untrusted(encoded)
    except (ValueError, TypeError, RecursionError):
        with suppress(ValueError, RecursionError):
            return repr(result)[:16_000]
        return f"<{type(result).__name__}: too long or too deeply nested to show>"
