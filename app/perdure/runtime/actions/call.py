"""One action call, from the arguments to its record.

Journal entries, under the call's step:

    STEP/approval          the resolved approval, if one was asked
    STEP/try/N             the intent: committed before anything but a `read` is sent
    STEP/try/N/outcome     a try that settled nothing
    STEP/try/N/decision    what a person said of it
    STEP                   the final record
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from perdure.runtime.actions.action import (
    DAY,
    DEFAULT_TIMEOUT,
    Action,
    ActionFailed,
    CallContext,
    Granted,
    NotSent,
    OutcomeUnknown,
)
from perdure.runtime.actions.atomic import AtomicCall
from perdure.runtime.actions.unknown import as_unknown, decision_for, decision_name, try_name
from perdure.runtime.core import clock, codec, schemas
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import unknown
from perdure.runtime.core.events import ActionFinished, ActionStarted
from perdure.runtime.core.ids import derived_id
from perdure.runtime.core.records import ActionRecord, ActionStatus, Error, InboxItem
from perdure.runtime.durable import inbox
from perdure.runtime.durable.run import Run

MAX_TRIES = 3
"""For what is safe to try again without asking anyone."""
GRACE_SECONDS = 2.0
_WORKER_STOPPED = "The worker stopped while the action ran."


class _Refused(Exception):
    """The call ends without a result."""

    def __init__(self, code: str, message: str, status: ActionStatus = "error") -> None:
        self.status, self.error = status, Error(code=code, message=message)


async def call_action(
    run: Run, step: str, granted: Mapping[str, Granted], name: str, arguments: Json
) -> ActionRecord:
    """`arguments` is an object, or the text that a model wrote for one. A failure is a record."""
    journal = run.journal
    if (entry := journal.get(step)) is not None:
        return ActionRecord.model_validate(entry)
    record = ActionRecord(
        id=derived_id("ac", journal.execution_id, step),
        step=step,
        action=name,
        arguments=arguments,
        status="waiting",
    )
    if name in granted:
        return await _Call(run, granted[name], record).make()
    cause = unknown("action", name, granted) if name else "The call is unreadable or has no name."
    return _finish(run, _failed(record, _Refused("unknown_action", cause)))


class _Call:
    def __init__(self, run: Run, granted: Granted, record: ActionRecord) -> None:
        self.run, self.journal, self.granted = run, run.journal, granted
        self.record = record
        record.effect = granted.effect
        self._write: asyncio.Task[ActionRecord] | None = None
        """A write that was sent, and whose result is not durable yet."""

    async def make(self) -> ActionRecord:
        try:
            await self._authorise()
            if self.granted.pinned.kind == "client":
                await self._ask_client()
            elif self.granted.pinned.is_atomic:
                await self._apply()
            else:
                await self._try_until_settled()
        except _Refused as refusal:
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
        """A call that got past this once is not judged again: it may have taken effect."""
        step, name = self.record.step, f"{self.record.step}/approval"
        self._update(arguments=_parse(self.record.arguments))
        if not inbox.was_asked(self.journal, name):
            if self.journal.get(f"{step}/try/1") is not None:
                return
            self._current_action()
            if not any(spec.needs_approval(self.record.arguments) for spec in self.granted.specs):
                return
            self.journal.record(f"{step}/waiting", self.record, "action_note")
        spec = self.granted.pinned
        asked = inbox.question(
            self.journal.execution_id,
            name,
            "approval",
            step,
            spec.approval_timeout,
            action=self.record.action,
            arguments=self.record.arguments,
            prompt=spec.description or None,
            response_schema=spec.parameters,
        )
        self._update(arguments=_unless_refused(await inbox.ask(self.run, name, asked)).arguments)

    def _current_action(self) -> Action:
        """Checked before every try, since the configuration may have changed during a wait."""
        action = self.granted.current
        if action is None or (action.invoke is None) != (self.granted.pinned.kind == "client"):
            raise _Refused("action_removed", f"{self.record.action} is no longer available.")
        for spec in self.granted.specs:
            if problems := schemas.violations(spec.parameters, self.record.arguments):
                raise _Refused("invalid_arguments", "; ".join(problems))
        return action

    async def _ask_client(self) -> None:
        self._update(tries=1, started_at=clock.now())
        name = try_name(self.record)
        if self.journal.get(name) is None:
            self._current_action()
            self.journal.record(name, self.record, "action_note")
            self.journal.emit(ActionStarted(step=self.record.step, record=self.record))
        asked = inbox.question(
            self.journal.execution_id,
            f"{name}/call",
            "call",
            self.record.step,
            self.granted.pinned.timeout or DAY,
            action=self.record.action,
            arguments=self.record.arguments,
        )
        item = await inbox.ask(self.run, f"{name}/call", asked)
        self._update(
            status="success", result=_unless_refused(item).value, started_at=item.created_at
        )

    async def _apply(self) -> None:
        call = AtomicCall(self.run, self.record)
        try:
            if call.record.status != "success":
                await call.make(self._current_action())
        except ActionFailed as error:
            raise _Refused("action_failed", str(error)) from None
        finally:
            self.record = call.record

    async def _try_until_settled(self) -> None:
        doubt: Error | None = None
        for number in count(1):
            name = f"{self.record.step}/try/{number}"
            if (outcome := self.journal.get(f"{name}/outcome")) is not None:
                self.record = ActionRecord.model_validate(outcome)
            else:
                await self._try(name, number)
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
            if number >= MAX_TRIES:
                self._update(
                    status="unknown" if doubt else "error", error=doubt or self.record.error
                )
                return
            await self.run.sleep(f"{name}/backoff", 0.25 * 2**number, backoff=True)

    async def _try(self, name: str, number: int) -> None:
        """Leaves the record settled, `unknown`, or `waiting` for another try."""
        intent = self.journal.get(name)
        if intent is not None and "write" in (intent["effect"], self.granted.effect):
            self.record = as_unknown(ActionRecord.model_validate(intent), _WORKER_STOPPED)
            return
        action = self._current_action()
        await self.run.may_start()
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
        if self.record.effect == "write":
            await self._send_write(action)
            return
        if self.record.effect == "idempotent":
            await self.journal.commit()  # or a replay could send other arguments under this key
        self.record = await _send(action, self.record, self.journal.execution_id)
        if intent is not None and self.record.error and self.record.error.code == "not_sent":
            self.record = _again(self.record, "outcome_unknown", _WORKER_STOPPED)

    async def _send_write(self, action: Action) -> None:
        assert self.record.deadline
        try:
            await self.journal.commit()
            self._write = asyncio.create_task(_send(action, self.record, self.journal.execution_id))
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
            await self._abandon(self._write)
            raise

    async def _abandon(self, write: asyncio.Task[ActionRecord]) -> None:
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
            raise _Refused(
                "action_failed", "An operator found that the action did not take effect."
            )
        if item.value["outcome"] == "done":
            self._update(status="success", result=item.value.get("result"), error=None)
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


async def _send(action: Action, record: ActionRecord, execution_id: str) -> ActionRecord:
    assert action.invoke
    assert record.deadline
    context = CallContext(record.id, execution_id, record.step, record.tries)
    seconds = clock.seconds_until(record.deadline)
    try:
        if seconds <= 0:
            raise NotSent("The try timed out before it could be sent.")
        async with asyncio.timeout(
            seconds if action.can_stop or record.effect != "write" else None
        ):
            result = await action.invoke(record.arguments, context)
    except ActionFailed as error:
        return _failed(record, _Refused("action_failed", str(error)))
    except NotSent as error:
        return _again(record, "not_sent", str(error))
    except (OutcomeUnknown, TimeoutError) as error:
        cause = str(error) or "The action timed out."
        if record.effect == "write":
            return as_unknown(record, cause)
        return _again(record, "outcome_unknown", cause)
    return record.model_copy(update={"status": "success", "result": result})


def _parse(arguments: Json) -> dict[str, Json]:
    if isinstance(arguments, str):
        try:
            arguments = codec.loads_untrusted(arguments) if arguments.strip() else {}
        except ValueError as error:
            raise _Refused("invalid_arguments", f"The arguments are not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise _Refused("invalid_arguments", "The arguments must be a JSON object.")
    return arguments


def _unless_refused(item: InboxItem) -> InboxItem:
    if item.status == "denied":
        reason = f": {item.reason}" if item.reason else "."
        raise _Refused("denied", f"The call was denied and not run{reason}", "denied")
    if item.status == "expired":
        what = "it is not known whether it ran" if item.kind == "call" else "the call was not run"
        raise _Refused("expired", f"Nobody answered the {item.kind} in time, so {what}.", "expired")
    return item


def _again(record: ActionRecord, code: str, message: str) -> ActionRecord:
    return _failed(record, _Refused(code, message, "waiting"))


def _failed(record: ActionRecord, refusal: _Refused) -> ActionRecord:
    return record.model_copy(update={"status": refusal.status, "error": refusal.error})


def _finish(run: Run, record: ActionRecord) -> ActionRecord:
    record = record.model_copy(update={"ended_at": clock.now()})
    run.journal.record(record.step, record, "action")
    run.journal.emit(ActionFinished(step=record.step, record=record))
    return record
