"""The OpenAI Agents SDK in a workflow, with its own client and a scripted provider."""

import asyncio

import agents
import pytest
from agents import (
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    UserError,
    function_tool,
)
from openai import AsyncOpenAI
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic import BaseModel

from perdure.adapters.openai_agents import Agent, Runner, step_options
from perdure.runtime.durable.memory_journal import MemoryExecution
from tests.adapters.memory import WAITING, approve_all, list_steps, run_workflow
from tests.rig.world import Reply, answers, calls, says


class Recorder(agents.TracingProcessor):
    def __init__(self):
        self.exported = []

    def on_trace_start(self, item):
        self.exported.append(item)

    on_trace_end = on_span_start = on_span_end = on_trace_start

    def shutdown(self):
        pass

    force_flush = shutdown


@pytest.fixture(autouse=True)
def exported():
    """What the SDK would have exported. Its own exporter, which calls OpenAI, is taken out."""
    recorder = Recorder()
    agents.set_trace_processors([recorder])
    return recorder.exported


@pytest.fixture
async def client(world):
    async with AsyncOpenAI(base_url=f"{world.url}/main/v1", api_key="scripted") as client:
        yield client


@pytest.fixture
def model(client):
    return OpenAIChatCompletionsModel("main", client)


def as_workflow(agent, **options):
    async def workflow(ctx):
        return (await Runner.run(agent, "go", **options)).final_output

    return workflow


def make_payer(paid, **options):
    @function_tool(**options)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


def last_message(world):
    return world.requests[-1].body["messages"][-1]["content"]


async def test_outside_a_workflow_an_agent_runs_and_is_traced_as_usual(world, model, exported):
    world.script(answers({"choices": [{"message": {"role": "assistant", "content": "Hello."}}]}))
    agent = Agent(name="clerk", model=model)
    assert (await Runner.run(agent, "go")).final_output == "Hello."
    assert (agent.model is model, bool(exported)) == (True, True)


@pytest.mark.parametrize(
    "as_tool", [{}, {"run_config": RunConfig()}, {"on_stream": lambda _: None}]
)
async def test_a_handoff_and_an_agent_as_a_tool_take_their_own_steps_and_export_no_trace(
    world, model, exported, as_tool
):
    paid = []
    payer = Agent(name="payer", model=model, tools=[make_payer(paid, needs_approval=True)])
    billing = Agent(name="billing", model=model, tools=[payer.as_tool("ask", "Pays.", **as_tool)])
    triage = Agent(name="front desk", model=model, handoffs=[agents.handoff(billing)])
    world.script(
        calls(("transfer_to_billing", {})),
        calls(("ask", {"input": "Pay 3."})),
        calls(("pay", {"amount": 3})),
        says("I paid."),
        says("Done."),
    )
    execution = MemoryExecution()
    assert (await run_workflow(as_workflow(triage), execution), paid) == (WAITING, [])
    approve_all(execution)
    assert [await run_workflow(as_workflow(triage), execution) for _ in range(2)] == ["Done."] * 2
    assert (paid, last_message(world), exported) == ([3], "I paid.", [])
    assert list_steps(execution) == [
        "front_desk.model/1",
        "billing.model/1",
        "payer.model/1",
        "pay.approval/1",
        "pay/1",
        "payer.model/2",
        "billing.model/2",
    ]
    assert execution.meter.usage.tokens == 75


async def test_the_responses_api_streams_and_gives_typed_output_on_a_replay(world, client):
    class Total(BaseModel):
        amount: int

    text = '{"amount": 3}'
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "content": content}
    usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    response = {"id": "r", "status": "completed", "output": [message], "usage": usage}
    delta = {"type": "response.output_text.delta", "delta": text}
    world.script(Reply([delta, {"type": "response.completed", "response": response}]))
    agent = Agent(name="clerk", model=OpenAIResponsesModel("main", client), output_type=Total)

    async def workflow(ctx):
        result = await Runner.run(agent, "go")
        return [result.final_output.amount, result.context_wrapper.usage.total_tokens]

    execution = MemoryExecution()
    assert [await run_workflow(workflow, execution) for _ in range(2)] == [[3, 9]] * 2
    assert [event.delta for event in execution.events if event.type == "text.delta"] == [text]


