"""Actions, a policy, a workflow and guards that show what they are told of a user."""

import asyncio
import re

from perdure.plugins import Blocked, CallContext, GuardContext, Plugin, PolicyCall

plugin = Plugin()


@plugin.action(effect="read", bind={"owner": "{{ user }}"})
def introduce(owner: str, call: CallContext) -> dict:
    return {"owner": owner, "user": call.user, "plan": call.context["plan"], **call.secrets}


@plugin.action(effect="read")
def stumble(call: CallContext):
    raise ValueError(f"The token {call.secrets['shop']} was refused.")


@plugin.action(effect="read")
async def wonder(call: CallContext):
    await call.action_context.ask("clarification", 60, prompt=f"Use {call.secrets['shop']}?")


@plugin.policy()
def second_look(call: PolicyCall):
    return "ask" if call.context.get("watched") else None


@plugin.workflow()
async def greet(ctx) -> list:
    def measure(call: CallContext) -> int:
        return len(call.secrets["shop"])

    ctx.publish(ctx.context["plan"])
    return [ctx.user, ctx.context["plan"], await ctx.step("measure", measure, effect="read")]


@plugin.workflow()
async def inquire(ctx) -> list:
    return await asyncio.gather(
        ctx.ask("Which order?"), ctx.ask("Is it fraud?", bool, kind="decision")
    )


def hide_ids(text):
    if "FORBIDDEN" in text:
        raise Blocked("Not here.")
    return re.sub(r"\b\d{3}-?\d{2}-?\d{4}\b", "[id]", text)


plugin.guard("mask")(hide_ids)
plugin.guard("mask_sentences", streams="sentence")(hide_ids)


@plugin.guard()
def broken(text):
    raise ValueError(text)


@plugin.guard()
def forgetful(text):
    return None


@plugin.guard(timeout=0.05)
async def slow(text):
    await asyncio.sleep(60)


@plugin.guard()
async def judge(text: str, guard: GuardContext) -> str:
    if not await guard.ask(instruct=f"Is this polite to {guard.user}?", input=text, output=bool):
        raise Blocked("It is rude.")
    return text
