"""Replies that servers really give, and that no SDK's server can be made to give."""

import asyncio
import base64
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from perdure.config.resources import McpServerConfig
from perdure.integrations.tools.mcp import connection as connection_module
from perdure.integrations.tools.mcp.connection import connect
from tests.integrations.tools.test_mcp_outcomes import DESK
from tests.rig.tools import use
from tests.rig.world import Reply, World, answers, says

IMAGE = base64.b64encode(b"\x89PNG" + bytes(range(60))).decode()
ODD_TOOLS = {
    "untyped": {"inputSchema": {}},
    "bare": {},
    "nulls": {"inputSchema": {"type": "object", "properties": None, "required": None}},
    "union": {"inputSchema": {"type": ["object", "null"], "properties": {"any": True}}},
    "php": {"inputSchema": {"type": "object", "properties": []}},
    "lists": {"inputSchema": {}, "outputSchema": {"type": "array"}, "annotations": {"title": 1}},
}
UNUSABLE_TOOLS = {
    "array": {"inputSchema": {"type": "array"}},
    "wrong": {"inputSchema": {"type": "object", "required": "id"}},
    "dangling": {"inputSchema": {"properties": {"a": {"$ref": "#/none"}}}},
    "task": {"inputSchema": {}, "execution": {"taskSupport": "required"}},
}


class Plain(World):
    """A Streamable HTTP server, whose `results` are functions by method."""

    def __init__(self):
        super().__init__()
        greeting = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "plain", "version": "1"},
        }
        tools = [{"name": name} | rest for name, rest in (ODD_TOOLS | UNUSABLE_TOOLS).items()]
        self.methods = []
        self.results = {
            "initialize": lambda params: greeting,
            "tools/list": lambda params: {"tools": [*tools, None, {"name": 5}]},
            "tools/call": lambda params: params["arguments"]["result"],
        }
        self.always = self._answer_call

    def _answer_call(self, seen):
        if "id" not in (seen.body or {}):
            return Reply([], 202 if seen.body else 405)
        self.methods.append(method := seen.body["method"])
        reply = {"error": {"code": -32601, "message": "No such method."}}
        if method in self.results:
            reply = {"result": self.results[method](seen.body.get("params", {}))}
        return answers({"jsonrpc": "2.0", "id": seen.body["id"]} | reply)


def configure(config, world):
    configure.plain = Plain()
    rules = {"task": {"approval": "always"}}
    config["mcp_servers"] = {"plain": {"url": configure.plain.url, "tools": rules}}


@pytest.fixture(scope="module", autouse=True)
def close_plain():
    yield
    if hasattr(configure, "plain"):
        configure.plain.close()


@asynccontextmanager
async def connected(**results):
    plain = Plain()
    plain.results |= results
    try:
        async with connect("plain", McpServerConfig(type="http", url=plain.url), Path()) as opened:
            yield plain, opened
    finally:
        plain.close()


def text(value):
    return {"type": "text", "text": value}


def call(api, world, **result):
    return use(api, world, "plain__untyped", {"result": result})


def test_an_odd_tool_is_repaired_or_left_out_alone(api, world):
    world.script(says("ok"))
    api.run(input="x", actions=["plain__*"])
    names = [tool["function"]["name"] for tool in world.requests[0].body["tools"]]
    assert names == [f"plain__{name}" for name in ODD_TOOLS]


@pytest.mark.parametrize(
    ("texts", "structured", "result"),
    [
        (["Ships on Friday."], {"view": "card"}, {"view": "card", "_text": "Ships on Friday."}),
        (['{"b": 2,\n "a": 1}'], {"a": 1, "b": 2}, {"a": 1, "b": 2}),
        (['{"a": 1}', "Mind the gap."], {"a": 1}, {"a": 1, "_text": "Mind the gap."}),
        (["x", "7"], {"result": ["x", 7]}, {"result": ["x", 7]}),
    ],
)
def test_text_beside_structured_content_is_kept_unless_it_repeats_it(
    api, world, texts, structured, result
):
    record = call(api, world, content=list(map(text, texts)), structuredContent=structured)
    assert record["result"] == result


def test_a_failure_tells_its_structured_content(api, world):
    record = call(api, world, isError=True, structuredContent={"code": "sold_out"})
    assert "sold_out" in record["error"]["message"]


def test_an_image_is_not_repeated_as_base64(api, world):
    image = {"type": "image", "data": IMAGE, "mimeType": "image/png"}
    content = [image, text(f"![](data:image/png;base64,{IMAGE})")]
    record = call(api, world, content=content, structuredContent={"content": [image]})
    assert IMAGE not in world.requests[1].body["messages"][-1]["content"]
    assert record["result"]["structured"]["content"][0]["data"] == record["artifacts"][0]["path"]


def test_one_unreadable_part_does_not_put_a_write_in_doubt(api, world):
    record = call(api, world, content=[text("Paid."), {"type": "video"}])
    assert record["result"] == "Paid.\n[A part of the type 'video' could not be read.]"


def test_a_call_does_not_list_the_tools(api, world):
    call(api, world, content=[])
    configure.plain.methods.clear()
    call(api, world, content=[])
    assert set(configure.plain.methods) == {"ping", "tools/call"}


async def test_an_empty_cursor_goes_on_and_a_repeated_one_ends_the_list():
    def page(params):
        return {"tools": [{"name": f"after_{params.get('cursor')}"}], "nextCursor": ""}

    async with connected(**{"tools/list": page}) as (_, connection):
        assert [tool.name for tool in connection.tools] == ["after_None", "after_"]


async def test_a_slow_server_is_dead_only_once_it_has_missed_a_call_too(monkeypatch):
    def slowly(params):
        time.sleep(0.5)
        return {"content": []}

    monkeypatch.setattr(connection_module, "CHECK_SECONDS", 0.05)
    async with connected(ping=slowly, **{"tools/call": slowly}) as (_, connection):
        assert await connection.is_healthy()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(connection.call("untyped", {}, DESK), 0.05)
        assert not await connection.is_healthy()
