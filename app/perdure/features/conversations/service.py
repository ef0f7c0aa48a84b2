"""Starting an execution for a protocol's client, and reading what an earlier one leaves to it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Forbidden, Invalid, NotFound, Refusal, Throttled
from perdure.core.ids import new_id
from perdure.core.messages import Message
from perdure.core.records import Execution, InboxItem
from perdure.core.users import make_session_key
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, inbox, steps, turns
from perdure.features.access.caller import Caller
from perdure.features.conversations import store
from perdure.features.conversations.store import ThreadTurn as ThreadTurn
from perdure.features.executions.launch import ExecutionDraft, Idempotency
from perdure.features.executions.service import ExecutionService, scope_key
from perdure.features.retries.service import Attempt, RetryService, may_write
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent import history
from perdure.runtime.agent.attachments import Attachment
from perdure.runtime.agent.caller_tools import CALLS_STEP, CallerTurn, Handover, list_rounds
from perdure.runtime.agent.spec import PastCall, PastMessage
from perdure.runtime.plan import Plan
from perdure.runtime.request import ExecutionRequest
from perdure.runtime.subagents.hooks import TRANSFER, make_tool_name


@dataclass(frozen=True)
class TurnRequest:
    """A request, with what only a protocol can add to it."""

    request: ExecutionRequest
    caller_turn: CallerTurn | None = None
    earlier: Sequence[PastMessage] = ()
    """Messages that Perdure has kept. Unlike the request's history, no bounds apply to them."""
    attachments: Sequence[Attachment] = ()
    """Likewise, of a question that is taken up again."""
    is_from_page: bool = False
    """A page offers its tools to whichever agent, and its user may write at any time."""

    def describe(self) -> Json:
        """Return all that it says, to tell whether an idempotency key came with the same."""
        if not (self.caller_turn or self.earlier):
            return self.request.written()
        parts = [self.request, *filter(None, [self.caller_turn]), *self.earlier]
        return [part.written() for part in parts]


@dataclass(frozen=True)
class StoredExchange:
    """What an ended execution was asked, and what it did."""

    earlier: list[PastMessage]
    question: Json
    attachments: list[Attachment]
    replies: list[PastMessage] = field(default_factory=list)


@dataclass(frozen=True)
class ConversationService:
    """The use cases that the protocols share."""

    database: Database
    executions: ExecutionService
    retries: RetryService

    async def start(
        self, caller: Caller, turn: TurnRequest, idempotency: Idempotency | None
    ) -> Execution:
        """Start an execution, or return the one that the idempotency key has started."""
        if idempotency:
            idempotency = idempotency._replace(key=scope_key(caller, idempotency.key) or "")
        make_draft = partial(self._make_draft, caller, turn)
        return await self.executions.launcher.launch(caller, new_id("ex"), idempotency, make_draft)

    async def start_unless_retried(
        self, caller: Caller, turn: TurnRequest, attempt: Attempt
    ) -> Execution:
        """Start an execution, or return that of the request which this one retries."""
        id = new_id("ex")
        draft = await self._make_draft(caller, turn)
        if may_write(draft.plan):
            if earlier := await self.retries.find_earlier(attempt):
                return earlier
            draft = replace(draft, after_insert=partial(self.retries.record, attempt, id))

        async def get_draft() -> ExecutionDraft:
            return draft

        try:
            return await self.executions.launcher.launch(caller, id, None, get_draft)
        except Throttled:
            self.retries.note_refusal(attempt)
            raise

    async def get(self, caller: Caller, id: str) -> Execution:
        """Return an agent's execution that the caller may see. Raises NotFound."""
        execution = await self.executions.get(caller.tenant, id)
        if not execution.agent or (caller.user and execution.user != caller.user.id):
            raise NotFound(f"There is no execution {id}.")
        return execution

    async def find_handover(self, caller: Caller, id: str) -> tuple[Execution, Handover] | None:
        """Return the caller's own execution with its handover, if it ended with one."""
        with suppress(NotFound):
            execution = await self.get(caller, id)
            if execution.tool_calls and execution.user == caller.resolve_user(None):
                async with self.database.connection() as connection:
                    handover = await _read_handover(connection, id)
                return (execution, handover) if handover else None
        return None

    async def read_exchange(self, execution: Execution) -> StoredExchange:
        """Read what a later execution needs to go on from one that has ended."""
        async with self.database.connection() as connection:
            plan = Plan.decode(await executions.read_plan(connection, execution.id))
            replies = await _read_replies(connection, execution, plan)
        request = plan.request
        has_instructions = bool(plan.caller and plan.caller.has_instructions)
        earlier = request.history[has_instructions:]
        return StoredExchange(earlier, request.input, request.attachments, replies)

    async def list_items(self, execution: Execution) -> list[InboxItem]:
        """List an execution's inbox items, oldest first."""
        async with self.database.connection() as connection:
            return await inbox.list_for_execution(connection, execution.id)

    async def list_thread(self, caller: Caller, session: str) -> list[ThreadTurn]:
        caller.bounds.require("sessions", session)
        key = make_session_key(caller.resolve_user(None), session)
        async with self.database.connection() as connection:
            return await store.list_thread(connection, caller.tenant, key)

    async def _make_draft(self, caller: Caller, turn: TurnRequest) -> ExecutionDraft:
        draft = await self.executions.make_draft(caller, turn.request)
        plan = draft.plan
        plan.request = plan.request.model_copy(update=_list_added_fields(turn, plan))
        if turn.caller_turn is None:
            return draft
        overridable = await self._list_overridable(caller, turn.request.agent or "")
        if turn.caller_turn.given and overridable.isdisjoint({"tools", "history"}):
            message = "This key may not send earlier calls, since tools are not marked overridable."
            raise Forbidden(message, code="out_of_bounds")
        usable = []
        warnings = list(draft.warnings)
        for tool in turn.caller_turn.tools:
            refusal = _find_refusal(plan, tool.name, "tools" in overridable)
            if refusal is None:
                usable.append(tool)
            elif turn.is_from_page:
                warnings.append(f"{refusal.message} {tool.name} is left out.")
            else:
                raise refusal
        plan.caller = turn.caller_turn.model_copy(update={"tools": usable})
        return replace(draft, warnings=warnings)

    async def _list_overridable(self, caller: Caller, reference: str) -> set[str]:
        """List what the caller may add to the agent's prompt. A user's page brings its tools."""
        if caller.user or not caller.bounds.limits_starts:
            return {"tools", "history"}
        agents = self.executions.planner.agents
        agent = await agents.resolve_for_label(caller.tenant, reference, caller.bounds.label)
        return set(agent.definition.get("overridable", ()))


