"""The tools that a protocol's client brings, and runs itself.

A call to one ends the execution, because many are never answered: clients also use a tool to get
structured output. The client's next request starts another execution, which carries this one's
rounds, and so knows what the agent's own actions have done.

caller/rounds   the rounds that the execution began with, for its session's turn
caller/calls    a `Handover`: all the rounds since the question, and the calls that are open
caller/guarded  what the output guards changed in those calls' arguments
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import OutputInvalid
from perdure.core.messages import Message, Tool, ToolCall
from perdure.core.models import StrictModel
from perdure.core.records import Outcome, ToolRequest
from perdure.core.redaction import redact
from perdure.runtime.actions.action import ActionName
from perdure.runtime.actions.arguments import read_arguments
from perdure.runtime.agent import past_messages, prompt
from perdure.runtime.agent.hooks import AgentHook, CallResult, Toolset
from perdure.runtime.agent.spec import PastMessage
from perdure.runtime.context import ExecutionContext

ROUNDS_STEP = "caller/rounds"
CALLS_STEP = "caller/calls"
MAX_REMINDERS = 2
_CALL_ID = re.compile(r"call_([0-9a-f]{28})_([0-9]{1,4})")
_ONE_AT_A_TIME = "This call was not made, because only one is made at a time. Make it again."


class CallerTool(StrictModel):
    """A tool as its caller describes it."""

    name: ActionName
    description: str = ""
    parameters: dict[str, Json] = Field(default_factory=dict)


class CallerTurn(StrictModel):
    """What a protocol's client adds to a request. A stored format, as a part of the plan."""

    tools: Annotated[list[CallerTool], Field(max_length=128)] = Field(default_factory=list)
    must_call: bool = False
    one_at_a_time: bool = False
    carried: list[Json] = Field(default_factory=list)
    """The messages of the `Handover` that this execution goes on from."""
    results: dict[str, Json] = Field(default_factory=dict)
    """For that handover's open calls, by their ids in its messages."""
    given: list[PastMessage] = Field(default_factory=list)
    """The caller's own account of the rounds since the question, if there is no handover."""
    agent: str | None = None
    """Who had the conversation at that handover."""
    has_instructions: bool = False
    """If so, the first message of the history is for this execution alone."""


class Handover(BaseModel):
    """Where an execution stopped, for its caller to run tools. A stored format."""

    messages: list[Json]
    open_calls: list[str]
    """The ids that the model gave them. The caller knows each by its number, from 0."""


def make_call_id(execution_id: str, number: int) -> str:
    """Make the id by which a caller knows a call. OpenAI allows 40 characters."""
    return f"call_{execution_id.removeprefix('ex_')}_{number}"


def parse_call_id(id: str) -> tuple[str, int] | None:
    """Return the execution and the number in a call's id, if Perdure made it."""
    found = _CALL_ID.fullmatch(id)
    return (f"ex_{found[1]}", int(found[2])) if found else None


def list_rounds(turn: CallerTurn) -> list[Message]:
    """List the messages between the question and the execution's own first reply."""
    results = [
        Message(role="tool", call_id=id, text=codec.as_text(result))
        for id, result in turn.results.items()
    ]
    given = map(past_messages.as_message, turn.given)
    return past_messages.pair_calls([*map(Message.model_validate, turn.carried), *results, *given])


class CallerToolsHook(AgentHook):
    """Keeps the rounds of all the agents that hold the conversation, and hands them over."""

    def __init__(self, context: ExecutionContext, turn: CallerTurn) -> None:
        self._context = context
        self._turn = turn
        self._by_name = {
            tool.name: Tool(
                name=tool.name,
                description=tool.description,
                parameters={"type": "object"} | tool.parameters,
            )
            for tool in turn.tools
        }
        self.rounds = list_rounds(turn)
        self._messages = list(self.rounds)
        self._reminders = 0
        self._owes_reminder = False

    @property
    def tools(self) -> list[Tool]:
        return list(self._by_name.values())

    async def keep_rounds(self) -> None:
        """Journal the rounds that it began with, if a session's turn will need them."""

        async def dump() -> Json:
            plain: dict[str, Json] = {
                "opaque": True,
                "author": True,
                "media": True,
                "calls": {"__all__": {"opaque"}},
            }
            kept = [message for message in self.rounds if message.role != "user"]
            return [each.model_dump(exclude=plain, exclude_defaults=True) for each in kept]

        if self.rounds and self._context.prompt.in_session:
            await self._context.run.step(ROUNDS_STEP, dump, is_local=True)

    async def on_start(self, toolset: Toolset) -> Mapping[str, str]:
        return {"TOOLS": self._demand_call()} if self._turn.must_call else {}

    async def before_turn(self, step: str) -> list[Message]:
        is_owed = self._owes_reminder
        self._owes_reminder = False
        return [Message(role="user", text=self._demand_call())] if is_owed else []

    def wants_turn(self, step: str) -> bool:
        """Ask again for a call that is required. No provider is told to force it.

        That would keep the agent from using its own actions first.
        """
        if self._turn.must_call and self._reminders == MAX_REMINDERS:
            raise OutputInvalid("The caller requires a call to a tool, and the model made none.")
        self._reminders += self._turn.must_call
        self._owes_reminder = self._turn.must_call
        return self._turn.must_call

    def note_round(self, reply: Message, results: Sequence[CallResult]) -> None:
        """Keep a reply with its results, less what their actions redact."""
        hidden = {id(each.call): redact(each.record) for each in results if each.record.redact}
        calls = [
            call.model_copy(update={"arguments": codec.as_text(hidden[id(call)].arguments)})
            if id(call) in hidden
            else call
            for call in reply.calls
        ]
        self._messages.append(reply.model_copy(update={"calls": tuple(calls)}))
        for each in results:
            record = hidden.get(id(each.call))
            shown = prompt.build_result_message(each.call, record, False) if record else each.result
            self._messages.append(shown)

    async def hand_over(self, calls: Sequence[ToolCall], text: str) -> Outcome:
        """Journal the rounds, and return the outcome that asks the caller for these calls."""
        context = self._context
        asked = calls[:1] if self._turn.one_at_a_time else calls
        self._messages += [
            Message(role="tool", call_id=call.id, text=_ONE_AT_A_TIME, is_error=True)
            for call in calls[len(asked) :]
        ]
        arguments = [self._read_arguments(call) for call in asked]
        if context.guards:
            arguments = await context.guards.check("output", "caller/guarded", arguments)

        async def dump() -> Json:
            messages = [message.model_dump(exclude_defaults=True) for message in self._messages]
            return Handover(messages=messages, open_calls=[call.id for call in asked]).model_dump()

        await context.run.step(CALLS_STEP, dump, is_local=True)
        execution_id = context.run.journal.execution_id
        requests = [
            ToolRequest(id=make_call_id(execution_id, number), name=call.name, arguments=passed)
            for number, (call, passed) in enumerate(zip(asked, arguments, strict=True))
        ]
        return Outcome(text=text or None, tool_calls=requests)

    def _read_arguments(self, call: ToolCall) -> Json:
        """Parse a call's arguments. Checking them, and asking again, is the caller's to do."""
        try:
            return read_arguments(call.arguments, self._by_name[call.name].parameters)
        except ValueError:
            return call.arguments

    def _demand_call(self) -> str:
        return f"Do not answer in text. Finish by calling one of these: {', '.join(self._by_name)}."
