"""The RunConfig of a run inside a workflow, and the settings that such a run refuses."""

import inspect
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agents import Model, RunConfig, UserError
from agents.run import CallModelData, ModelInputData

from perdure.adapters.openai_agents.models import StepModel, StepModelProvider, current_agent

is_durable_run: ContextVar[bool] = ContextVar("is_durable_run", default=False)
"""Whether the adapter's Runner started the run that is calling."""

step_refusals: ContextVar[list[str]] = ContextVar("step_refusals")
"""What was refused within the calling tool's step, where the SDK would swallow the error."""

_REFUSED_SETTINGS = {
    "sandbox": "A sandbox's work cannot be journaled.",
    "input_queue": "Its input would not be there on a replay. Use ctx.signal.",
    **dict.fromkeys(
        ("tracing", "trace_id", "group_id", "trace_metadata"),
        "The SDK's tracing is off there, since every replay would export its spans again.",
    ),
}


class DurableAgent:
    """The base by which the adapter's Agent is told from the SDK's own."""


def make_durable_config(given: RunConfig | Mapping[str, Any] | None) -> RunConfig:
    """Return a copy whose model requests are steps. Raises UserError for a refused setting."""
    config = given if isinstance(given, RunConfig) else RunConfig(**(given or {}))
    for setting, reason in _REFUSED_SETTINGS.items():
        if getattr(config, setting) is not None:
            raise UserError(f"RunConfig.{setting} cannot be used in a workflow. {reason}")

    async def prepare_request(data: CallModelData[Any]) -> ModelInputData:
        require_durable_agent(data.agent)
        current_agent.set(data.agent.name)
        if config.call_model_input_filter is None:
            return data.model_data
        filtered = config.call_model_input_filter(data)
        return await filtered if inspect.isawaitable(filtered) else filtered

    return replace(
        config,
        model=StepModel(config.model) if isinstance(config.model, Model) else config.model,
        model_provider=StepModelProvider(config.model_provider),
        call_model_input_filter=prepare_request,
        tracing_disabled=True,
    )


def require_durable_agent(agent: Any) -> None:
    """Raise UserError for an agent of the SDK's own class, whose tools a replay would run again."""
    if not isinstance(agent, DurableAgent):
        message = (
            f"The agent {agent.name} cannot run in a workflow. "
            "Import its Agent class from perdure.adapters.openai_agents."
        )
        step_refusals.get([]).append(message)
        raise UserError(message)


def refuse_stored_history(options: Mapping[str, Any]) -> None:
    """Raise UserError if the run would add to a history that is kept outside the journal."""
    for option in ("session", "conversation_id"):
        if options.get(option) is not None:
            raise UserError(
                f"{option} cannot be used in a workflow, since the same turn could be added to "
                "it twice. Pass result.to_input_list() to the next run."
            )
