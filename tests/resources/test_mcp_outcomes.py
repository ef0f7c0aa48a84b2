"""A write may be sent again, or be called failed, only if it is certain not to have run."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from perdure.config.resources import McpServerConfig
from perdure.resources.mcp.connection import connected
from perdure.runtime.actions.action import ActionFailed, NotSent, OutcomeUnknown
from tests.rig.world import Reply, World, answers

DESK = SimpleNamespace(record=SimpleNamespace(id="ac_1", effect="write"))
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
    remote.connected = connected("shop", McpServerConfig(type="http", url=remote.url), Path())
    yield remote
    remote.close()


def error(seen, code):
    return answers(
        {"jsonrpc": "2.0", "id": seen.body["id"], "error": {"code": code, "message": ""}}
    )


async def test_a_server_that_was_gone_before_the_call_did_not_get_it(remote):
    async with remote.connected as connection:
        remote.close()
        with pytest.raises(NotSent):
            await connection.call("pay", {}, DESK)


async def test_a_server_that_is_gone_when_its_stream_is_resumed_did_get_the_call(remote):
    def begin_and_die(seen):
        remote.close()
        return Reply(["id: 1\nretry: 1\ndata: \n\n"])

    remote.on_call = begin_and_die
    async with remote.connected as connection:
        with pytest.raises(OutcomeUnknown):
            await connection.call("pay", {}, DESK)


async def test_an_unreadable_answer_is_no_refusal(remote):
    async with remote.connected as connection:
        for reply in (
            Reply(["{"], headers={"content-type": "application/json"}),
            Reply(["Paid"], headers={"content-type": "text/html"}),
            Reply([], 202),
        ):
            remote.on_call = lambda seen, reply=reply: reply
            with pytest.raises(OutcomeUnknown):
                await connection.call("pay", {}, DESK)
        remote.on_call = lambda seen: error(seen, -32602)
        with pytest.raises(ActionFailed):
            await connection.call("pay", {}, DESK)
