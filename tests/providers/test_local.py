"""How SmolLM3 is asked when an agent has both actions and a declared output."""

import pytest

from perdure.config.models import ModelConfig
from perdure.providers.local import LocalProvider
from perdure.providers.provider import ProviderCall
from perdure.runtime.agent import prompt
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core.messages import Message, Tool, ToolCall
from perdure.runtime.core.records import Usage
from perdure.runtime.models.model import ModelRequest, Receipt, Reply
from perdure.runtime.output.contract import Contract

QUESTION = "Is this a heading?\n\n[OUTPUT]\nNo."
SPEC = AgentSpec(system="Be brief.", input=QUESTION, output={"fields": {"n": "int"}})
CONTRACT = Contract(SPEC.output, {})
MESSAGES = prompt.opening(SPEC, CONTRACT, [], [], {}, {})
TOOLS = [Tool(name="lookup", description="", parameters={})]
CALL = ToolCall(id="1", name="lookup", arguments="{}")


class Chat:
    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    async def complete(self, call, hear, receipt):
        self.requests.append(call.request)
        reply = self.replies.pop(0)
        await hear(reply.message.text, "")
        receipt.usage = Usage(input_tokens=100, output_tokens=10)
        return reply


def says(text, *calls, cut=None):
    return Reply(message=Message(role="assistant", text=text, calls=calls), cut=cut)


async def ask(chat, model="HuggingFaceTB/SmolLM3-3B", cap=50):
    shown, receipt = [], Receipt()

    async def hear(text, reasoning):
        shown.append(text)

    request = ModelRequest(MESSAGES, TOOLS, schema=CONTRACT.schema, max_output_tokens=cap)
    call = ProviderCall(request, ModelConfig(provider="local", model=model), None)
    reply = await LocalProvider(None, chat).complete(call, hear, receipt)
    assert not chat.replies
    return reply, "".join(shown), receipt.usage


async def test_the_tools_are_offered_with_the_bare_question_and_a_call_ends_the_turn():
    reply, shown, _ = await ask(chat := Chat(says("Sure.", CALL)))
    [choosing] = chat.requests
    assert (choosing.tools, choosing.schema) == (TOOLS, None)
    assert choosing.messages == prompt.opening(SPEC, None, [], [], {}, {})
    assert (reply.message.calls, reply.message.text, shown) == ((CALL,), "", "")


async def test_without_a_call_the_answer_is_asked_for_and_both_requests_are_counted():
    reply, shown, usage = await ask(chat := Chat(says("It is one."), says('{"n": 1}')))
    answering = chat.requests[1]
    assert (answering.tools, answering.schema) == ((), CONTRACT.schema)
    assert (answering.messages, answering.max_output_tokens) == (MESSAGES, 40)
    assert reply.message.text == shown == '{"n": 1}'
    assert (usage.input_tokens, usage.output_tokens) == (200, 20)


@pytest.mark.parametrize("first", [says("It is", cut="model"), says("It is one.")])
async def test_a_choice_that_uses_up_the_cap_is_a_cut_reply(first):
    reply, shown, _ = await ask(Chat(first), cap=10)
    assert (reply.cut, shown) == ("model", "")


async def test_another_model_is_asked_once():
    _, shown, _ = await ask(chat := Chat(says('{"n": 1}')), model="Qwen/Qwen3-1.7B-GGUF")
    assert (chat.requests[0].tools, chat.requests[0].messages, shown) == (
        TOOLS,
        MESSAGES,
        '{"n": 1}',
    )
