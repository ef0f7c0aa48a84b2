"""Agent frameworks with their default settings, each through a tool of its own.

Perdure's agent charges once and then calls the framework's tool, which the framework approves.
"""

import pytest

from tests.rig.clients import drive_frameworks
from tests.rig.processes import KEY
from tests.rig.world import calls, says


def configure(config, world):
    config["agents"] = {"clerk": {"actions": ["charge"]}}


@pytest.fixture(scope="module")
def python(server):
    driver = drive_frameworks(server.url, KEY)
    yield driver
    driver.close()


@pytest.fixture
def forecast(api, world):
    world.script(calls(("charge", {"amount": 1})), calls(("weather", {"city": "Oslo"})))
    world.script(says("Cold."))
    yield
    charged, told = world.requests[-1].results
    assert ("charge" in charged, told) == (True, "MINUS-NINE in Oslo")
    assert len(world.acted["charge"]) == 1


def fills_the_form(seen):
    """A framework asks for structured output with a tool, or with a format."""
    tools = [each["function"]["name"] for each in seen.body["tools"]]
    return calls((tools[-1], {"n": 2})) if tools[-1] != "charge" else says({"n": 2})


@pytest.mark.parametrize("framework", ["pydantic_ai", "agents_sdk", "langchain"])
def test_a_framework_for_python_approves_and_runs_its_tool(forecast, python, framework):
    assert python.call(f"{framework}_with_tool") == "Cold."


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize("client", ["openai", "ai_sdk"])
def test_a_client_for_node_runs_its_tool(forecast, node, server, client, is_chat, is_streamed):
    where = {"url": f"{server.url}/v1", "key": KEY, "agent": "clerk"}
    answer = node.call(f"{client}.askWithTool", isChat=is_chat, isStreamed=is_streamed, **where)
    assert answer == "Cold."


@pytest.mark.parametrize("framework", ["pydantic_ai", "agents_sdk", "langchain", "langchain_model"])
def test_a_framework_for_python_gets_structured_output(python, world, framework):
    world.always = fills_the_form
    assert python.call(f"{framework}_for_data") == 2


def test_the_ai_sdk_gets_structured_output(node, server, world):
    world.always = fills_the_form
    assert node.call("ai_sdk.askForData", url=f"{server.url}/v1", key=KEY, agent="clerk") == {
        "n": 2
    }
