"""Runs a pydantic-ai agent durably inside a workflow.

agent = Agent("openai:gpt-5.4-mini", name="support", capabilities=[PerdureDurability()])
"""

from perdure.adapters.extras import require_extra

require_extra("pydantic-ai", "pydantic_ai")

from perdure.adapters.pydantic_ai.capability import PerdureDurability  # noqa: E402

__all__ = ["PerdureDurability"]
