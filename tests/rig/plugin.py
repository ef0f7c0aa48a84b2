"""A plugin, as a user would write one."""

import os
import threading
from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from perdure.plugins import ActionFailed, CallContext, Plugin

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
