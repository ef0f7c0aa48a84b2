"""The SDK's Runner, which takes approvals from the inbox when it runs inside a workflow."""

import asyncio
from typing import Any

import agents
from agents import (
    RunResult,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
    UserError,
    get_current_trace,
)

from perdure.adapters import steps
from perdure.adapters.openai_agents.config import (
    is_durable_run,
    make_durable_config,
    refuse_stored_history,
    require_durable_agent,
)
from perdure.adapters.openai_agents.tools import read_arguments
from perdure.core.errors import StepFailed
from perdure.runtime.workflows.context import is_in_workflow


class Runner(agents.Runner):
    """Runs agents. Outside a workflow it behaves as the SDK's own does."""

    @classmethod
    async def run(cls, starting_agent: agents.Agent[Any], input: Any, **options: Any) -> RunResult:
        """Run the agent. In a workflow, it returns once every approval has been decided."""
        if not is_in_workflow():
            return await super().run(starting_agent, input, **options)
        require_durable_agent(starting_agent)
        refuse_stored_history(options)
        _refuse_exported_trace()
        options["run_config"] = make_durable_config(options.get("run_config"))
        token = is_durable_run.set(True)
        try:
            result = await super().run(starting_agent, input, **options)
            # The state holds these, and the context as the tools have left it.
            for option in ("context", "previous_response_id"):
                options.pop(option, None)
            while result.interruptions:
                state = result.to_state()
                await asyncio.gather(*(_decide(state, call) for call in result.interruptions))
                result = await super().run(starting_agent, state, **options)
        finally:
            is_durable_run.reset(token)
        return result

    @classmethod
    def run_streamed(cls, *args: Any, **kwargs: Any) -> RunResultStreaming:
        if is_in_workflow():
            raise UserError(
                "In a workflow, use Runner.run. Its text goes to the execution's stream."
            )
        return super().run_streamed(*args, **kwargs)


async def _decide(state: RunState[Any, Any], call: ToolApprovalItem) -> None:
    try:
        await steps.require_approval(call.name or "tool", read_arguments(call.arguments))
    except StepFailed as refusal:
        state.reject(call, rejection_message=refusal.message)
    else:
        state.approve(call)


def _refuse_exported_trace() -> None:
    trace = get_current_trace()
    if trace is not None and trace.export() is not None:
        raise UserError(
            "A trace that is opened in a workflow would be exported again on every replay. "
            "Remove it, or give it disabled=True."
        )
