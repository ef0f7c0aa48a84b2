"""One action call, from the arguments to its record.

Journal entries, under the call's step:

    STEP/try/N             the intent: committed before anything but a `read` is sent
    STEP/try/N/call        for a `client` action or a question: the resolved inbox item
    STEP/try/N/outcome     a try that settled nothing
    STEP/try/N/retry_after the seconds that it asked to wait, if it did
    STEP/try/N/link        the item to open, if it was refused until a person signs in
    STEP/try/N/sign_in     that item, once it is resolved
    STEP/try/N/backoff     the pause before the next try
    STEP/try/N/decision    what a person said of it
    STEP                   the final record
    STEP/guarded           what the guards changed in its result
    STEP/digest            what a model is shown of that result, if it is large

A call is authorised (`approval.py`), and then dispatched through the inbox, atomically
(`atomic.py`), to something remote (`remote.py`), or to an agent. Approvals, atomic calls and the
action's own context add further entries.
"""

import asyncio
from collections.abc import Mapping
from itertools import count

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.events import ActionFinished, ActionStarted
from perdure.core.ids import derived_id
from perdure.core.records import ActionRecord, Artifact, InboxItem
from perdure.runtime.actions import artifacts
from perdure.runtime.actions.action import (
    DAY,
    ActionFailed,
    GrantedAction,
)
from perdure.runtime.calls import approval
from perdure.runtime.calls.approval import CallRefused
from perdure.runtime.calls.atomic import Committer, effect_name
from perdure.runtime.calls.remote import call_remote
from perdure.runtime.calls.state import CallState, get_guard_point, mark_failed
from perdure.runtime.calls.unknown import mark_unknown, try_name
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable import inbox
from perdure.runtime.durable.run import Run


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

    `arguments` is an object, or the text that a model wrote for one. Raises a Failure if a guard
    does not pass the result, which the journal has by then.
    """
    record = await _call_once(context, step, granted, name, arguments, for_model)
    if not (record.is_guarded and context.guards):
        return record
    point = get_guard_point(granted[name]) if name in granted else "results"
    shown = [record.result, record.error and record.error.message]
    record = replace_outcome(record, await context.guards.check(point, f"{step}/guarded", shown))
    max_chars = granted[name].pinned.max_result_chars if for_model and name in granted else None
    if max_chars and len(codec.as_text(record.result)) > max_chars:
        return await _digest_passed(context, record, max_chars)
    return record


async def _digest_passed(
    context: ExecutionContext, record: ActionRecord, max_chars: int
) -> ActionRecord:
    """Digest a result that its guards have seen whole, since a cut could hide a text from them."""
    journal = context.run.journal
    name = f"{record.step}/digest"
    await journal.load([name])
    if (stored := journal.get(name)) is None:
        action_context = context.open_action_context(record, name)
        action_context.artifacts = list(record.artifacts)
        digested = await artifacts.digest_result(action_context, record, max_chars)

        async def store(transaction: object) -> Json:
            for change in action_context.changes:
                await change(transaction)
            files = [each.model_dump() for each in action_context.artifacts]
            return {"result": digested.result, "artifacts": files}

        async with action_context.workspace.lock_writes():
            stored = await journal.transact(name, store, "result")
    files = [Artifact.model_validate(each) for each in stored["artifacts"]]
    return record.model_copy(update={"result": stored["result"], "artifacts": files})


def replace_outcome(record: ActionRecord, passed: list[Json]) -> ActionRecord:
    """Return the record with the result and the error's message that the guards passed."""
    result, message = passed
    error = record.error and record.error.model_copy(update={"message": message})
    return record.model_copy(update={"result": result, "error": error})


async def _call_once(
    context: ExecutionContext,
    step: str,
    granted: Mapping[str, GrantedAction],
    name: str,
    arguments: Json,
    for_model: bool,
) -> ActionRecord:
    journal = context.run.journal
    await journal.load([step])
    if (entry := journal.get(step)) is not None:
        record = ActionRecord.model_validate(entry)
        if name in granted and (action := granted[name].current):
            await context.interceptor.revisit_call(action, record)
        return record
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
        return await _run_call(CallState(context, granted[name], record, for_model))
    cause = "The call is unreadable or has no name."
    if name:
        cause = describe_unknown("action", name, granted)
    return _finish(context.run, mark_failed(record, CallRefused("unknown_action", cause)))


