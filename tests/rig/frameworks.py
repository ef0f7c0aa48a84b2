"""Agent frameworks for Python with their default settings, each using the agent `clerk`.

They run in a process of their own, because they keep connections and settings in globals.
"""

import asyncio
import json
import sys
import traceback

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel


class Count(BaseModel):
    n: int


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"MINUS-NINE in {city}"


async def pydantic_ai_with_tool():
    tool = pydantic_ai.Tool(weather, requires_approval=True)
    outputs = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent("openai:clerk", tools=[tool], output_type=outputs)
    first = await agent.run("Weather?")
    [call] = first.output.approvals
    results = pydantic_ai.DeferredToolResults(approvals={call.tool_call_id: True})
    earlier = first.all_messages()
    async with agent.run_stream(message_history=earlier, deferred_tool_results=results) as run:
        return await run.get_output()


async def pydantic_ai_for_data():
    return (await pydantic_ai.Agent("openai:clerk", output_type=Count).run("Count.")).output.n


async def agents_sdk_with_tool():
    tool = agents.function_tool(weather, needs_approval=True)
    agent = agents.Agent(name="Outer", instructions="Be brief.", model="clerk", tools=[tool])
    first = await agents.Runner.run(agent, "Weather?")
    state = first.to_state()
    state.approve(*first.interruptions)
    run = agents.Runner.run_streamed(agent, state)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def agents_sdk_for_data():
    agent = agents.Agent(name="Outer", model="clerk", output_type=Count)
    return (await agents.Runner.run(agent, "Count.")).final_output.n


async def langchain_with_tool():
    asking = [HumanInTheLoopMiddleware({"weather": True})]
    agent = create_agent("openai:clerk", [weather], middleware=asking, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    assert (await agent.ainvoke({"messages": ["Weather?"]}, thread))["__interrupt__"]
    done = await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    return done["messages"][-1].text


async def langchain_for_data():
    agent = create_agent("openai:clerk", response_format=Count)
    return (await agent.ainvoke({"messages": ["Count."]}))["structured_response"].n


async def langchain_model_for_data():
    return (await ChatOpenAI(model="clerk").with_structured_output(Count).ainvoke("Count.")).n


async def main():
    for line in sys.stdin:
        try:
            outcome = {"value": await globals()[json.loads(line)["name"]]()}
        except Exception:
            outcome = {"error": traceback.format_exc(), "status": None}
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
