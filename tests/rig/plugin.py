"""A plugin, as a user would write one."""

import asyncio
import codecs
import os
import threading
import time
from datetime import date
from typing import Annotated, Literal

import numpy
from pydantic import BaseModel, Field

from perdure import flows
from perdure.plugins import (
    ActionFailed,
    CallContext,
    Effort,
    Finish,
    ModelFault,
    NotSent,
    OutcomeUnknown,
    Plugin,
    RateLimited,
    Reasoning,
    Ruling,
    ToolCall,
    Usage,
)

plugin = Plugin()
both_arrived = threading.Barrier(2)


class Line(BaseModel):
    sku: str
    count: int = 1


@plugin.action(effect="read")
async def quote(
    lines: list[Line],
    day: Annotated[date, Field(description="When it ships.")],
    call: CallContext,
    speed: Literal["slow", "fast"] = "slow",
):
    """Price an order."""
    return {
        "items": sum(line.count for line in lines),
        "day": day,
        "step": call.step,
        "speed": speed,
    }


@plugin.action(effect="read")
def meet():
    both_arrived.wait(20)
    return "met"


@plugin.action()
def pay(how: str):
    raise ActionFailed("no funds") if how == "refused" else KeyError("a bug")


@plugin.action(effect="read")
def explode():
    os._exit(1)


@plugin.validator()
def is_even(data):
    return data["n"] % 2 == 0 or "n must be even"


@plugin.action(timeout=0.2)
def dawdle(until_exists: str):
    while not os.path.exists(until_exists):
        time.sleep(0.02)
    return "paid"


@plugin.action(effect="idempotent")
async def vanish(call: CallContext):
    raise OutcomeUnknown("it hung up") if call.try_number == 1 else NotSent("it is down")


@plugin.action(effect="read")
async def trip():
    helper = asyncio.create_task(asyncio.sleep(60))
    helper.cancel()
    await helper


@plugin.provider()
async def parrot(call):
    last = call.request.messages[-1]
    if call.key == "spent-key":
        raise ModelFault(f"{call.key} is spent", status=429)
    if last.text == "stall":
        await asyncio.sleep(60)
    if call.request.tools and last.role == "user":
        yield ToolCall(id="1", name="lookup", arguments='{"key": "a"}')
        yield Finish(opaque={"mark": 7})
        return
    yield Reasoning("Hm.")
    yield f"{call.config.model} says {last.text}"
    if last.role == "tool":
        yield f" {call.request.messages[-2].opaque['mark']}"
    yield Usage(input_tokens=3, output_tokens=2)


@plugin.handler(effect="read")
def tally(step):
    step.state["seen"].append("this copy is the handler's own")
    step.set("total", sum(step.value) * step.arguments["times"])
    step.append("seen", step.input["by"])
    step.emit("tallied", len(step.value))
    step.publish("halfway")
    return date(2030, 1, 2)


@plugin.handler(effect="read")
async def stumble(step):
    step.set("never", True)
    raise KeyError("a bug")


@plugin.handler()
async def crash(step):
    raise KeyError("a bug")


plugin.flow(
    "tallying",
    flows.Flow()
    .on_start(
        flows.set_state(seen=[]),
        flows.for_each(flows.expr("input.numbers")),
        flows.call(tally, times=2),
        flows.set_state(day=flows.expr("value")),
    )
    .on_signal("tallied", flows.set_state(count=flows.expr("value"))),
)


@plugin.reader(".rot")
def rot13(content):
    return codecs.decode(content.decode(), "rot13")


@plugin.exporter(media_type="text/plain")
def shout(content):
    return content.upper()


@plugin.embedder()
def vowels(texts):
    return numpy.array([[text.count(vowel) for vowel in "aeiou"] for text in texts])


@plugin.reranker()
async def shortest(query, texts):
    return [-len(text) for text in texts]


class CarelessStore:
    """It ignores shelves and labels, and forgets nothing."""

    def __init__(self):
        self.vectors = []

    async def put(self, shelf, vectors):
        self.vectors += vectors

    async def delete(self, shelf, passages):
        pass

    async def nearest(self, shelf, asked):
        scores = {v.passage: float(numpy.dot(v.vector, asked.vector)) for v in self.vectors}
        return sorted(scores.items(), key=lambda entry: -entry[1])


plugin.vector_store("careless", CarelessStore())


@plugin.policy()
def no_secrets(call):
    if call.arguments.get("key") == "bug":
        raise KeyError("a bug")
    return (
        Ruling("deny", f"not for {call.tenant}") if call.arguments.get("key") == "secret" else None
    )


@plugin.action(effect="read", redact=["arguments.pin"])
def unlock(pin: str):
    raise ValueError(f"{pin} is wrong")


plugin.effort("once", Effort(steps=1, plans=1, repairs=0, reflection="never", research="none"))


@plugin.action(effect="read")
def rationed(seconds: float, call: CallContext) -> str:
    if call.try_number == 1:
        raise RateLimited("Not yet.", retry_after=seconds)
    return "served"


@plugin.memory_extractor()
def last_word(question, answer, known):
    return "no list" if question == "odd" else [{"text": question.split()[-1], "replaces": known}]