async def _run_call(call: CallState) -> ActionRecord:
    """Authorise the call, dispatch it, and journal its final record."""
    try:
        await _authorise(call)
        match call.granted.pinned.dispatch:
            case "inbox":
                await _call_through_inbox(call)
            case "atomic":
                await _call_atomically(call)
            case "remote":
                await call_remote(call)
            case "inline":
                await _call_inline(call)
    except CallRefused as refusal:
        call.record = mark_failed(call.record, refusal)
    except asyncio.CancelledError:
        if not call.run.stopping and call.record.status != "unknown":
            if call.record.status not in ("success", "error"):
                call.update(status="cancelled")
            _finish(call.run, call.record)
        raise
    record = _finish(call.run, call.record)
    await call.commit_write()
    return record


async def _authorise(call: CallState) -> None:
    """Parse the arguments, and get the approval that they need. Raises CallRefused."""
    arguments = approval.parse_arguments(
        call.record.arguments, call.granted, by_model=call.for_model
    )
    call.set_arguments(arguments)
    item = await approval.request_approval(call.context, call.granted, call.record)
    if item is None:
        return
    call.set_arguments(item.arguments)
    call.update(approved_by=item.resolved_by, approved_by_id=item.resolved_by_id)
    if not approval.was_tried(call.context, call.record):
        await approval.recheck_approval(call.context, call.granted, call.record, item)


async def _call_through_inbox(call: CallState) -> None:
    """Put the call in the inbox, and wait for a client program or a person to answer it."""
    for number in count(1):
        item = await _wait_for_answer(call, number)
        name = try_name(call.record)
        if not (item.status == "expired" and item.is_claimed_write):
            break
        call.update(started_at=item.created_at, deadline=item.resolved_at)
        call.record = mark_unknown(call.record, "The program that took the call gave no answer.")
        if call.journal.get(f"{name}/outcome") is None:
            call.record_outcome()
        if await call.ask_for_decision():
            return
    approval.raise_if_refused(item)
    call.update(
        status="success",
        result=call.context.identity.redact(item.value),
        started_at=item.created_at,
    )
    await call.store_result(call.context.open_action_context(call.record, name))


async def _wait_for_answer(call: CallState, number: int) -> InboxItem:
    """Open the inbox item for that try, and return it once it is resolved."""
    call.update(status="waiting", error=None, tries=number, started_at=clock.now())
    record = call.record
    name = try_name(call.record)
    spec = call.granted.pinned
    arguments = approval.bind_arguments(call.context.identity, call.granted, record)
    if spec.kind == "question" and (guards := call.context.guards):
        arguments = await guards.check("output", f"{name}/guarded", arguments)
    if call.journal.get(name) is None:
        approval.require_current_action(call.granted, record)
        call.journal.record(name, record, "action_note")
        call.journal.emit(ActionStarted(step=record.step, record=record))
    details = inbox.ItemDetails(
        action=record.action, title=record.title, arguments=arguments, redact=record.redact
    )
    if spec.kind == "question":
        choices = arguments.get("choices")
        details["prompt"] = arguments["question"]
        details["response_schema"] = {"enum": choices} if choices else None
    else:
        details["effect"] = call.granted.effect
    item = inbox.build_item(
        call.journal.execution_id,
        f"{name}/call",
        "clarification" if spec.kind == "question" else "call",
        record.step,
        spec.timeout or DAY,
        **details,
    )
    return await inbox.ask(call.run, f"{name}/call", item)


async def _call_atomically(call: CallState) -> None:
    """Run an atomic action, and commit its changes together with its record."""
    action = await call.prepare_action(call.record.step)
    committer = Committer(call.context, call.record, call.max_result_chars)
    try:
        await committer.call_atomically(action)
    except ActionFailed as error:
        raise CallRefused("action_failed", str(error)) from None
    finally:
        call.record = committer.record


async def _call_inline(call: CallState) -> None:
    """Run an agent within this execution. It has no intent or time-out, since its own steps do."""
    action = approval.require_current_action(call.granted, call.record)
    assert action.run_inline
    call.update(status="running", tries=1, started_at=clock.now())
    name = try_name(call.record)
    if (begun := call.journal.get(name)) is None:
        call.journal.record(name, call.record, "action_note")
        call.journal.emit(ActionStarted(step=call.record.step, record=call.record))
    else:
        call.update(started_at=ActionRecord.model_validate(begun).started_at)
    try:
        result = await action.run_inline(call.record.step, call.record.arguments)
    except ActionFailed as error:
        raise CallRefused("action_failed", str(error)) from None
    call.update(status="success", result=result)
    await call.store_result(call.context.open_action_context(call.record, name))


def _finish(run: Run, record: ActionRecord) -> ActionRecord:
    """Journal the call's final record, and emit it."""
    record = record.model_copy(update={"ended_at": clock.now()})
    run.journal.record(record.step, record, "action")
    run.journal.emit(ActionFinished(step=record.step, record=record))
    return record
