"""The plugin that the fleet loads."""

import asyncio

from perdure.plugins import Plugin, WorkflowContext

plugin = Plugin()


@plugin.workflow()
async def fulfil(ctx: WorkflowContext, order: int) -> str:
    """Reserve, charge and pay out. If the payout is denied, it fails and is undone."""

    async def reserve(what: str) -> None:
        await ctx.action(f"reserve_{what}", order=order, undo=f"release_{what}")

    answer, _ = await asyncio.gather(
        ctx.agent(input=f"workflow#{order}"), ctx.action("lookup", order=order)
    )
    await ctx.map(reserve, ["stock", "courier", "box"], concurrency=2)
    await ctx.action("charge", order=order, undo="reverse")
    await ctx.sleep(0.2)
    if not await ctx.approve("Pay it out?"):
        raise RuntimeError("The payout was denied.")
    await ctx.action("payout", order=order)
    return str(answer)
