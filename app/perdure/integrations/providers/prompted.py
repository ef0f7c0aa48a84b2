"""Actions for a model without native tool calls: it is asked to write its calls as JSON."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.messages import RESULT_HEADING, Message, Tool, ToolCall
from perdure.integrations.providers.braces import BraceMatcher
from perdure.integrations.providers.draft import new_call_id
from perdure.integrations.providers.wire import parse_arguments
from perdure.runtime.models.model import ModelRequest, OnDelta, Reply
from perdure.runtime.output.json_reader import JsonReader
from perdure.runtime.output.shape import Shape

_KEY = "action_calls"
_OPENING = re.compile(rf"""\{{\s{{0,40}}["']?{_KEY}|,\s{{0,40}}["']?{_KEY}["']?\s{{0,40}}:""")
"""The key, first in its object or after another, such as a thought."""
_UNDECIDED = re.compile(r"""[{,]\s{0,40}["']?(\w{0,12})["']?\s{0,40}\Z""")
_INSTRUCTIONS = """You can use these actions:
{tools}
To use any, reply with this JSON and nothing else, and you will be given their results:
{{"action_calls": [{{"name": "...", "arguments": {{...}}}}]}}
When you need no more actions, give the final answer instead."""


async def complete(
    ask: Callable[[ModelRequest, OnDelta], Awaitable[Reply]],
    request: ModelRequest,
    on_delta: OnDelta,
    *,
    once: bool,
) -> Reply:
    """Ask a model that writes its calls as JSON.

    `once` is for a model too weak to choose: it must call one action, and then answer.
    """
    messages = _as_plain_text(request.messages)
    tools = request.tools
    if not tools or (once and _has_called(request.messages)):
        return await ask(replace(request, messages=messages, tools=()), on_delta)
    instructions = _INSTRUCTIONS.format(tools="\n".join(map(codec.dumps, tools)))
    prompted = replace(
        request,
        messages=_with_system_text(messages, instructions),
        tools=(),
        schema=_build_one_call_schema(tools) if once else None,
    )
    call_filter = _CallFilter(on_delta)
    reply = await ask(prompted, call_filter.on_delta)
    if not call_filter.is_calling:
        await on_delta(call_filter.held, "")
        return reply
    prose = reply.message.text.removesuffix(call_filter.held)
    message = Message(role="assistant", text=prose, calls=_parse_calls(call_filter.held))
    return reply.model_copy(update={"message": message})


class _CallFilter:
    """A filter that passes text on until the calls begin, so they never show as the answer."""

    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._held = [""]
        self.is_calling = False

    @property
    def held(self) -> str:
        return "".join(self._held)

    async def on_delta(self, text: str, reasoning: str, /) -> None:
        if self.is_calling:
            self._held.append(text)
            text = ""
        else:
            text = self.held + text
            self._held = []
            opening = _OPENING.search(text)
            self.is_calling = opening is not None
            if not opening and (tail := _UNDECIDED.search(text)) and _KEY.startswith(tail[1]):
                opening = tail
            if opening:
                self._held = [text[opening.start() :]]
                text = text[: opening.start()]
        await self._on_delta(text, reasoning)


def _parse_calls(text: str) -> tuple[ToolCall, ...]:
    """Read the calls in a text.

    What cannot be read becomes one nameless call, whose failure the model is shown.
    """
    lists: list[list[Json]] = []
    while opening := _OPENING.search(text):
        text = "{" + text[opening.start() + 1 :]
        end = BraceMatcher().feed(text)
        listed = _parse_call_list(text[:end])
        if listed not in lists:  # models like to restate themselves
            lists.append(listed)
        text = text[end:]
    return tuple(_as_tool_call(written) for listed in lists for written in listed)


def _parse_call_list(text: str) -> list[Json]:
    reader = JsonReader(Shape.of({"type": "object"}))
    reader.feed(text)
    reader.close()
    listed = (reader.parsed_answers[0].data or {}).get(_KEY)
    return listed if isinstance(listed, list) and listed else [listed]


def _as_tool_call(written: Json) -> ToolCall:
    name = ""
    arguments = ""
    if isinstance(written, dict) and written.keys() <= {"name", "arguments"}:
        name = str(written.get("name", ""))
        arguments = codec.as_text(written.get("arguments", {}))
    return ToolCall(id=new_call_id(), name=name, arguments=arguments)


def _has_called(messages: Sequence[Message]) -> bool:
    """Tell whether this execution has made a call. Those in a session's history have no author."""
    return any(message.calls and message.author for message in messages)


def _as_plain_text(messages: Sequence[Message]) -> list[Message]:
    plain: list[Message] = []
    names: dict[str | None, str] = {}
    for index, message in enumerate(messages):
        if message.calls:
            names = {call.id: call.name for call in message.calls}
            calls = [{"name": c.name, "arguments": parse_arguments(c)} for c in message.calls]
            plain.append(Message(role="assistant", text=codec.dumps({_KEY: calls})))
        elif message.role == "tool":
            # One message for all results, since many chat templates want the roles to alternate.
            earlier = f"{plain.pop().text}\n" if messages[index - 1].role == "tool" else ""
            result = RESULT_HEADING.format(names.get(message.call_id)) + message.text
            plain.append(Message(role="user", text=earlier + result))
        else:
            plain.append(message)
    return plain


def _with_system_text(messages: list[Message], text: str) -> list[Message]:
    if messages[0].role == "system":
        return [Message(role="system", text=f"{messages[0].text}\n\n{text}"), *messages[1:]]
    return [Message(role="system", text=text), *messages]


def _build_one_call_schema(tools: Sequence[Tool]) -> dict[str, Json]:
    def exactly(**properties: Json) -> dict[str, Json]:
        return {"type": "object", "properties": properties, "required": list(properties)}

    calls = [exactly(name={"const": tool.name}, arguments=tool.parameters) for tool in tools]
    schema = exactly(
        action_calls={"type": "array", "items": {"anyOf": calls}, "minItems": 1, "maxItems": 1}
    )
    shared = {
        name: part for tool in tools for name, part in tool.parameters.get("$defs", {}).items()
    }
    return schema | ({"$defs": shared} if shared else {})
