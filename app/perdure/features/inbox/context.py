"""What led to an inbox item: its conversation, and what its own branch did and said."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LoggedEvent
from perdure.core.messages import Message
from perdure.core.records import ActionRecord, InboxItem, Record, Status
from perdure.core.users import get_session_name
from perdure.db.database import Connection, Database
from perdure.engine.store import event_log, executions, turns
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.executions.service import require_found
from perdure.features.inbox import store
from perdure.runtime.agent.past_messages import as_message
from perdure.runtime.plan import Plan

MAX_TURNS = 10
MAX_CALLS = 10
MAX_CHARS = 20_000
_TURN = re.compile(r"(^|/)(@retry/\d+/)?turn/\d+(/call/\d+)?$")
_RETRY = re.compile(r"/@retry/\d+$")
_WORDS = {"text.delta": "text", "reasoning.delta": "reasoning"}
_READ = {*_WORDS, "model.started", "action.finished", "step.started", "inbox.opened"}


class EarlierMessage(Record):
    """What the user or the assistant said before an execution's input."""

    role: str
    text: str


class InboxContext(Record):
    """What led to an item. Nothing in it is from a branch that runs beside the item's own."""

    agent: str | None
    flow: str | None
    workflow: str | None
    execution_status: Status
    user: str | None
    session: str | None
    conversation: list[EarlierMessage] = Field(description="The latest turns before the input.")
    goal: str | None
    input: Json
    reasoning: str | None = Field(description="Of the model request that last said anything.")
    text: str | None = Field(description="Of the same request.")
    calls: list[ActionRecord] = Field(description="The latest that the same agent has made.")


@dataclass(frozen=True)
class ContextReader:
    """Reads items' contexts from their executions' plans, sessions and events."""

    database: Database

    async def read(self, caller: Caller, item: InboxItem) -> InboxContext:
        id = item.execution_id
        branch = _Branch(item)
        async with self.database.connection() as connection:
            row = require_found(await executions.find(connection, caller.tenant, id), id)
            request = Plan.decode(await executions.read_plan(connection, id)).request
            earlier = await _read_earlier_turns(connection, caller, row)
            async for event in event_log.read_all(connection, id):
                if not branch.apply(event):
                    break
        given = _list_said(as_message(each) for each in request.history if each.content)
        agent = branch.pick_nearest_agent()
        return InboxContext(
            agent=row["agent"],
            flow=row["flow"],
            workflow=row["workflow"],
            execution_status=row["status"],
            user=row["user_id"],
            session=request.session,
            conversation=[*given[-2 * MAX_TURNS :], *earlier],
            goal=request.goal,
            input=request.input,
            reasoning=agent.words.get("reasoning"),
            text=agent.words.get("text"),
            calls=[ActionRecord.model_validate(call) for call in agent.calls],
        )


@dataclass
class _Agent:
    """What one agent of an execution has said and done so far."""

    words: dict[str, str] = field(default_factory=dict)
    is_new_request: bool = True
    calls: deque[Json] = field(default_factory=lambda: deque(maxlen=MAX_CALLS))

    def say(self, kind: str, delta: str) -> None:
        if self.is_new_request:
            self.words = {}
            self.is_new_request = False
        said = self.words.get(kind, "")
        if len(said) < MAX_CHARS:
            self.words[kind] = (said + delta)[:MAX_CHARS]


class _Branch:
    """Folds an execution's events into the agents that came before an item on its own branch."""

    def __init__(self, item: InboxItem) -> None:
        self._item = item
        self._agents: dict[str, _Agent] = {}
        """By the name that their turns are under, in the order in which they began."""
        self._flow_steps: set[str] = set()

    def apply(self, logged: LoggedEvent) -> bool:
        """Take in an event. Return False once the item has been opened."""
        if logged.type not in _READ:
            return True
        event = codec.loads(logged.data)
        if logged.type == "inbox.opened":
            return bool(event["item"]["id"] != self._item.id)
        if logged.type == "step.started":
            self._flow_steps.add(event["step"])
            return True
        name = _TURN.sub("", event["step"] or "")
        if logged.type == "model.started" and self._leads_to_item(name):
            self._agents.setdefault(name, _Agent()).is_new_request = True
        elif (agent := self._agents.get(name)) and logged.type in _WORDS:
            agent.say(_WORDS[logged.type], event["delta"])
        elif agent and event["step"] != self._item.step:
            agent.calls.append(event["record"])
        return True

    def pick_nearest_agent(self) -> _Agent:
        """Return the agent that asked, or else the last that ran before the step that did."""
        if around := [name for name in self._agents if self._contains_item(name)]:
            return self._agents[max(around, key=len)]
        return next(reversed(self._agents.values()), _Agent())

    def _leads_to_item(self, name: str) -> bool:
        """Tell whether the item is the agent's own, or comes after it in one sequence of steps."""
        outer = name.rpartition("/")[0]
        # What is directly under a step, and not under a branch, is a DAG's tasks, which overlap.
        is_in_sequence = name.startswith("flow/") and name in self._flow_steps
        is_in_sequence = is_in_sequence and _RETRY.sub("", outer) not in self._flow_steps
        return self._contains_item(name) or (is_in_sequence and self._contains_item(outer))

    def _contains_item(self, name: str) -> bool:
        return not name or self._item.step.startswith(f"{name}/")


async def _read_earlier_turns(
    connection: Connection, caller: Caller, row: ExecutionRow
) -> list[EarlierMessage]:
    session = row["session"]
    if not session or not caller.bounds.allows("sessions", get_session_name(session)):
        return []
    position = await store.find_turn_position(connection, row["id"])
    if position is None:
        return []
    rows = await turns.list_turns(
        connection, caller.tenant, session, position, MAX_TURNS, newest_first=True
    )
    return _list_said(each for turn in reversed(rows) for each in turns.decode_messages(turn))


def _list_said(messages: Iterable[Message]) -> list[EarlierMessage]:
    return [
        EarlierMessage(role=message.role, text=message.text[:MAX_CHARS])
        for message in messages
        if message.role in ("user", "assistant") and message.text
    ]
