"""How SmolLM3 is asked when an agent has both actions and a declared output."""

from perdure.config.models import ModelConfig
from perdure.core.messages import Message, Tool, ToolCall
from perdure.core.records import Usage
from perdure.integrations.providers.local import LocalProvider
from perdure.integrations.providers.provider import ProviderCall
from perdure.runtime.agent import prompt
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.models.model import ModelRequest, Reply, RequestReport
from perdure.runtime.output.contract import OutputContract

QUESTION = "Is this a heading?\n\n[OUTPUT]\nNo."
SPEC = AgentSpec(system="Be brief.", input=QUESTION, output={"fields": {"n": "int"}})
CONTRACT = OutputContract(SPEC.output, {})
MESSAGES = prompt.build_opening(SPEC, CONTRACT, [], [], [], {}, {}).messages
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


async def ask(chat, model="HuggingFaceTB/SmolLM3-3B"):
    shown, receipt = [], RequestReport()

    async def hear(text, reasoning):
        shown.append(text)

    request = ModelRequest(MESSAGES, TOOLS, schema=CONTRACT.schema, max_output_tokens=50)
    call = ProviderCall(request, ModelConfig(provider="local", model=model), None)
    reply = await LocalProvider(None, chat).complete(call, hear, receipt)
    assert not chat.replies
    return reply, "".join(shown), receipt.usage


async def test_a_reply_that_opens_with_a_call_is_asked_for_with_the_bare_question():
    reply, _, _ = await ask(chat := Chat(says("\n", cut="model"), says("", CALL)))
    for request in chat.requests:
        assert (request.tools, request.schema) == (TOOLS, None)
        assert request.messages == prompt.build_opening(SPEC, None, [], [], [], {}, {}).messages
    assert [request.max_output_tokens for request in chat.requests] == [2, 48]
    assert (reply.message.calls, reply.cut) == ((CALL,), None)


async def test_one_that_opens_with_prose_is_held_to_the_schema_and_both_requests_count():
    reply, shown, usage = await ask(chat := Chat(says("\nIt", cut="model"), says('{"n": 1}')))
    answering = chat.requests[1]
    assert (answering.tools, answering.schema) == ((), CONTRACT.schema)
    assert answering.messages == MESSAGES
    assert reply.message.text == shown == '{"n": 1}'
    assert (usage.input_tokens, usage.output_tokens) == (200, 20)


async def test_another_model_is_asked_once():
    _, shown, _ = await ask(chat := Chat(says('{"n": 1}')), model="Qwen/Qwen3-1.7B-GGUF")
    assert (chat.requests[0].tools, chat.requests[0].messages, shown) == (
        TOOLS,
        MESSAGES,
        '{"n": 1}',
    )
