"""A conversation and the caller's own tools, whichever protocol brought them, as a request."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import read_as
from perdure.features.conversations.service import TurnRequest, make_past_call
from perdure.http.routing import AuthedRequest
from perdure.runtime.agent.caller_tools import CallerTurn, parse_call_id
from perdure.runtime.request import ExecutionRequest


@dataclass(frozen=True)
class ConversationCall:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True)
class ConversationMessage:
    """One message, whichever protocol brought it."""

    role: str
    text: str
    attachments: Sequence[Json] = ()
    calls: Sequence[ConversationCall] = ()
    call_id: str | None = None
    id: str = ""
    """The client's own, in a protocol that has threads."""


@dataclass(frozen=True)
class Conversation:
    """A conversation, split at the last message of its user."""

    earlier: Sequence[ConversationMessage]
    question: ConversationMessage
    rounds: Sequence[ConversationMessage] = ()
    """The calls since the question, and their results."""

    @classmethod
    def from_messages(cls, messages: Sequence[ConversationMessage]) -> "Conversation":
        """Split the messages. Raises Invalid if they ask for nothing."""
        questions = [index for index, message in enumerate(messages) if message.role == "user"]
        if not questions or messages[-1].role not in ("user", "tool"):
            raise Invalid("messages: the last one must be the user's, or a tool's result.")
        later = messages[questions[-1] + 1 :]
        rounds = [message for message in later if message.role in ("assistant", "tool")]
        rules = [message for message in later if message.role not in ("assistant", "tool")]
        return cls([*messages[: questions[-1]], *rules], messages[questions[-1]], rounds)


@dataclass(frozen=True)
class Toolbox:
    """The caller's own tools, and how it wants them used."""

    tools: Sequence[dict[str, Json]] = field(default=())
    """Each with a `name`, and perhaps a `description` and `parameters`."""
    choice: str = "auto"
    """`auto`, `none` or `required`."""
    only: Sequence[str] | None = None
    one_at_a_time: bool = False

    def list_fields(self) -> dict[str, Json]:
        """Return its part of a `CallerTurn`. Raises Invalid."""
        names = [tool.get("name") for tool in self.tools]
        if len(set(map(str, names))) < len(names):
            raise Invalid("tools: two of them have the same name.")
        if unknown := set(self.only or ()) - set(map(str, names)):
            raise Invalid(f"tool_choice: there is no tool {min(unknown)!r}.")
        only = None if self.only is None else set(self.only)
        tools = [
            {key: tool[key] for key in ("name", "description", "parameters") if tool.get(key)}
            for tool in self.tools
            if only is None or tool.get("name") in only
        ]
        if not tools or self.choice == "none":
            return {}
        must_call = self.choice == "required"
        return {"tools": tools, "must_call": must_call, "one_at_a_time": self.one_at_a_time}


async def build_turn(
    request: AuthedRequest,
    agent: str,
    conversation: Conversation,
    toolbox: Toolbox,
    **others: Json,
) -> TurnRequest:
    """Build a request with only the fields that say something, since a bounded key may set few."""
    question = conversation.question
    fields = {"history": _dump(conversation.earlier), "attachments": question.attachments}
    given = _drop_empty(fields | others)
    execution_request = read_as(ExecutionRequest, {"agent": agent, "input": question.text} | given)
    added = _drop_empty(toolbox.list_fields() | await _read_rounds(request, agent, conversation))
    return TurnRequest(execution_request, read_as(CallerTurn, added) if added else None)


async def _read_rounds(
    request: AuthedRequest, agent: str, conversation: Conversation
) -> dict[str, Json]:
    """Go on from the execution that asked for these results, or else take the caller's account."""
    results = {m.call_id: m.text for m in conversation.rounds if m.call_id is not None}
    if not results:
        return {}
    parsed = next(filter(None, map(parse_call_id, reversed(results))), None)
    found = parsed and await request.services.conversations.find_handover(request.caller, parsed[0])
    # Otherwise the last word was another model's, whose calls only the caller knows.
    if (
        found
        and found[0].agent == agent.partition("@")[0]
        and _is_latest(conversation, found[0].id)
    ):
        execution, handover = found
        pairs = zip(handover.open_calls, execution.tool_calls, strict=True)
        return {
            "carried": handover.messages,
            "results": {own: results[call.id] for own, call in pairs if call.id in results},
            "agent": execution.answered_by,
        }
    calls = {call.id for message in conversation.rounds for call in message.calls}
    if unknown := results.keys() - calls:
        raise Invalid(f"messages: the result for {min(unknown)!r} follows no such call.")
    return {"given": _dump(conversation.rounds)}


def _is_latest(conversation: Conversation, execution_id: str) -> bool:
    """Tell whether the last call was that execution's. A frontend also holds its actions' calls."""
    last = [call.id for message in conversation.rounds for call in message.calls][-1:]
    return all(execution_id.removeprefix("ex_") in id for id in last)


def _dump(messages: Sequence[ConversationMessage]) -> list[Json]:
    """Write messages as a request's history. Calls that are made together form one message."""
    dumped: list[Json] = []
    for message in messages:
        calls = [make_past_call(call.id, call.name, call.arguments) for call in message.calls]
        if dumped and dumped[-1].get("calls") and message.role == "assistant":
            dumped[-1]["calls"] += calls
            dumped[-1]["content"] += message.text
        elif dumped and dumped[-1]["role"] == "assistant" and calls and not message.text:
            dumped[-1]["calls"] = calls
        elif message.text or message.attachments or calls or message.role == "tool":
            role = "system" if message.role == "developer" else message.role
            details = {"attachments": message.attachments, "calls": calls}
            details = _drop_empty(details | {"call_id": message.call_id})
            dumped.append({"role": role, "content": message.text} | details)
    return dumped


def _drop_empty(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value}
