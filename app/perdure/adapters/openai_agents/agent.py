"""The SDK's Agent, with a model and tools that take steps when it runs inside a workflow."""

import inspect
from collections.abc import Mapping
from typing import Any

import agents
from agents import FunctionTool, Model, RunContextWrapper, TContext, Tool, UserError

from perdure.adapters.openai_agents.config import (
    DurableAgent,
    is_durable_run,
    make_durable_config,
    refuse_stored_history,
)
from perdure.adapters.openai_agents.models import StepModel
from perdure.adapters.openai_agents.tools import make_durable_tool, mark_agent_tool
from perdure.runtime.workflows.context import is_in_workflow


class Agent(DurableAgent, agents.Agent[TContext]):
    """An agent of the SDK. Outside a workflow it behaves as the SDK's own does."""

    @property
    def model(self) -> str | Model | None:
        model = self._given_model
        return StepModel(model) if isinstance(model, Model) and is_in_workflow() else model

    @model.setter
    def model(self, model: str | Model | None) -> None:
        self._given_model = model.wrapped if isinstance(model, StepModel) else model

    async def get_all_tools(self, run_context: RunContextWrapper[TContext]) -> list[Tool]:
        if not is_in_workflow():
            return await super().get_all_tools(run_context)
        if not is_durable_run.get():
            raise UserError("In a workflow, import Runner from perdure.adapters.openai_agents.")
        if self.mcp_servers:
            raise UserError(
                f"The agent {self.name} has MCP servers, whose connections cannot outlive a "
                "worker. Call the server from a function tool."
            )
        return [make_durable_tool(tool) for tool in await super().get_all_tools(run_context)]

    def as_tool(self, *args: Any, **kwargs: Any) -> FunctionTool:
        """Offer the agent as a tool. In a workflow, its own requests and calls are the steps."""
        make_tool = super().as_tool
        given: Mapping[str, Any] = inspect.signature(make_tool).bind(*args, **kwargs).arguments

        def make_for_workflow() -> FunctionTool:
            refuse_stored_history(given)
            if (config := given.get("run_config")) is None:  # it takes its caller's
                return make_tool(**given)
            return make_tool(**{**given, "run_config": make_durable_config(config)})

        return mark_agent_tool(make_tool(**given), make_for_workflow)
