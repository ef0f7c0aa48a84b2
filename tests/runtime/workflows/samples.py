"""Workflows as a user would write them."""

import asyncio
import sys
from dataclasses import dataclass
from datetime import date, timedelta

import httpx
from pydantic import BaseModel

from perdure.plugins import ActionFailed, CallContext, Plugin, StepFailed, WorkflowContext

plugin = Plugin()
TRIES = []


class Amount(BaseModel):
    total: int


@dataclass
class Booking:
    day: date
    seats: int


def book(seats: int) -> Booking:
    return Booking(date(2030, 1, 2), seats)


def fail(message):
    raise ValueError(message)


def post(url, body):
    return httpx.post(url, json=body, trust_env=False, timeout=60).json()


@plugin.resource()
async def greeting():
    yield {"text": "hello"}


@plugin.workflow(version=1)
async def typed(ctx: WorkflowContext, amount: Amount) -> Amount:
    booking = await ctx.step("book", book, amount.total, effect="read")
    before = (ctx.now(), ctx.random(), ctx.uuid())
    await ctx.step("note", lambda *_: None, before, effect="read")
    ctx.publish({"year": booking.day.year})
    extra = await ctx.signal("go", Amount)
    return Amount(total=booking.seats + booking.day.day + extra.total)


@plugin.workflow(version=1)
async def concurrent(ctx, _=None):
    async def approve_then_charge(amount):
        if await ctx.approve(f"Charge {amount}?"):
            await ctx.action("charge", amount=amount)
        return amount

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(approve_then_charge(amount)) for amount in (1, 2)]
        group.create_task(ctx.action("lookup", key="a"))
    racing = [approve_then_charge(amount) for amount in (3, 4)]
    order = [await first for first in asyncio.as_completed(racing)]
    return [task.result() for task in tasks] + order


@plugin.workflow(version=1)
async def impatient(ctx):
    try:
        async with asyncio.timeout(1.5):
            await ctx.approve("Quickly?")
    except TimeoutError:
        return await ctx.signal("never", timeout=0.01, default="gave up")


@plugin.workflow(version=1)
async def sleeper(ctx):
    await ctx.sleep(timedelta(days=1))


@plugin.workflow(version=1)
async def pay_all(ctx, amounts: list[int]):
    async def pay(amount):
        if amount >= 100 and not await ctx.approve(f"Pay {amount}?"):
            raise ValueError("It was denied.")
        await ctx.action("charge", amount=amount, undo=("upsert", lambda paid: undoing(paid)))
        return amount

    paid = await ctx.map(pay, amounts, concurrency=1)
    await ctx.action("lookup", key="ledger")
    return await ctx.signal("go") if 0 in amounts else paid


def undoing(paid):
    return {"key": f"undo {paid['with']['amount']}"}


@plugin.workflow(version=1)
async def refund_all(ctx, amounts: list[int]):
    async def one(amount):
        return await ctx.action("credit", amount=amount)

    return len(await ctx.map(one, amounts, concurrency=2))


@plugin.workflow(version=1)
async def fail_meanwhile(ctx, url: str):
    def undo(sent):
        post(f"{url}/act/upsert", {"key": f"undo {sent['with']['amount']}"})

    async def fail_on_signal():
        raise ValueError(await ctx.signal("go"))

    charging = ctx.step("charge", post, f"{url}/act/charge", {"amount": 5}, undo=undo)
    await asyncio.gather(charging, fail_on_signal())


@plugin.workflow(version=1)
async def retrying(ctx, retry: int):
    def flaky(call: CallContext):
        TRIES.append(call.idempotency_key)
        if call.try_number < 2:
            raise ConnectionError("not yet")
        return [call.try_number, TRIES.count(call.idempotency_key), call.resources["greeting"]]

    try:
        return await ctx.step("flaky", flaky, effect="idempotent", retry=retry)
    except StepFailed as failure:
        return failure.step


@plugin.workflow(version=1)
async def asking(ctx):
    names = await ctx.agent(input="Names?", output=list[str])
    amount = await ctx.ask("How much?", Amount)
    await ctx.workspace.write("total.txt", str(amount.total))
    return {"names": names, "text": await ctx.agent("clerk", input=amount, answer=True)}


@plugin.workflow(version=1)
async def endless(ctx, seen: list[str]):
    seen.append(await ctx.signal("item"))
    if len(seen) < 3:
        ctx.continue_as_new(seen)
    return [seen, ctx.steps_taken]


@plugin.workflow(version=1)
async def looping(ctx):
    while True:
        await ctx.step("spin", int, effect="read")


def refuse():
    raise ActionFailed("No.")


@plugin.workflow(version=1)
async def mistaken(ctx, mistake: str) -> int:
    match mistake:
        case "thread":
            await asyncio.to_thread(print)
        case "deadlock":
            await asyncio.Event().wait()
        case "exit":
            sys.exit(1)
        case "name":
            await ctx.step("a/b", int)
        case "nested":
            await ctx.step("outer", lambda: ctx.publish(1), effect="read")
        case "result":
            await ctx.step("odd", object, effect="read")
        case "action":
            await ctx.action("chrage", amount=1)
        case "agent":
            await ctx.agent("nobody", input="x")
        case "refused":
            await ctx.step("pay", refuse)
    return "not a number"


@plugin.handler()
async def review(step, ctx: WorkflowContext):
    step.set("count", step.state["count"] + 1)
    step.publish("reviewing")
    verdict = await ctx.agent(input=step.value)
    return [verdict, await ctx.approve("Go on?"), step.state["count"]]


@plugin.handler(effect="read")
def greet(step):
    return step.resources["greeting"]["text"]
