"""Agents of the OpenAI Agents SDK that answer customers, and the workflow that runs them.

Set OPENAI_API_KEY, and set SHOP_URL to a service that answers POST /lookup, /charge and /refund.
Install the framework as docs/guides/bring-your-own-agent.md says. Then run `perdure serve` in this
folder, and from another terminal:

    perdure run --workflow answer_customer "Order A7 came broken. Please refund 40."

The refund waits until you allow it with `perdure inbox approve ID`.
"""

import os
from dataclasses import dataclass

import httpx
from agents import RunContextWrapper, function_tool, set_default_openai_api

# Taking Agent and Runner from here, and not from `agents`, makes them durable.
from perdure.adapters.openai_agents import Agent, Runner, step_options
from perdure.plugins import Plugin, WorkflowContext

set_default_openai_api("chat_completions")  # which servers other than OpenAI's also speak


@dataclass
class Shop:
    url: str

    def post(self, path: str, **body: object) -> str:
        return httpx.post(f"{self.url}/{path}", json=body, timeout=60).raise_for_status().text


@step_options(effect="read")
@function_tool
def find_order(ctx: RunContextWrapper[Shop], order: str) -> str:
    """Look an order up by its number."""
    return ctx.context.post("lookup", key=order)


@function_tool
def charge(ctx: RunContextWrapper[Shop], amount: float) -> str:
    """Charge the customer's card."""
    return ctx.context.post("charge", amount=amount)


@function_tool(needs_approval=True)
def refund(ctx: RunContextWrapper[Shop], amount: float) -> str:
    """Pay money back to the customer."""
    return ctx.context.post("refund", amount=amount)


complaints = Agent[Shop](
    name="complaints",
    model="gpt-5.4-mini",
    handoff_description="Takes over when a customer is unhappy.",
    instructions="Find out what went wrong, and refund the order if it was our fault.",
    tools=[find_order, refund],
)
clerk = Agent[Shop](
    name="clerk",
    model="gpt-5.4-mini",
    instructions="You settle customers' orders. Look an order up before you act on it.",
    tools=[find_order, charge, refund],
    handoffs=[complaints],
)

plugin = Plugin()


@plugin.workflow(version=1)
async def answer_customer(ctx: WorkflowContext, message: str) -> str:
    result = await Runner.run(clerk, message, context=Shop(os.environ["SHOP_URL"]))
    return result.final_output_as(str)
