"""Stored agents as MCP tools, through the official SDKs' clients."""

import json
from contextlib import asynccontextmanager, closing

import httpx2
import pytest
from mcp import Client, types
from mcp.client.auth.utils import extract_resource_metadata_from_www_auth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import ProtectedResourceMetadata
from mcp.shared.exceptions import MCPError

from tests.features.access.issuer import Issuer
from tests.rig.processes import KEY, Api
from tests.rig.world import calls, says

RISK = {"fields": {"risk": "low|high"}}
QUESTION = ("ask_user", {"question": "Which card?", "choices": ["Visa", "Amex"]})
LISTING = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def configure(config, world):
    config["cors"] = {"origins": ["https://shop.example"]}
    config["agents"] = {
        "plain": {"system": "RULES", "description": "Chats."},
        "clerk": {"actions": ["lookup", "refund", "ask_user"]},
        "judge": {"output": RISK, "actions": ["refund", "ask_user"]},
        "router": {"output": {"fields": {"team": "str"}}, "handoffs": ["judge"]},
    }


def key_of(api, *scopes, **extra):
    return api.send_json("/v1/keys", name="k", scopes=scopes, **extra)["key"]


@asynccontextmanager
async def mcp(server, key=KEY, **options):
    headers = {"authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=60) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), **options) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_agents_are_mcp_tools(api, server, world, mode):
    world.script(says({"risk": "low"}))
    async with mcp(server, mode=mode) as client:
        tools = {tool.name: tool.description for tool in (await client.list_tools()).tools}
        result = await client.call_tool("judge", {"input": "x"})
        empty = await client.call_tool("judge", {})
        with pytest.raises(MCPError, match="Did you mean 'judge'"):
            await client.call_tool("jugde", {"input": "x"})
        with pytest.raises(MCPError, match="There is no tool 'add'"):
            await client.call_tool("add", {"a": 1})
    assert (list(tools), tools["plain"]) == (["clerk", "judge", "plain", "router"], "Chats.")
    assert result.structured_content == json.loads(result.content[0].text) == {"risk": "low"}
    assert empty.is_error
    assert "either input or execution_id" in empty.content[0].text


async def test_an_mcp_call_that_waits_is_collected_later_by_its_own_tenant(api, server, world):
    world.script(calls(("refund", {"amount": 5})), says("Refunded."))
    async with mcp(server) as client, mcp(server, key_of(api, "run", tenant="other")) as stranger:
        waiting = await client.call_tool("clerk", {"input": "x"})
        id = waiting.meta["perdure/execution_id"]
        assert waiting.is_error
        assert id in waiting.content[0].text
        api.decide(id)
        done = await client.call_tool("clerk", {"execution_id": id})
        hidden = await stranger.call_tool("clerk", {"execution_id": id})
    assert (done.is_error, done.content[0].text) == (False, "Refunded.")
    assert hidden.content[0].text.startswith("not_found")


async def test_empty_arguments_are_left_out_and_a_handoff_keeps_the_output_schema(
    api, server, world
):
    world.script(calls(("transfer_to_judge", {})), says({"team": "risk"}))
    async with mcp(server) as client:
        result = await client.call_tool("router", {"input": "x", "session": "", "execution_id": ""})
    assert result.structured_content == {"team": "risk"}


async def test_a_key_bound_to_a_label_is_offered_that_revision(api, server, world):
    world.script(says("Hello."))
    with api.with_key("admin", tenant="labels") as owner:
        owner.put("/v1/agents/desk", json={"description": "Live."}).raise_for_status()
        owner.put("/v1/agents/desk/labels/live", json={"revision": 1}).raise_for_status()
        for name in ("desk", "draft"):
            owner.put(f"/v1/agents/{name}", json={"output": RISK}).raise_for_status()
    key = key_of(api, "run", tenant="labels", agents=["desk", "draft"], label="live")
    async with mcp(server, key) as client:
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool("desk", {"input": "x"})
    assert (tool.description, tool.output_schema, result.is_error) == ("Live.", None, False)


async def test_keys_and_bounds_hold_over_mcp(api, server):
    with Api(server.url, None) as nobody, api.with_key("read") as reader:
        assert (nobody.post("/mcp").status_code, reader.post("/mcp").status_code) == (401, 403)
    async with mcp(server, key_of(api, "run", agents=["plain"])) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["plain"]
        refused = await client.call_tool("clerk", {"input": "x"})
    assert refused.content[0].text.startswith("out_of_bounds")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_reports_progress_and_asks_its_user(api, server, world, mode):
    world.script(calls(QUESTION), calls(QUESTION), says({"risk": "low"}, pause=0.1))
    replies = [{"action": "accept", "content": {"answer": "Visa"}}, {"action": "decline"}]
    forms, steps = [], []

    async def elicit(context, params):
        forms.append((params.message, params.requested_schema["properties"]["answer"]["enum"]))
        return types.ElicitResult(**replies.pop(0))

    async def note(progress, total, message):
        steps.append(message)

    async with mcp(server, key_of(api, "run"), mode=mode, elicitation_callback=elicit) as client:
        tools = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
        result = await client.call_tool("judge", {"input": "x"}, progress_callback=note)
    assert (tools["plain"], tools["judge"]["required"]) == (None, ["risk"])
    assert (result.structured_content, forms) == (
        {"risk": "low"},
        [tuple(QUESTION[1].values())] * 2,
    )
    told = [m["content"] for m in world.requests[2].body["messages"] if m["role"] == "tool"]
    assert (told[0], "The user declined." in told[1]) == ("Visa", True)
    assert "Asking the model" in steps


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_with_no_forms_leaves_the_question_in_the_inbox(api, server, world, mode):
    world.script(calls(QUESTION))
    async with mcp(server, mode=mode) as client:
        result = await client.call_tool("clerk", {"input": "x"})
    assert api.pending(result.meta["perdure/execution_id"])[0]["prompt"] == "Which card?"


def test_the_typescript_sdk_answers_a_question_and_collects_after_an_approval(
    api, server, world, node
):
    world.script(calls(QUESTION), calls(("refund", {"amount": 5})), says({"risk": "low"}))
    calling = {"url": server.url, "key": KEY, "tool": "judge", "answer": "Amex"}
    first = node.call("mcp.call", **calling, input={"input": "x"})
    assert (first["asked"], first["result"]["isError"]) == (["Which card?"], True)
    assert "Calling ask_user" in first["progress"]
    id = first["result"]["_meta"]["perdure/execution_id"]
    forged = {"jsonrpc": "2.0", "id": api.pending(id)[0]["id"], "result": {"action": "accept"}}
    assert api.post("/mcp", json=forged).json()["code"] == "wrong_kind"
    api.decide(id)
    second = node.call("mcp.call", **calling, input={"execution_id": id})
    assert second["result"]["structuredContent"] == {"risk": "low"}


@pytest.mark.parametrize(
    ("origin", "status"),
    [("https://shop.example", 200), ("http://localhost:6274", 200), ("http://localhost.a", 403)],
)
def test_a_page_of_another_origin_is_refused(api, origin, status):
    headers = {"origin": origin, "accept": "application/json, text/event-stream"}
    assert api.post("/mcp", json=LISTING, headers=headers).status_code == status


async def test_a_401_leads_to_the_identity_provider_whose_token_then_works(api, spawn, world):
    assert api.get("/.well-known/oauth-protected-resource/mcp").status_code == 404
    with closing(Issuer()) as issuer:
        server = spawn(world.config() | {"oidc": issuer.config(), "agents": {"a": {}}}).start()
        with Api(server.url, None) as nobody:
            url = extract_resource_metadata_from_www_auth(nobody.post("/mcp", json=LISTING))
            metadata = ProtectedResourceMetadata(**nobody.get(url).json())
        assert str(metadata.resource) == f"{server.url}/mcp"
        assert [str(each).rstrip("/") for each in metadata.authorization_servers] == [issuer.url]
        async with mcp(server, issuer.token(groups=["support"])) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["a"]
