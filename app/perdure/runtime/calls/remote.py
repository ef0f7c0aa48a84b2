"""Trying a call that leaves the database: intent, time-out, back-off and unknown outcome.

`call.py` lists the journal entries.
"""

import asyncio
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from perdure.core import clock
from perdure.core.backoff import Backoff
from perdure.core.events import ActionStarted
from perdure.core.records import ActionRecord, Error, InboxItem
from perdure.runtime.actions.action import (
    DEFAULT_TIMEOUT,
    Action,
    ActionFailed,
    CallContext,
    NotSent,
    OutcomeUnknown,
    RateLimited,
    Retries,
    SignInRequired,
    TransientFault,
)
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.calls import sign_in
from perdure.runtime.calls.approval import CallRefused, bind_arguments
from perdure.runtime.calls.state import CallState, mark_failed
from perdure.runtime.calls.unknown import decision_name, mark_unknown, try_name
from perdure.runtime.durable import inbox

MAX_RETRY_AFTER = 300.0
"""A call that is asked to wait for more seconds fails at once, so that its caller can go on."""
_WORKER_STOPPED = "The worker stopped while the action ran."


class _Conditions(NamedTuple):
    """What a try asked for before the next: a pause of so many seconds, or a person's sign-in."""

    retry_after: float = 0.0
    link: InboxItem | None = None


async def call_remote(call: CallState) -> None:
    """Try the call until it succeeds, fails for good, or a person decides its outcome."""
    unknown_error: Error | None = None
    retries = call.granted.current.retries if call.granted.current else Retries()
    sign_ins = 0
    for number in count(1):
        name = f"{call.record.step}/try/{number}"
        if (outcome := call.journal.get(f"{name}/outcome")) is not None:
            call.record = ActionRecord.model_validate(outcome)
            retry_after, link = _read_conditions(call, name)
        else:
            retry_after, link = await _try_once(call, name, number)
            if call.record.status in ("success", "error"):
                return
            call.record_outcome()
            await call.commit_write()
        if call.record.status == "unknown":
            if await call.ask_for_decision():
                return
            continue
        # A try that may have taken effect is not undone by later ones that never left.
        error = call.record.error
        if call.record.effect == "idempotent" and error and error.code == "outcome_unknown":
            unknown_error = error
        if link and sign_ins < sign_in.MAX_SIGN_INS:
            sign_ins += 1
            await _wait_for_sign_in(call, name, link, unknown_error)
            continue
        if link or number - sign_ins >= retries.max_tries or retry_after > MAX_RETRY_AFTER:
            _give_up(call, unknown_error, retry_after)
            return
        # With jitter, or all the calls that one limit refused would come back at once.
        requested_pause = Backoff(retry_after, jitter=(1, 1.1)).pause_after(1)
        pause = max(retries.backoff.pause_after(number), requested_pause)
        await call.run.sleep(f"{name}/backoff", pause, backoff=True)


def _read_conditions(call: CallState, name: str) -> _Conditions:
    requested = call.journal.get(f"{name}/retry_after")
    link = call.journal.get(f"{name}/link")
    return _Conditions(
        requested["seconds"] if requested else 0.0, link and InboxItem.model_validate(link)
    )


async def _wait_for_sign_in(
    call: CallState, name: str, item: InboxItem, unknown_error: Error | None
) -> None:
    """Wait for a person to sign in. If none does, an earlier try may still have taken effect."""
    try:
        await sign_in.wait_for_sign_in(call.run, f"{name}/sign_in", item)
    except CallRefused:
        if unknown_error:
            raise CallRefused(unknown_error.code, unknown_error.message, "unknown") from None
        raise


def _give_up(call: CallState, unknown_error: Error | None, retry_after: float) -> None:
    error = unknown_error or call.record.error
    if error and retry_after:
        advice = f"It asks for a wait of {retry_after:.0f} s before another try."
        error = Error(code=error.code, message=f"{error.message} {advice}")
    call.update(status="unknown" if unknown_error else "error", error=error)


async def _try_once(call: CallState, name: str, number: int) -> _Conditions:
    """Make one try, and return what it asked for before the next.

    It leaves the record settled, `unknown`, or `waiting` for another try.
    """
    intent = call.journal.get(name)
    if intent is not None and "write" in (intent["effect"], call.granted.effect):
        call.record = mark_unknown(ActionRecord.model_validate(intent), _WORKER_STOPPED)
        # This withdraws the questions that the try left open.
        call.context.open_action_context(call.record, name).close()
        return _Conditions()
    action = await call.prepare_action(name)
    arguments = bind_arguments(call.context.identity, call.granted, call.record)
    call.update(
        id=intent["id"] if intent else call.record.id,  # which differs after an import
        status="running",
        error=None,
        tries=number,
        started_at=call.record.started_at or clock.now(),
        deadline=clock.after(action.spec.timeout or DEFAULT_TIMEOUT),
    )
    if intent is None:
        call.journal.record(name, call.record, "action_note")
        call.journal.emit(ActionStarted(step=call.record.step, record=call.record))
    action_context = call.context.open_action_context(call.record, name)
    action_context.arguments = arguments
    action_context.approvers = [spec.approvers for spec in call.granted.specs]
    try:
        if call.record.effect == "write":
            await _send_write(call, action, action_context)
        else:
            await _send_repeatable(call, action, action_context, is_resumed=intent is not None)
    finally:
        action_context.close()
    if action_context.retry_after and call.record.status == "waiting":
        call.journal.record(f"{name}/retry_after", {"seconds": action_context.retry_after}, "note")
    if action_context.sign_in and call.record.status == "waiting":
        call.journal.record(f"{name}/link", action_context.sign_in, "note")
    if call.record.status == "success":
        await call.store_result(action_context)
    return _Conditions(action_context.retry_after or 0.0, action_context.sign_in)


