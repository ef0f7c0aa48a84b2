"""One action call, from the arguments to its record.

Journal entries, under the call's step:

    STEP/try/N             the intent: committed before anything but a `read` is sent
    STEP/try/N/call        for a `client` action or a question: the resolved inbox item
    STEP/try/N/outcome     a try that settled nothing
    STEP/try/N/retry_after the seconds that it asked to wait, if it did
    STEP/try/N/backoff     the pause before the next try
    STEP/try/N/decision    what a person said of it
    STEP                   the final record

`approval.py`, `atomic.py` and the action's own context add their own.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from perdure.core import clock
from perdure.core.backoff import Backoff
from perdure.core.codec import Json
from perdure.core.errors import unknown
from perdure.core.events import ActionFinished, ActionStarted
from perdure.core.ids import derived_id
from perdure.core.records import ActionRecord, Error, InboxItem
from perdure.runtime.actions.action import (
    DAY,
    DEFAULT_TIMEOUT,
    Action,
    ActionFailed,
    CallContext,
    GrantedAction,
    NotSent,
    OutcomeUnknown,
    RateLimited,
    ResourceUnavailable,
    TransientFault,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.calls import approval
from perdure.runtime.calls.approval import CallRefused
from perdure.runtime.calls.atomic import Committer, effect_name
from perdure.runtime.calls.unknown import as_unknown, decision_for, decision_name, try_name
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox
from perdure.runtime.durable.run import Run

MAX_TRIES = 3
"""For what is safe to try again without asking anyone."""
MAX_RETRY_AFTER = 300.0
"""A call that is asked to wait for more seconds fails at once, so that its caller can go on."""
GRACE_SECONDS = 2.0
_BETWEEN_TRIES = Backoff(first=0.5)
_WORKER_STOPPED = "The worker stopped while the action ran."


async def call_action(
    context: ExecutionContext,
    step: str,
    granted: Mapping[str, GrantedAction],
    name: str,
    arguments: Json,
    *,
    for_model: bool,
) -> ActionRecord:
    """Call the action of that name once, and return its record, also if it failed.

    `arguments` is an object, or the text that a model wrote for one.
    """
    journal = context.run.journal
    await journal.load([step])
    if (entry := journal.get(step)) is not None:
        return ActionRecord.model_validate(entry)
    if (entry := journal.get(effect_name(step))) is not None:
        return _finish(context.run, ActionRecord.model_validate(entry))
    record = ActionRecord(
        id=derived_id("ac", journal.execution_id, step),
        step=step,
        action=name,
        arguments=arguments,
        status="waiting",
    )
    if name in granted:
        return await _Call(context, granted[name], record, for_model).make()
    cause = unknown("action", name, granted) if name else "The call is unreadable or has no name."
    return _finish(context.run, _failed(record, CallRefused("unknown_action", cause)))


class _Call:
    def __init__(
        self,
        context: ExecutionContext,
        granted: GrantedAction,
        record: ActionRecord,
        for_model: bool,
    ) -> None:
        self.context = context
        self.run = context.run
        self.journal = context.run.journal
        self.granted = granted
        self.record = record
        record.effect = granted.effect
        record.redact = sorted({path for spec in granted.specs for path in spec.redact})
        self._for_model = for_model
        self._most_chars = granted.pinned.max_result_chars if for_model else None
        self._write: asyncio.Task[ActionRecord] | None = None
        """A write that was sent, and whose result is not durable yet."""

    async def make(self) -> ActionRecord:
        try:
            await self._authorise()
            match self.granted.pinned.manner:
                case "asked":
                    await self._ask()
                case "atomic":
                    await self._apply()
                case "sent":
                    await self._try_until_settled()
        except CallRefused as refusal:
            self.record = _failed(self.record, refusal)
        except asyncio.CancelledError:
            if not self.run.stopping and self.record.status != "unknown":
                if self.record.status not in ("success", "error"):
                    self._update(status="cancelled")
                _finish(self.run, self.record)
            raise
        record = _finish(self.run, self.record)
        await self._keep_write()
        return record

    async def _authorise(self) -> None:
        arguments = approval.parse_arguments(
            self.record.arguments, self.granted, by_model=self._for_model
        )
        self._update(arguments=arguments)
        if item := await approval.request_approval(self.context, self.granted, self.record):
            by = {"approved_by": item.resolved_by, "approved_by_id": item.resolved_by_id}
            self._update(arguments=item.arguments, **by)
            if not approval.was_tried(self.context, self.record):
                await approval.recheck_approval(self.context, self.granted, self.record, item)

    async def _ready_action(self, name: str) -> Action:
        action = approval.require_current_action(self.granted, self.record)
        await self.run.pause_if_draining()
        if action.prepare:
            try:
                await action.prepare(
                    self.context.open_action_context(self.record, f"{name}/prepare")
                )
            except ResourceUnavailable as error:
                raise CallRefused(error.code, str(error)) from None
            await self.run.pause_if_draining()
        return action

    async def _ask(self) -> None:
        for number in count(1):
            item = await self._hand_out(number)
            name = try_name(self.record)
            if not (item.status == "expired" and item.is_claimed_write):
                break
            self._update(started_at=item.created_at, deadline=item.resolved_at)
            self.record = as_unknown(self.record, "The program that took the call gave no answer.")
            if self.journal.get(f"{name}/outcome") is None:
                self._note_outcome()
            if await self._decide():
                return
        approval.raise_if_refused(item)
        self._update(status="success", result=item.value, started_at=item.created_at)
        await self._keep(self.context.open_action_context(self.record, name))

    async def _hand_out(self, number: int) -> InboxItem:
        self._update(status="waiting", error=None, tries=number, started_at=clock.now())
        record = self.record
        name = try_name(self.record)
        spec = self.granted.pinned
        if self.journal.get(name) is None:
            approval.require_current_action(self.granted, record)
            self.journal.record(name, record, "action_note")
            self.journal.emit(ActionStarted(step=record.step, record=record))
        details = inbox.ItemDetails(
            action=record.action, arguments=record.arguments, redact=record.redact
        )
        if spec.kind == "question":
            choices = record.arguments.get("choices")
            details["prompt"] = record.arguments["question"]
            details["response_schema"] = {"enum": choices} if choices else None
        else:
            details["effect"] = self.granted.effect
        asked = inbox.build_item(
            self.journal.execution_id,
            f"{name}/call",
            "clarification" if spec.kind == "question" else "call",
            record.step,
            spec.timeout or DAY,
            **details,
        )
        return await inbox.ask(self.run, f"{name}/call", asked)

    async def _apply(self) -> None:
        action = await self._ready_action(self.record.step)
        committer = Committer(self.context, self.record, self._most_chars)
        try:
            await committer.make(action)
        except ActionFailed as error:
            raise CallRefused("action_failed", str(error)) from None
        finally:
            self.record = committer.record

    async def _keep(self, action_context: ActionContext) -> None:
        committer = Committer(self.context, self.record, self._most_chars)
        try:
            await committer.keep(action_context, self.record)
        except BaseException:
            if self._write:
                self.journal.attach_late(self._decision().id, self._write)
            raise
        finally:
            self.record = committer.record

    async def _try_until_settled(self) -> None:
        doubt: Error | None = None
        for number in count(1):
            name = f"{self.record.step}/try/{number}"
            if (outcome := self.journal.get(f"{name}/outcome")) is not None:
                self.record = ActionRecord.model_validate(outcome)
                asked = self.journal.get(f"{name}/retry_after")
                retry_after = asked["seconds"] if asked else 0.0
            else:
                retry_after = await self._try(name, number)
                if self.record.status in ("success", "error"):
                    return
                self._note_outcome()
                await self._keep_write()
            if self.record.status == "unknown":
                if await self._decide():
                    return
                continue
            if self.record.effect == "idempotent" and self.record.error:
                # A try that may have taken effect is not undone by later ones that never left.
                doubt = self.record.error if self.record.error.code == "outcome_unknown" else doubt
            if number >= MAX_TRIES or retry_after > MAX_RETRY_AFTER:
                self._give_up(doubt, retry_after)
                return
            # With jitter, or all the calls that one limit refused would come back at once.
            asked_pause = Backoff(retry_after, jitter=(1, 1.1)).pause_after(1)
            pause = max(_BETWEEN_TRIES.pause_after(number), asked_pause)
            await self.run.sleep(f"{name}/backoff", pause, backoff=True)

    def _give_up(self, doubt: Error | None, retry_after: float) -> None:
        error = doubt or self.record.error
        if error and retry_after:
            advice = f"It asks for a wait of {retry_after:.0f} s before another try."
            error = Error(code=error.code, message=f"{error.message} {advice}")
        self._update(status="unknown" if doubt else "error", error=error)

    async def _try(self, name: str, number: int) -> float:
        """Make one try, and return the seconds that it asked to wait before the next.

        It leaves the record settled, `unknown`, or `waiting` for another try.
        """
        intent = self.journal.get(name)
        if intent is not None and "write" in (intent["effect"], self.granted.effect):
            self.record = as_unknown(ActionRecord.model_validate(intent), _WORKER_STOPPED)
            self.context.open_action_context(
                self.record, name
            ).close()  # which withdraws what the try had asked
            return 0.0
        action = await self._ready_action(name)
        self._update(
            id=intent["id"] if intent else self.record.id,  # which differs after an import
            status="running",
            error=None,
            tries=number,
            started_at=self.record.started_at or clock.now(),
            deadline=clock.after(action.spec.timeout or DEFAULT_TIMEOUT),
        )
        if intent is None:
            self.journal.record(name, self.record, "action_note")
            self.journal.emit(ActionStarted(step=self.record.step, record=self.record))
        action_context = self.context.open_action_context(self.record, name)
        action_context.approvers = [spec.approvers for spec in self.granted.specs]
        try:
            if self.record.effect == "write":
                await self._send_write(action, action_context)
            else:
                await self._send_repeatable(action, action_context, is_again=intent is not None)
        finally:
            action_context.close()
        if action_context.retry_after and self.record.status == "waiting":
            self.journal.record(
                f"{name}/retry_after", {"seconds": action_context.retry_after}, "note"
            )
        if self.record.status == "success":
            await self._keep(action_context)
        return action_context.retry_after or 0.0

    async def _send_repeatable(
        self, action: Action, action_context: ActionContext, *, is_again: bool
    ) -> None:
        if self.record.effect == "idempotent":
            await self.journal.commit()  # or a replay could send other arguments under this key
        self.record = await _send(action, action_context)
        error = self.record.error if self.record.status == "waiting" else None
        if is_again and error and error.code != "outcome_unknown":
            self.record = _again(self.record, "outcome_unknown", _WORKER_STOPPED)

    async def _send_write(self, action: Action, action_context: ActionContext) -> None:
        assert self.record.deadline
        try:
            await self.journal.commit()
            self._write = asyncio.create_task(_send(action, action_context))
            patience = None if action.can_stop else clock.seconds_until(self.record.deadline)
            if (await asyncio.wait([self._write], timeout=patience))[0]:
                self.record = self._write.result()
                return
            self.record = as_unknown(self.record, "The action timed out, and may still be running.")
            self.journal.attach_late(self._decision().id, self._write)
            self._write = None
        except asyncio.CancelledError:
            if self._write is None:
                self.record = _again(
                    self.record, "not_sent", "The call was stopped before it left."
                )
                self._note_outcome()
                raise
            await self._abandon(self._write, stop=action.holds_resource)
            raise

    async def _abandon(self, write: asyncio.Task[ActionRecord], *, stop: bool) -> None:
        """If only its branch was cancelled, a moment's patience may spare a person the question."""
        if not self.run.stopping:
            with suppress(asyncio.CancelledError):
                await asyncio.wait([write], timeout=GRACE_SECONDS)
        if write.done() and write.result().status != "unknown" and not self.run.stopping:
            self.record = write.result()
            return
        self.record = as_unknown(self.record, "The call was abandoned while the action ran.")
        self._note_outcome()
        inbox.open_item(self.journal, decision_name(self.record), self._decision())
        if not (stop and write.cancel()):
            self.journal.attach_late(self._decision().id, write)

    async def _keep_write(self) -> None:
        """If the fence refuses a write's result, whoever decides on it should still see it."""
        if write := self._write:
            try:
                await self.journal.commit()
            except BaseException:
                self.journal.attach_late(self._decision().id, write)
                raise
            self._write = None

    async def _decide(self) -> bool:
        """Whether a person settled the call; if not, they asked for another try."""
        item = await inbox.ask(self.run, decision_name(self.record), self._decision())
        if item.value["outcome"] == "failed":
            raise CallRefused(
                "action_failed", "An operator found that the action did not take effect."
            )
        if item.value["outcome"] == "done":
            self._update(status="success", result=item.value.get("result"), error=None)
            await self._keep(
                self.context.open_action_context(self.record, decision_name(self.record))
            )
        return self.record.status == "success"

    def _decision(self) -> InboxItem:
        return decision_for(self.journal.execution_id, self.record)

    def _note_outcome(self) -> None:
        self.journal.record(f"{try_name(self.record)}/outcome", self.record, "action_note")
        if self.record.status == "unknown":
            self.journal.emit(ActionFinished(step=self.record.step, record=self.record))

    def _update(self, **changes: object) -> None:
        # A copy, because the journal and events still refer to the earlier record.
        self.record = self.record.model_copy(update=changes)


