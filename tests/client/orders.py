"""Workflows for the tests of the clients, the traces and the console."""

import asyncio
import time

from perdure.plugins import Plugin, WorkflowContext

plugin = Plugin()


@plugin.workflow()
async def call_each(ctx: WorkflowContext, calls: list[tuple[str, int]]) -> list:
    """Call the actions side by side."""
    return await asyncio.gather(*(ctx.action(name, n=n) for name, n in calls))


@plugin.workflow(version=2)
async def reserve(ctx: WorkflowContext, n: int) -> None:
    await ctx.action("hold", n=n, undo="release")
    await ctx.signal("never")


def book(total: int) -> int:
    return total


@plugin.workflow(version=3)
async def settle(ctx: WorkflowContext, invoices: list[str]) -> int:
    async def read(invoice: str) -> str:
        return await ctx.agent("clerk", input=invoice)

    await ctx.map(read, invoices, concurrency=1)
    return await ctx.step("ledger", book, len(invoices))


@plugin.workflow()
async def drift(ctx: WorkflowContext, signal: str) -> None:
    """Give a step other arguments on every replay, as changed code would."""
    await ctx.step("ledger", book, time.time_ns())
    await ctx.signal(signal)
