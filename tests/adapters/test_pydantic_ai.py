"""What pydantic-ai's own suite does not cover."""

import threading
from datetime import timedelta

from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import ModelHTTPError, UserError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as ScriptedModel
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, FunctionToolset

from perdure.adapters.pydantic_ai import PerdureDurability
from perdure.core import clock
from perdure.runtime.durable.memory_journal import MemoryExecution
from tests.adapters.memory import WAITING, approve_all, list_steps, run_workflow


def make_agent(name="clerk", **options):
    return Agent(ScriptedModel(), name=name, capabilities=[PerdureDurability()], **options)


def as_workflow(agent, **options):
    async def workflow(ctx):
        return (await agent.run("go", **options)).output

    return workflow


async def test_outside_a_workflow_the_agent_runs_as_usual():
    assert (await make_agent().run("go")).output == "success (no tool calls)"


async def test_sync_callbacks_run_inline_and_sync_tools_in_a_thread():
    class Total(BaseModel):
        amount: int

    agent, threads = make_agent(output_type=Total), {}

    @agent.instructions
    def instruct():
        threads["instructions"] = threading.current_thread()
        return "Count."

    @agent.tool_plain(retries=2)
    def count() -> int:
        if "tool" not in threads:
            threads["tool"] = threading.current_thread()
            raise ModelRetry("Once more.")
        return 1

    async def workflow(ctx):
        return type((await agent.run("go")).output).__name__

    execution = MemoryExecution()
    assert await run_workflow(workflow, execution) == "Total"
    assert threads["instructions"] is threading.current_thread() is not threads["tool"]
    assert [step for step in list_steps(execution) if "count" in step] == ["count/1", "count/2"]


async def test_a_delegate_called_from_the_workflows_own_code_takes_its_own_steps():
    inner, outer, paid = make_agent("inner"), make_agent("outer"), []

    @inner.tool_plain(requires_approval=True)
    def pay() -> str:
        paid.append(1)
        return "paid"

    @outer.tool(durable=False)
    async def delegate(ctx: RunContext) -> str:
        return (await inner.run("pay", usage=ctx.usage)).output

    execution = MemoryExecution()
    assert await run_workflow(as_workflow(outer), execution) is WAITING
    approve_all(execution)
    assert "paid" in await run_workflow(as_workflow(outer), execution)
    assert (paid, execution.meter.usage.model_requests) == ([1], 4)


async def test_a_run_with_a_timeout_replays_alike_after_its_deadline(monkeypatch):
    workflow, execution = as_workflow(make_agent(), timeout=60), MemoryExecution()
    earlier = clock.now() - timedelta(hours=1)
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: earlier)
        assert await run_workflow(workflow, execution) == "success (no tool calls)"
    assert await run_workflow(workflow, execution) == "success (no tool calls)"


async def test_a_fallback_takes_over_from_a_failed_step_on_a_replay_too():
    asked = []

    def refuse(messages, info):
        asked.append(1)
        raise ModelHTTPError(401, "first")

    second = ScriptedModel(custom_output_text="second")
    durability = PerdureDurability(stream=False, models={"second": second})
    agent = Agent(FunctionModel(refuse), name="a", capabilities=[ModelFallback(second), durability])
    execution = MemoryExecution()
    assert [await run_workflow(as_workflow(agent), execution) for _ in range(2)] == ["second"] * 2
    assert asked == [1]
    assert [event.delta for event in execution.events if event.type == "text.delta"] == ["second"]


async def test_an_event_handler_sees_each_event_once():
    seen = []

    async def handle(ctx, events):
        seen.extend([event.event_kind async for event in events])

    durability = PerdureDurability(event_stream_handler=handle)
    agent = Agent(ScriptedModel(), name="a", tools=[lambda: 1], capabilities=[durability])
    execution = MemoryExecution()
    for _ in range(2):
        await run_workflow(as_workflow(agent), execution)
    assert (seen.count("function_tool_call"), seen.count("final_result")) == (1, 1)


class OwnToolset(AbstractToolset):
    id = "own"

    def __init__(self):
        self.calls = []
        self.functions = FunctionToolset()
        self.functions.add_function(lambda: self.calls.append(1), name="note")

    async def get_tools(self, ctx):
        return await self.functions.get_tools(ctx)

    async def call_tool(self, *arguments):
        return await self.functions.call_tool(*arguments)


async def test_a_toolset_of_another_kind_is_refused_unless_it_is_dynamic():
    own = OwnToolset()
    refusal = await run_workflow(as_workflow(make_agent(toolsets=[own])))
    assert (type(refusal), "DynamicToolset" in str(refusal), own.calls) == (UserError, True, [])
    agent, execution = (
        make_agent(toolsets=[DynamicToolset(lambda _: own, id="d")]),
        MemoryExecution(),
    )
    for _ in range(2):
        assert await run_workflow(as_workflow(agent), execution) == '{"note":null}'
    assert own.calls == [1]


async def test_a_mistyped_option_is_refused():
    agent = make_agent()
    agent.tool_plain(name="note", metadata={"perdure": {"efect": "read"}})(lambda: 1)
    refusal = await run_workflow(as_workflow(agent))
    assert (type(refusal), "efect" in str(refusal)) == (UserError, True)
