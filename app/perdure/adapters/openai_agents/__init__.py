"""Runs an agent of the OpenAI Agents SDK durably inside a workflow.

Import `Agent` and `Runner` from here, in place of the SDK's own.
"""

from perdure.adapters.extras import require_extra

require_extra("openai-agents", "agents")

from perdure.adapters.openai_agents.agent import Agent  # noqa: E402
from perdure.adapters.openai_agents.runner import Runner  # noqa: E402
from perdure.adapters.openai_agents.tools import step_options  # noqa: E402

__all__ = ["Agent", "Runner", "step_options"]
