"""Workflows for the tests of the clients, the traces and the console."""

import asyncio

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
