"""Trying a model as an agent uses it: a tool call, its result, and a structured answer."""

from urllib.parse import urlsplit

from perdure.config.loading import OLLAMA_PORT
from perdure.config.models import ModelConfig
from perdure.core.messages import Message, Tool
from perdure.runtime.actions.action import ResourceUnavailable
from perdure.runtime.models.model import Model, ModelRequest, Reply
from perdure.runtime.output.contract import OutputContract
from perdure.runtime.output.spec import OutputSpec

_TOOL = Tool(
    name="get_order",
    description="Look up the status of an order.",
    parameters={"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
)
_QUESTION = Message(role="user", text="Call get_order to look up the order A7.")
_RESULT = '{"status": "shipped"}'


async def check_model(model: Model, config: ModelConfig) -> str:
    """Say what the model can do. Raises ModelFault, or ResourceUnavailable if it falls short."""
    asking, name = await _ask(model, ModelRequest([_QUESTION], [_TOOL]))
    if not any(call.name == _TOOL.name for call in asking.message.calls):
        raise ResourceUnavailable(
            f"{name} answers, but did not call the tool that it was told to call.",
            "Turn tool calls on in its server, or set `tool_calls: prompt` on the alias.",
        )
    results = [Message(role="tool", call_id=c.id, text=_RESULT) for c in asking.message.calls]
    await _ask(model, ModelRequest([_QUESTION, asking.message, *results], [_TOOL]))
    await _check_structured_answer(model, name)
    return f"{name} calls tools and gives structured answers; {_describe_window(model, config)}"


async def _check_structured_answer(model: Model, name: str | None) -> None:
    contract = OutputContract(OutputSpec.model_validate({"fields": {"status": "str"}}), {})
    text = f"The order A7 has the status shipped. What is its status?\n\n{contract.instructions()}"
    request = ModelRequest([Message(role="user", text=text)], schema=contract.schema)
    reply, _ = await _ask(model, request)
    reader = contract.reader()
    reader.feed(reply.message.text)
    reader.close()
    if violations := (await contract.judge(reader.parsed_answers)).violations:
        raise ResourceUnavailable(
            f"{name} calls tools, but its structured answer was rejected: {violations[0]}",
            "Set `schema_mode: true` on the alias if its server has one, or use a stronger model.",
        )


async def _ask(model: Model, request: ModelRequest) -> tuple[Reply, str | None]:
    """Return the reply, and the name of the model that wrote it."""

    async def ignore(text: str, reasoning: str, /) -> None:
        pass

    report = await model.open_report(None)
    return await model.complete(request, ignore, report), report.model


def _describe_window(model: Model, config: ModelConfig) -> str:
    if model.context_tokens:
        return f"its window is {model.context_tokens} tokens"
    if urlsplit(config.base_url or "").port == OLLAMA_PORT:
        return (
            "its window is not known, and Ollama drops what does not fit without saying so. Start "
            "it with OLLAMA_CONTEXT_LENGTH, and give the alias the same context_tokens"
        )
    return "its window is not known, so set context_tokens"
