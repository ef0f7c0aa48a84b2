"""Calls that a model writes as JSON, however its text is split."""

import json

import pytest

from perdure.core.messages import Message, Tool
from perdure.integrations.providers import prompted
from perdure.runtime.models.model import ModelRequest, Reply
from tests.rig.protocols import split


def calling(key, **before):
    return json.dumps(before | {"action_calls": [{"name": "lookup", "arguments": {"key": key}}]})


async def reply_to(text, size):
    shown = []

    async def ask(request, hear):
        for piece in split(text, size):
            await hear(piece, "")
        return Reply(message=Message(role="assistant", text=text))

    async def hear(text, reasoning):
        shown.append(text)

    tools = [Tool(name="lookup", description="", parameters={})]
    request = ModelRequest([Message(role="user", text="x")], tools)
    reply = await prompted.complete(ask, request, hear, once=False)
    return reply.message.calls, "".join(shown)


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (calling("a", thought="I need it, now."), ["a"]),
        (f"{calling('a')}\nThen:\n```json\n{calling('b', thought='And')}\n```", ["a", "b"]),
        (f"{calling('a')}\nThat is:\n{calling('a')}", ["a"]),
        (calling({"action_calls": "}"}), [{"action_calls": "}"}]),
        (calling("a") + calling("b")[:-5], ["a", None]),
    ],
)
async def test_every_call_is_found_once_and_none_is_shown(text, keys, size):
    calls, shown = await reply_to(text, size)
    assert [json.loads(call.arguments)["key"] if call.name else None for call in calls] == keys
    assert "lookup" not in shown


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("text", ["No, action_calls are not needed,", '["a", "action_calls"]'])
async def test_an_answer_may_mention_the_key(text, size):
    assert await reply_to(text, size) == ((), text)
