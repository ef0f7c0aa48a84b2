"""A pydantic-ai agent that handles refunds, and the workflow that runs it.

Set OPENAI_API_KEY, and set SHOP_URL to a service that answers POST /lookup, /charge and /refund.
Install the framework as docs/guides/bring-your-own-agent.md says. Then run `perdure serve` in this
folder, and from another terminal:

    perdure run --workflow settle_order "Order A7 came broken. Please refund 40."

The refund waits until you allow it with `perdure inbox approve ID`.
"""

import os
from dataclasses import dataclass

import httpx
from pydantic_ai import Agent, RunContext

from perdure.adapters.pydantic_ai import PerdureDurability
from perdure.plugins import Plugin, WorkflowContext


@dataclass
class Shop:
    url: str

    def post(self, path: str, **body: object) -> str:
        return httpx.post(f"{self.url}/{path}", json=body, timeout=60).raise_for_status().text


agent = Agent(
    "openai-chat:gpt-5.4-mini",
    name="clerk",
    deps_type=Shop,
    instructions="You settle customers' orders. Look an order up before you act on it.",
    capabilities=[PerdureDurability()],  # the one line that makes it durable
)


@agent.tool(metadata={"perdure": {"effect": "read"}})
def find_order(ctx: RunContext[Shop], order: str) -> str:
    """Look an order up by its number."""
    return ctx.deps.post("lookup", key=order)


@agent.tool
def charge(ctx: RunContext[Shop], amount: float) -> str:
    """Charge the customer's card."""
    return ctx.deps.post("charge", amount=amount)


@agent.tool(requires_approval=True)
def refund(ctx: RunContext[Shop], amount: float) -> str:
    """Pay money back to the customer."""
    return ctx.deps.post("refund", amount=amount)


plugin = Plugin()


@plugin.workflow(version=1)
async def settle_order(ctx: WorkflowContext, message: str) -> str:
    result = await agent.run(message, deps=Shop(os.environ["SHOP_URL"]))
    return result.output
