"""Turning the messages that a caller keeps into those that a model is sent.

history/N/attachment/K    an attachment of the Nth message, if it had to be fetched
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from perdure.core import codec
from perdure.core.errors import AttachmentFailed
from perdure.core.ids import derived_id
from perdure.core.messages import Message, ToolCall
from perdure.runtime.agent import attachments, prompt
from perdure.runtime.agent.spec import PastCall, PastMessage
from perdure.runtime.context import ExecutionContext

MAX_PAST_ATTACHMENTS = 60
"""The latest are shown. Providers take 100 images in a request, and the question may have 20."""
NO_RESULT = "[This call got no result.]"
LEFT_OUT = "[What was attached here is no longer available.]"


async def load_history(
    context: ExecutionContext, prefix: str, history: Sequence[PastMessage]
) -> list[Message]:
    """Return the messages, each with its attachments and each call with its result."""
    messages = list(map(as_message, history))
    shown: list[int] = []
    room = MAX_PAST_ATTACHMENTS
    for index in reversed(range(len(history))):
        room -= len(history[index].attachments)
        if history[index].attachments and room >= 0:
            shown.append(index)
        elif history[index].attachments:
            messages[index] = _prepend(Message(role="user", text=LEFT_OUT), messages[index])

    async def attach(index: int) -> None:
        name = f"{prefix}history/{index + 1}/"
        try:
            loaded = await attachments.load(context, name, history[index].attachments)
            attached = prompt.build_attachments_message(loaded)
        except AttachmentFailed:  # an old URL that has expired must not end the conversation
            attached = Message(role="user", text=LEFT_OUT)
        messages[index] = _prepend(attached, messages[index])

    if shown:
        await context.run.parallel([attach(index) for index in shown])
    return pair_calls(messages)


def as_message(past: PastMessage) -> Message:
    """Convert a message, without its attachments."""
    calls = tuple(
        ToolCall(id=_shorten_id(call.id), name=call.name, arguments=_format_arguments(call))
        for call in past.calls
    )
    call_id = None if past.call_id is None else _shorten_id(past.call_id)
    return Message(role=past.role, text=codec.as_text(past.content), calls=calls, call_id=call_id)


@dataclass
class _Round:
    """A message, with the results and the users' messages that follow it."""

    first: Message
    results: dict[str | None, Message] = field(default_factory=dict)
    others: list[Message] = field(default_factory=list)


def pair_calls(messages: Sequence[Message]) -> list[Message]:
    """Put exactly one result right after each call, as providers demand."""
    rounds: list[_Round] = []
    for message in messages:
        if rounds and message.role == "tool":
            rounds[-1].results.setdefault(message.call_id, message)
        elif rounds and message.role != "assistant":
            rounds[-1].others.append(message)
        elif message.role != "tool":
            rounds.append(_Round(message))
    paired: list[Message] = []
    for each in rounds:
        paired.append(each.first)
        for call in each.first.calls:
            missing = Message(role="tool", call_id=call.id, text=NO_RESULT)
            paired.append(each.results.get(call.id, missing))
        paired += each.others
    return paired


def _prepend(attached: Message, message: Message) -> Message:
    text = "\n\n".join(filter(None, [attached.text, message.text]))
    return Message(role="user", text=text, media=attached.media)


def _format_arguments(call: PastCall) -> str:
    return codec.dumps(call.arguments if isinstance(call.arguments, dict) else {})


def _shorten_id(id: str) -> str:
    """Return nine letters and digits, the one form of id that every provider takes."""
    return derived_id("call", ascii(id))[-9:]
