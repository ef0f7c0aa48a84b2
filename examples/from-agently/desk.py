"""The code of programs.py that runs in the server: handlers, workflows and flows."""

import asyncio

from perdure.flows import Flow, call
from perdure.plugins import Plugin

plugin = Plugin()


@plugin.handler(effect="read")
def open_claim(step):
    step.set("claim", step.value["claim"])
    return {"within_limit": step.value["amount"] <= 500}


@plugin.handler(effect="read")
def settle_claim(step):
    step.set("paid", step.value["within_limit"])  # `value` is the previous step's result


plugin.flow("claim", Flow(close="manual").on_start(call(open_claim), call(settle_claim)))


@plugin.workflow()
async def second_opinion(ctx, question):
    first = await ctx.agent(input=question)
    return await ctx.agent(instruct="Correct this review.", input=first, answer=True)


async def ask_warehouse(item):
    """Stand for a call to an async SDK."""
    await asyncio.sleep(0)
    return {"item": item, "left": 3}


@plugin.handler(effect="read")
def count_stock(step):
    stock = asyncio.run(ask_warehouse(step.value))  # a sync handler has a thread of its own
    step.set("stock", stock)
    return stock


@plugin.workflow()
async def stock_report(ctx, item):  # a step may be sync or async, with no adapter
    return await ctx.step("text", str, await ctx.step("stock", ask_warehouse, item))
