"""The capability that tells pydantic-ai how Perdure runs its agents."""

import asyncio
from collections.abc import AsyncIterable, Callable, Mapping
from concurrent.futures import Future
from datetime import datetime
from functools import partial
from typing import Any, ClassVar

from pydantic_ai import (
    Agent,
    AgentRunResult,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import (
    AbstractToolset,
    DynamicToolset,
    ExternalToolset,
    FunctionToolset,
    WrapperToolset,
)

from perdure.adapters import steps
from perdure.adapters.pydantic_ai.backend import METADATA_KEY, StepBackend
from perdure.adapters.pydantic_ai.model_requests import stream_text
from perdure.core.errors import StepFailed
from perdure.core.threads import start_thread
from perdure.runtime.workflows.context import current_context, is_in_workflow, is_replaying
from perdure.runtime.workflows.loop import InlineExecutor


class PerdureDurability(BaseDurabilityCapability[AgentDepsT]):
    """Makes each model request and tool call a step, when the agent runs inside a workflow.

    Anywhere else, the agent runs as it would without this capability.
    """

    engine_spec: ClassVar[DurabilityEngineSpec] = DurabilityEngineSpec(
        engine_name="Perdure",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-outside-durable",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_config_key=METADATA_KEY,
        thread_wakeable_loop=False,
    )
    # Otherwise the tools that another capability's wrapper adds would run again on every replay.
    _records_wrapper_toolset_leaves: ClassVar[bool] = True

    def __init__(
        self,
        *,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        stream: bool = True,
    ) -> None:
        """`name` stands in for the agent's. `stream=False` is for a model that cannot stream."""
        handler = partial(_handle_events, event_stream_handler)
        super().__init__(name=name, models=models, event_stream_handler=handler)
        self._has_user_handler = event_stream_handler is not None
        self._streams = stream

    @property
    def in_durable_context(self) -> bool:
        return is_in_workflow()

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """Whether the agent should stream its model requests."""
        return self._has_user_handler or (self._streams and is_in_workflow())

    def get_durable_operation_backend(self) -> StepBackend:
        return StepBackend(self.name, self._has_user_handler)

    def get_default_run_id(self) -> str | None:
        ctx = current_context.get()
        return str(ctx.uuid()) if ctx else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if is_in_workflow() else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        ctx = current_context.get()
        return ctx.now if ctx else None

    def get_wrapper_toolset(
        self, toolset: AbstractToolset[AgentDepsT]
    ) -> AbstractToolset[AgentDepsT] | None:
        if is_in_workflow():
            toolset.apply(_refuse_unknown_toolset)
        return super().get_wrapper_toolset(toolset)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if not is_in_workflow():
            return await handler()
        with Agent.using_thread_executor(_Executor()), replay_scope(is_replaying=is_replaying):
            return await super().wrap_run(ctx, handler=handler)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Put the calls that need approval in the inbox, and wait until all are decided."""
        if not (is_in_workflow() and requests.approvals):
            return None
        results = DeferredToolResults()
        verdicts = await asyncio.gather(*map(_ask_for_approval, requests.approvals))
        for call, verdict in zip(requests.approvals, verdicts, strict=True):
            results.approvals[call.tool_call_id] = verdict
        return results


class _Executor(InlineExecutor):
    """Runs an agent's sync functions: inline in the workflow's code, and in a thread in a step."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return start_thread(partial(function, *args, **kwargs))


async def _handle_events(
    user_handler: EventStreamHandler[Any] | None,
    ctx: RunContext[Any],
    events: AsyncIterable[AgentStreamEvent],
) -> None:
    streamed = stream_text(events)
    if user_handler:
        await user_handler(ctx, streamed)
    async for _ in streamed:  # whatever the user's handler did not read
        pass


async def _ask_for_approval(call: ToolCallPart) -> ToolApproved | ToolDenied:
    try:
        await steps.require_approval(call.tool_name, call.args_as_dict())
    except StepFailed as refusal:
        return ToolDenied(refusal.message)
    return ToolApproved()


def _refuse_unknown_toolset(toolset: AbstractToolset[Any]) -> None:
    """Raise UserError for a kind of toolset whose calls pydantic-ai does not hand to a backend."""
    is_mcp = any(base.__name__ == "MCPToolset" for base in type(toolset).__mro__)  # an extra
    known = FunctionToolset | DynamicToolset | ExternalToolset | WrapperToolset
    if not (is_mcp or isinstance(toolset, known)):
        raise UserError(
            f"The calls of {type(toolset).__name__} cannot be steps, so a replay would repeat "
            "them. Return it from a DynamicToolset that has an `id`."
        )
