"""The steps that any framework's agent takes: model requests, tool calls and approvals."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Annotated

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import Message
from perdure.core.models import Seconds, StrictModel
from perdure.core.records import Effect
from perdure.integrations.providers.prices import compute_listed_cost
from perdure.runtime.actions.action import DAY
from perdure.runtime.models.model import ModelRequest
from perdure.runtime.workflows import commands
from perdure.runtime.workflows.commands import to_data
from perdure.runtime.workflows.context import current_context, run_command
from perdure.runtime.workflows.framework_model import FrameworkModel, Send

RESULT_LOST = "The call took effect, but its result was lost."
"""What a model is told if a person marks a write as done, and gives no result."""


class StepOptions(StrictModel):
    """How a tool's calls are run. Each option means what it does for `ctx.step`."""

    effect: Effect = "write"
    retry: Annotated[int, Field(ge=0, lt=100)] = 0
    timeout: Seconds = commands.STEP_TIMEOUT


async def request_model(
    agent: str,
    send: Send,
    *,
    model: str,
    provider: str,
    base_url: str | None,
    messages: Sequence[object],
    parameters: object,
    max_output_tokens: int | None,
    compared: object,
) -> Json:
    """Send a model request as a step, and return its response. Raises StepFailed.

    `messages` and `parameters` are all that the request holds. They are only measured and logged.
    """
    variables = copy_context()
    variables.run(current_context.set, None)
    compute_cost = partial(compute_listed_cost, model, base_url)
    prompt = [Message(role="system", text=codec.dumps(to_data(parameters)))]
    prompt += [_as_message(to_data(message)) for message in messages]
    command = commands.RequestModel(
        name=_make_step_name(f"{agent}.model"),
        compared=compared,
        model=FrameworkModel(model, provider, send, compute_cost, variables),
        request=ModelRequest(prompt, max_output_tokens=max_output_tokens),
    )
    return await run_command(command)


async def run_step(
    name: str,
    function: Callable[[], Awaitable[Json]],
    options: StepOptions,
    *,
    arguments: object = None,
    compared: object = None,
) -> Json:
    """Call an async function as a step whose record shows these arguments. Raises StepFailed."""
    command = commands.make_function_call(
        _make_step_name(name), function, (), {}, **options.model_dump()
    )
    command.compared = compared
    command.shown_arguments = to_data(arguments or {})
    command.variables.run(current_context.set, None)
    return await run_command(command)


async def require_approval(tool: str, arguments: object) -> None:
    """Ask in the inbox whether a tool may be called. Raises StepFailed, with the reason, if not."""
    shown = to_data(arguments)
    command = commands.AskPerson(
        name=_make_step_name(f"{tool}.approval"),
        compared=shown,
        kind="approval",
        action=tool,
        prompt=f"May the agent call {tool}?",
        arguments=shown,
        response_schema={"const": shown},  # an edit could not be passed to the tool
        timeout=DAY,
        approvers=None,
    )
    await run_command(command)


def _as_message(data: Json) -> Message:
    """Wrap a framework's message, in its own JSON, under the role that it plays."""
    said = data if isinstance(data, dict) else {}
    is_models = said.get("kind") == "response" or said.get("role") == "assistant"
    is_models |= said.get("type") in ("function_call", "reasoning")
    return Message(role="assistant" if is_models else "user", text=codec.dumps(data))


def _make_step_name(name: str) -> str:
    """Turn any name into one that a step may have. It is a stored format."""
    return re.sub(r"[^A-Za-z0-9_.:-]", "_", name)[-100:]
