"""A write may be sent again, or be called failed, only if it is certain not to have run."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from perdure.config.resources import McpServerConfig
from perdure.integrations.tools.mcp.connection import connect
from perdure.integrations.tools.mcp.server import McpServer
from perdure.integrations.tools.pool import ResourcePool
from perdure.runtime.actions.action import (
    ActionFailed,
    NotSent,
    OutcomeUnknown,
    ResourceUnavailable,
)
from tests.rig.world import Reply, World, answers

DESK = SimpleNamespace(record=SimpleNamespace(id="ac_1", effect="write"), traceparent=None)
GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "serverInfo": {"name": "shop", "version": "1"},
}


@pytest.fixture
def remote():
    """A Streamable HTTP server, whose `on_call` gives the reply to a tool's call."""

    def answer(seen):
        if "id" not in (seen.body or {}):
            return Reply([], 202 if seen.body else 405)
        if seen.body["method"] == "tools/call":
            return remote.on_call(seen)
        if seen.body["method"] == "initialize":
            return answers({"jsonrpc": "2.0", "id": seen.body["id"], "result": GREETING})
        return error(seen, -32601)

    remote = World()
    remote.always = answer
    yield remote
    remote.close()


def error(seen, code):
    return answers(
        {"jsonrpc": "2.0", "id": seen.body["id"], "error": {"code": code, "message": ""}}
    )


async def failure(remote, on_call=None):
    """The kind that a call raises. With no `on_call`, the server goes before it."""
    config, remote.on_call = McpServerConfig(type="http", url=remote.url), on_call
    async with connect("shop", config, Path()) as connection:
        if on_call is None:
            remote.close()
        try:
            await connection.call("pay", {}, DESK)
        except Exception as error:
            return type(error)


async def test_rules_for_a_tool_that_the_server_lacks_stop_every_call(remote):
    config = McpServerConfig(type="http", url=remote.url, tools={"pya": {"approval": "always"}})
    with pytest.raises(ResourceUnavailable, match="Unknown tool 'pya'"):
        async with McpServer("shop", config, Path(), ResourcePool()).open(print):
            pass


async def test_a_server_that_was_gone_before_the_call_did_not_get_it(remote):
    assert await failure(remote) is NotSent


async def test_a_server_that_is_gone_when_its_stream_is_resumed_did_get_the_call(remote):
    def begin_and_die(seen):
        remote.close()
        return Reply(["id: 1\nretry: 1\ndata: \n\n"])

    assert await failure(remote, begin_and_die) is OutcomeUnknown


async def test_an_unreadable_answer_is_no_refusal(remote):
    cut_short = Reply(["{"], headers={"content-type": "application/json"})
    assert await failure(remote, lambda seen: cut_short) is OutcomeUnknown
    assert await failure(remote, lambda seen: Reply([], 202)) is OutcomeUnknown
    assert await failure(remote, lambda seen: error(seen, -32602)) is ActionFailed
