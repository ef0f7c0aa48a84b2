"""The plugin of benchmarks/workflows.py, whose steps do next to nothing."""

from perdure.plugins import Plugin, WorkflowContext

plugin = Plugin()


async def increment(number: int) -> int:
    return number + 1


@plugin.workflow()
async def count(ctx: WorkflowContext, steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = await ctx.step("increment", increment, total, effect="idempotent")
    return total


@plugin.workflow()
async def count_with_writes(ctx: WorkflowContext, steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = await ctx.step("increment", increment, total)
    return total


@plugin.workflow()
async def count_and_wait(ctx: WorkflowContext, steps: int) -> None:
    await count(ctx, steps)
    while True:
        await ctx.signal("poke")