def _list_added_fields(turn: TurnRequest, plan: Plan) -> dict[str, Json]:
    added: dict[str, Json] = {}
    if turn.earlier:
        given = turn.request.history
        start = bool(turn.caller_turn and turn.caller_turn.has_instructions)
        added["history"] = [*given[:start], *turn.earlier, *given[start:]]
    if turn.attachments:
        added["attachments"] = list(turn.attachments)
    if (
        turn.is_from_page
        and plan.request.session
        and "on_busy" not in plan.request.model_fields_set
    ):
        added["on_busy"] = "alongside"
    return added


def _find_refusal(plan: Plan, tool: str, may_bring_tools: bool) -> Refusal | None:
    """Return why the execution cannot offer its model the caller's tool, if it cannot."""
    request = plan.request
    if not may_bring_tools:
        message = "tools: this key may not bring any, since they are not marked overridable."
        return Forbidden(message, code="out_of_bounds")
    if request.flow or request.dag or plan.workflow or plan.effort:
        return Invalid("tools: an agent that runs a flow, a DAG, a workflow or a goal takes none.")
    agents = [*map(make_tool_name, request.delegates)]
    agents += [make_tool_name(each, TRANSFER) for each in request.handoffs]
    if is_among(tool, [*request.actions, *agents]):
        return Invalid(f"tools: the agent has an action named {tool!r} already.")
    return None


async def _read_handover(connection: Connection, id: str) -> Handover | None:
    entry = await steps.find(connection, id, CALLS_STEP)
    return Handover.model_validate(codec.loads(entry)["value"]) if entry else None


async def _read_replies(
    connection: Connection, execution: Execution, plan: Plan
) -> list[PastMessage]:
    """Read all that followed the question. Open calls get the ids that the caller knows."""
    if execution.tool_calls and (handover := await _read_handover(connection, execution.id)):
        messages = list(map(Message.model_validate, handover.messages))
        known = dict(zip(handover.open_calls, execution.tool_calls, strict=True))
        last = [message for message in messages if message.calls][-1]
        for call in last.calls:
            call.id = known[call.id].id if call.id in known else call.id
    else:
        records = await turns.read_calls(connection, execution.id, bool(execution.lifecycle))
        rounds = list_rounds(plan.caller) if plan.caller else []
        answer = history.format_answer("completed", execution)
        messages = history.build_turn("", records, answer, rounds)[1:]
    return list(map(_as_past_message, messages))


def _as_past_message(message: Message) -> PastMessage:
    calls = [make_past_call(call.id, call.name, call.arguments) for call in message.calls]
    details = {"calls": calls} if calls else {}
    return PastMessage(role=message.role, content=message.text, call_id=message.call_id, **details)


def make_past_call(id: str, name: str, arguments: Json) -> PastCall:
    """Make a call that every provider takes back, whatever a model once wrote."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = codec.loads_untrusted(arguments)
    return PastCall(
        id=id, name=re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "_", arguments=arguments
    )
