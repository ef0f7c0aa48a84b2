"""The values that a workflow's code is given, which must be the same on every replay."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, computed_field

from perdure.plugins import Plugin
from perdure.testing import Harness


@dataclass(frozen=True)
class Line:
    id: str = field(default_factory=lambda: uuid4().hex)
    tags: list[str] = field(default_factory=list)


class Order(BaseModel, frozen=True):
    id: UUID = Field(default_factory=uuid4)
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    lines: list[Line] = []


class Renamed(BaseModel):
    order_id: str = Field(serialization_alias="orderId")


class Imported(BaseModel):
    order_id: str = Field(validation_alias="orderId")


class Priced(BaseModel, extra="forbid"):
    net: int

    @computed_field
    def gross(self) -> int:
        return self.net * 2


def start(function, **request):
    plugin = Plugin()
    plugin.workflow("it")(function)
    return Harness(plugins=[plugin]).start(workflow="it", **request)


def test_generated_defaults_are_the_same_on_a_replay():
    async def workflow(ctx, order: Order):
        orders = [
            order,
            await ctx.signal("order", Order),
            await ctx.ask("Which?", Order),
            await ctx.step("load", dict, returns=Order, effect="read"),
        ]
        await ctx.step("save", lambda orders: None, orders)
        await ctx.signal("end")
        return orders

    run = start(workflow, input={"lines": [{}, {"id": "given"}, {}]})
    run.signal("order", {})
    run.answer({})
    run.signal("end")
    assert run.writes == [("save", {"orders": run.data})]
    assert len({order["id"] for order in run.data}) == 4
    assert run.data[0]["lines"][1]["id"] == "given"


def test_a_step_cannot_change_what_its_workflow_holds():
    def change(line, seen, groups):
        line.tags.append("x")
        seen.add("x")
        groups["a"].append("x")

    async def workflow(ctx):
        held = Line("1"), set(), defaultdict(list, a=[])
        await ctx.step("change", change, *held)
        return [held[0].tags, list(held[1]), held[2]["a"]]

    assert start(workflow).data == [[], [], []]


@pytest.mark.parametrize("model", [Renamed(order_id="7"), Imported(orderId="7"), Priced(net=1)])
def test_a_model_comes_back_though_it_cannot_read_its_usual_json(model):
    async def workflow(ctx):
        result = await ctx.step("load", lambda: model, returns=type(model))
        await ctx.signal("end")
        return result == model

    run = start(workflow)
    run.signal("end")
    assert run.data is True


def test_a_workflow_continues_as_new_from_within_a_task_group():
    async def workflow(ctx, round: int):
        if round < 2:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.sleep(100))
                await ctx.step("work", int)
                ctx.continue_as_new(round + 1)
        return round

    assert start(workflow, input=0).data == 2