async def test_a_model_that_cannot_stream_is_asked_for_the_whole_response():
    class Whole(agents.Model):
        async def get_response(self, *args, **kwargs):
            text = ResponseOutputText(type="output_text", text="Whole.", annotations=[])
            message = ResponseOutputMessage(
                id="m", type="message", role="assistant", status="completed", content=[text]
            )
            return agents.ModelResponse([message], agents.Usage(), None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    workflow = as_workflow(Agent(name="clerk"), run_config={"model": Whole()})
    assert await run_workflow(workflow) == "Whole."


async def test_bad_arguments_and_a_failed_read_go_to_the_model_and_to_no_person(world, model):
    tries = []

    @step_options(effect="read", retry=1)
    @function_tool
    def look() -> str:
        tries.append(1)
        raise LookupError

    agent = Agent(name="clerk", model=model, tools=[make_payer(paid := []), look])
    world.script(calls(("pay", {"amount": "many"}), ("look", {})), says("Sorry."))
    execution = MemoryExecution()
    assert await run_workflow(as_workflow(agent), execution) == "Sorry."
    assert (paid, tries, execution.inbox) == ([], [1, 1], {})
    assert "arguments are not valid" in world.requests[-1].text


async def test_a_write_that_times_out_runs_again_when_a_person_says_so(world, model):
    tries = []

    @function_tool(timeout=0.5)
    async def pay() -> dict:
        tries.append(1)
        if len(tries) == 1:
            await asyncio.Event().wait()
        return {"paid": True}

    world.script(calls(("pay", {})), says("Paid."))
    workflow, execution = as_workflow(Agent("clerk", model=model, tools=[pay])), MemoryExecution()
    assert (await run_workflow(workflow, execution), tries) == (WAITING, [1])
    [item] = execution.inbox.values()
    execution.resolve(item.id, status="answered", value={"outcome": "retry"})
    assert await run_workflow(workflow, execution) == "Paid."
    assert (tries, last_message(world)) == ([1, 1], "{'paid': True}")


@pytest.mark.parametrize("call", [("transfer_to_plain", {}), ("ask", {"input": "Go."})])
async def test_going_on_to_an_agent_of_the_sdks_own_class_is_refused(world, model, call):
    plain = agents.Agent(name="plain", model=model)
    agent = Agent(name="clerk", model=model, handoffs=[plain], tools=[plain.as_tool("ask", "")])
    world.script(calls(call))
    assert "The agent plain cannot run in a workflow" in str(await run_workflow(as_workflow(agent)))
    assert len(world.requests) == 1


async def run_in_a_trace(agent):
    with agents.trace("mine"):
        await Runner.run(agent, "go")


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda a: agents.Runner.run(a, "go"), "import Runner from"),
        (lambda a: Runner.run(agents.Agent(name="plain"), "go"), "Import its Agent class"),
        (lambda a: Runner.run_streamed(a, "go"), "use Runner.run"),
        (lambda a: Runner.run(a, "go", conversation_id="c"), "conversation_id cannot"),
        (lambda a: Runner.run(a, "go", session=object()), "session cannot"),
        (lambda a: Runner.run(a, "go", run_config={"group_id": "g"}), "RunConfig.group_id"),
        (lambda a: Runner.run(a.clone(mcp_servers=[object()]), "go"), "has MCP servers"),
        (lambda a: Runner.run(a.clone(tools=[agents.LocalShellTool(print)]), "go"), "LocalShell"),
        (run_in_a_trace, "exported again"),
    ],
)
async def test_what_cannot_be_durable_is_refused_before_any_request(world, model, run, words):
    agent = Agent(name="clerk", model=model)

    async def workflow(ctx):
        await run(agent)

    refusal = await run_workflow(workflow)
    assert (type(refusal), world.requests) == (UserError, [])
    assert words in str(refusal)
