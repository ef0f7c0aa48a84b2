"""Running the calls of the SDK's function tools as steps."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from agents import (
    FileSearchTool,
    FunctionTool,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    UserError,
    WebSearchTool,
    default_tool_error_function,
)
from agents.tool_context import ToolContext

from perdure.adapters import steps
from perdure.adapters.openai_agents.config import step_refusals
from perdure.adapters.steps import StepOptions
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import StepFailed
from perdure.core.records import Effect
from perdure.core.schemas.validation import find_violations
from perdure.runtime.actions.action import ActionFailed
from perdure.runtime.workflows.commands import to_data

_OPTIONS = "perdure_step_options"
_MAKE_FOR_WORKFLOW = "perdure_make_for_workflow"
"""The attributes that this module sets on a tool. The SDK's copies of it keep them."""
_REFUSED = "$refused"
"""The key of a result which says that the tool ran an agent that cannot take steps."""
_CONTENT = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)


def step_options(
    *, effect: Effect = "write", retry: int = 0
) -> Callable[[FunctionTool], FunctionTool]:
    """Say how a function tool's calls are run, as for `ctx.step`. Put it above `@function_tool`."""
    options = StepOptions(effect=effect, retry=retry)

    def mark(tool: FunctionTool) -> FunctionTool:
        if not isinstance(tool, FunctionTool) or hasattr(tool, _MAKE_FOR_WORKFLOW):
            raise TypeError("step_options is for a function tool. Put it above @function_tool.")
        setattr(tool, _OPTIONS, options)
        return tool

    return mark


def mark_agent_tool(
    tool: FunctionTool, make_for_workflow: Callable[[], FunctionTool]
) -> FunctionTool:
    """Note that the tool runs an agent, which takes steps of its own."""
    setattr(tool, _MAKE_FOR_WORKFLOW, make_for_workflow)
    return tool


def make_durable_tool(tool: Tool) -> Tool:
    """Return the tool as a workflow may run it. Raises UserError if it cannot be made durable."""
    if isinstance(tool, WebSearchTool | FileSearchTool):  # reads within the model's request
        return tool
    if not isinstance(tool, FunctionTool):
        raise UserError(
            f"The calls of {type(tool).__name__} cannot be steps, so a crash could repeat them. "
            "Do its work in a function tool."
        )
    durable = copy(tool)
    if make_for_workflow := getattr(tool, _MAKE_FOR_WORKFLOW, None):
        durable.on_invoke_tool = make_for_workflow().on_invoke_tool
        return durable
    options: StepOptions = getattr(tool, _OPTIONS, StepOptions())
    if tool.timeout_seconds is not None:
        if tool.timeout_behavior != "error_as_result" or tool.timeout_error_function:
            raise UserError(
                f"In a workflow, the time-out of {tool.name} is its step's, so it cannot have a "
                "timeout_behavior or a timeout_error_function."
            )
        # The SDK's own timer would go on while a person decides what became of a write.
        options = options.model_copy(update={"timeout": tool.timeout_seconds})
        durable.timeout_seconds = None
    durable.on_invoke_tool = partial(_call_as_step, tool, options)
    return durable


def read_arguments(text: str | None) -> dict[str, Json]:
    """Return a call's arguments for a person to see, also if the model wrote no JSON object."""
    with suppress(ValueError):
        if isinstance(arguments := codec.loads_untrusted(text or "{}"), dict):
            return arguments
    return {"unreadable": text}


async def _call_as_step(
    tool: FunctionTool, options: StepOptions, context: ToolContext[Any], text: str
) -> Json:
    arguments = read_arguments(text)

    async def call() -> Json:
        refusals: list[str] = []
        step_refusals.set(refusals)
        result = await tool.on_invoke_tool(context, text)
        if refusals:
            return {_REFUSED: refusals[0]}
        # The SDK catches what a function raises, and returns this sentence in its place.
        if isinstance(result, str) and result == default_tool_error_function(context, Exception()):
            if problems := find_violations(tool.params_json_schema, arguments):
                raise ActionFailed(f"The arguments are not valid: {'; '.join(problems)}")
            raise RuntimeError(result)
        return _make_storable(result, as_data=tool.output_json_schema is not None)

    try:
        result = await steps.run_step(
            tool.name, call, options, arguments=arguments, compared=context.tool_call_id
        )
    except StepFailed as failure:
        return failure.message
    if isinstance(result, dict) and result.keys() == {_REFUSED}:
        raise UserError(result[_REFUSED])
    return steps.RESULT_LOST if result is None else result


def _make_storable(result: object, *, as_data: bool) -> Json:
    """Return JSON from which the SDK makes what the model would have been sent."""
    parts = result if isinstance(result, list | tuple) else [result]
    contents = [part for part in parts if isinstance(part, _CONTENT)]
    if contents and len(contents) == len(parts):
        return [part.model_dump(mode="json", exclude_none=True) for part in contents]
    data = to_data(result)
    is_json = isinstance(result, str | int | float | list | dict) and data == result
    return data if as_data or is_json else str(result)