async def _send_repeatable(
    call: CallState, action: Action, action_context: ActionContext, *, is_resumed: bool
) -> None:
    """Send a read or an idempotent call, which a later worker may send again."""
    if call.record.effect == "idempotent":
        await call.journal.commit()  # or a replay could send other arguments under this key
    call.record = await _send(action, action_context)
    error = call.record.error if call.record.status == "waiting" else None
    if is_resumed and error and error.code != "outcome_unknown":
        call.record = _mark_for_retry(call.record, "outcome_unknown", _WORKER_STOPPED)


async def _send_write(call: CallState, action: Action, action_context: ActionContext) -> None:
    """Commit the intent, then send the write in a task that can outlive the wait for it."""
    assert call.record.deadline
    try:
        await call.journal.commit()
        call.pending_write = asyncio.create_task(_send(action, action_context))
        timeout = None if action.can_stop else clock.seconds_until(call.record.deadline)
        done, _ = await asyncio.wait([call.pending_write], timeout=timeout)
        if done:
            call.record = call.pending_write.result()
            return
        call.record = mark_unknown(call.record, "The action timed out, and may still be running.")
        call.journal.attach_late(call.build_decision_item().id, call.pending_write)
        call.pending_write = None
    except asyncio.CancelledError:
        if call.pending_write is None:
            call.record = _mark_for_retry(
                call.record, "not_sent", "The call was stopped before it left."
            )
            call.record_outcome()
            raise
        await _abandon(call, call.pending_write, stop=action.holds_resource)
        raise


async def _abandon(call: CallState, write: asyncio.Task[ActionRecord], *, stop: bool) -> None:
    """Stop waiting for a write, and ask a person about it unless its result has come.

    If only its branch was cancelled, a short wait may spare them the question.
    """
    if not call.run.stopping:
        assert call.record.deadline
        grace = call.context.cancel_grace or clock.seconds_until(call.record.deadline)
        with suppress(asyncio.CancelledError):
            await asyncio.wait([write], timeout=grace)
    if write.done() and write.result().status != "unknown" and not call.run.stopping:
        call.record = write.result()
        return
    call.record = mark_unknown(call.record, "The call was abandoned while the action ran.")
    call.record_outcome()
    inbox.open_item(call.journal, decision_name(call.record), call.build_decision_item())
    if not (stop and write.cancel()):
        call.journal.attach_late(call.build_decision_item().id, write)


async def _send(action: Action, action_context: ActionContext) -> ActionRecord:
    """Invoke the action once within its deadline, and return the record of that try."""
    record = action_context.record
    redact = action_context.identity.redact
    assert action.invoke
    assert record.deadline
    seconds = clock.seconds_until(record.deadline)
    try:
        if seconds <= 0:
            raise NotSent("The try timed out before it could be sent.")
        timeout = seconds if action.can_stop or record.effect != "write" else None
        async with asyncio.timeout(timeout) as action_context.timer:
            result = await action.invoke(
                action_context.arguments, CallContext.from_action_context(action_context)
            )
    except SignInRequired as required:
        name = f"{try_name(record)}/sign_in"
        action_context.sign_in = sign_in.build_sign_in(action_context, name, required)
        return _mark_for_retry(record, sign_in.CODE, required.cause)
    except (ActionFailed, NotSent, OutcomeUnknown, TimeoutError) as fault:
        action_context.retry_after = (
            fault.retry_after if isinstance(fault, TransientFault) else None
        )
        return _apply_fault(record, fault, redact(str(fault)), action.retries)
    finally:
        action_context.timer = None
    return record.model_copy(update={"status": "success", "result": redact(result)})


def _apply_fault(
    record: ActionRecord, fault: Exception, cause: str, retries: Retries
) -> ActionRecord:
    """Return the record as failed, `unknown`, or `waiting` for another try."""
    if isinstance(fault, RateLimited) and record.effect != "write":
        return _mark_for_retry(record, "action_failed", cause)
    if isinstance(fault, ActionFailed) and retries.after_failure and retries.max_tries > 1:
        return _mark_for_retry(record, "action_failed", cause)
    if isinstance(fault, ActionFailed):
        return mark_failed(record, CallRefused("action_failed", cause))
    if isinstance(fault, NotSent):
        return _mark_for_retry(record, "not_sent", cause)
    cause = cause or "The action timed out."
    if record.effect == "write":
        return mark_unknown(record, cause)
    return _mark_for_retry(record, "outcome_unknown", cause)


def _mark_for_retry(record: ActionRecord, code: str, message: str) -> ActionRecord:
    return mark_failed(record, CallRefused(code, message, "waiting"))