async def _send(action: Action, action_context: ActionContext) -> ActionRecord:
    record = action_context.record
    assert action.invoke
    assert record.deadline
    seconds = clock.seconds_until(record.deadline)
    try:
        if seconds <= 0:
            raise NotSent("The try timed out before it could be sent.")
        async with asyncio.timeout(
            seconds if action.can_stop or record.effect != "write" else None
        ) as action_context.timer:
            result = await action.invoke(record.arguments, CallContext.at(action_context))
    except (ActionFailed, NotSent, OutcomeUnknown, TimeoutError) as fault:
        action_context.retry_after = (
            fault.retry_after if isinstance(fault, TransientFault) else None
        )
        return _after_fault(record, fault)
    finally:
        action_context.timer = None
    return record.model_copy(update={"status": "success", "result": result})


def _after_fault(record: ActionRecord, fault: Exception) -> ActionRecord:
    """Return the record as failed, `unknown`, or `waiting` for another try."""
    if isinstance(fault, RateLimited) and record.effect != "write":
        return _again(record, "action_failed", str(fault))
    if isinstance(fault, ActionFailed):
        return _failed(record, CallRefused("action_failed", str(fault)))
    if isinstance(fault, NotSent):
        return _again(record, "not_sent", str(fault))
    cause = str(fault) or "The action timed out."
    if record.effect == "write":
        return as_unknown(record, cause)
    return _again(record, "outcome_unknown", cause)


def _again(record: ActionRecord, code: str, message: str) -> ActionRecord:
    return _failed(record, CallRefused(code, message, "waiting"))


def _failed(record: ActionRecord, refusal: CallRefused) -> ActionRecord:
    return record.model_copy(update={"status": refusal.status, "error": refusal.error})


def _finish(run: Run, record: ActionRecord) -> ActionRecord:
    record = record.model_copy(update={"ended_at": clock.now()})
    run.journal.record(record.step, record, "action")
    run.journal.emit(ActionFinished(step=record.step, record=record))
    return record
