"""Turning a history that was kept elsewhere, in OpenAI's chat format, into a session's turns."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from perdure.core import codec
from perdure.core.errors import Invalid
from perdure.core.ids import new_id
from perdure.core.messages import Message, ToolCall
from perdure.core.models import InputModel, TextOr
from perdure.runtime.actions.action import ActionName
from perdure.runtime.agent.history import NO_ANSWER, NO_INPUT, TurnMessages


class SeedText(InputModel):
    type: Literal["text"]
    text: str


class SeedFunction(InputModel):
    name: ActionName
    arguments: str = Field("{}", description="A JSON object, as text.")


class SeedCall(InputModel):
    id: str
    function: SeedFunction


class SeedMessage(InputModel):
    """One message of an earlier conversation. A system prompt belongs to the agent."""

    role: Literal["user", "assistant", "tool"]
    content: TextOr[str, list[SeedText]] | None = None
    tool_calls: list[SeedCall] | None = None
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content)
        return self.content or ""


def split_into_turns(history: Sequence[SeedMessage]) -> list[TurnMessages]:
    """Return turns that every provider accepts. Raises Invalid if a call lacks its result."""
    turns: list[TurnMessages] = []
    unanswered: dict[str, str] = {}
    for index, given in enumerate(history):
        if given.role == "tool" and given.tool_call_id not in unanswered:
            raise Invalid(f"history[{index}]: no call just before it has that tool_call_id.")
        if given.role != "tool" and unanswered:
            raise Invalid(f"history[{index}]: the call {next(iter(unanswered))!r} has no result.")
        if given.tool_calls and given.role != "assistant":
            raise Invalid(f"history[{index}]: only an assistant's message has tool_calls.")
        if given.role == "user" or not turns:
            question = given.text if given.role == "user" and given.text.strip() else NO_INPUT
            turns.append([Message(role="user", text=question)])
        if given.role == "tool":
            call_id = unanswered.pop(given.tool_call_id or "")
            turns[-1].append(Message(role="tool", call_id=call_id, text=given.text))
        elif given.role == "assistant" and (given.text.strip() or given.tool_calls):
            calls = _convert_calls(given.tool_calls or [], f"history[{index}]")
            unanswered = {given_id: call.id for given_id, call in calls.items()}
            turns[-1].append(Message(role="assistant", text=given.text, calls=(*calls.values(),)))
    if unanswered:
        raise Invalid(f"history: the call {next(iter(unanswered))!r} has no result.")
    for turn in turns:
        if turn[-1].role != "assistant":
            turn.append(Message(role="assistant", text=NO_ANSWER))
    return turns


def _convert_calls(calls: Sequence[SeedCall], location: str) -> dict[str, ToolCall]:
    """Return the calls by their given ids, each with a new id of a form that all providers take."""
    converted = {
        call.id: ToolCall(
            id=new_id("call")[-9:],
            name=call.function.name,
            arguments=call.function.arguments or "{}",
        )
        for call in calls
    }
    if len(converted) < len(calls):
        raise Invalid(f"{location}: two of its calls have the same id.")
    for call in converted.values():
        try:
            is_object = isinstance(codec.loads_untrusted(call.arguments), dict)
        except ValueError:
            is_object = False
        if not is_object:
            raise Invalid(f"{location}: the arguments of {call.name} are not a JSON object.")
    return converted
