"""Undoing a workflow's writes after a failure or a cancel, newest first.

It goes by the calls' own records, so it also finds a write whose result the code never saw.
"""

from collections.abc import Mapping
from itertools import count

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure, Refusal, StepFailed
from perdure.core.ids import derived_id
from perdure.core.records import ActionRecord
from perdure.runtime.calls.atomic import effect_name
from perdure.runtime.calls.unknown import (
    build_decision,
    decision_name,
    mark_unknown,
    may_have_written,
)
from perdure.runtime.durable import inbox
from perdure.runtime.durable.journal import Journal
from perdure.runtime.durable.run import Run
from perdure.runtime.workflow_definition import read_typed
from perdure.runtime.workflows import commands
from perdure.runtime.workflows.commands import Command, Undo
from perdure.runtime.workflows.operations import Operations


async def undo_writes(operations: Operations, undoable: Mapping[str, Command]) -> list[str]:
    """Undo each of these steps that took effect, and describe those that could not be undone."""
    if not undoable:
        return []
    run = operations.context.run
    await run.journal.reload(list(undoable))
    records = [_find_latest_record(run.journal, step) for step in undoable]
    made = [record for record in records if record and _is_own_and_tried(run.journal, record)]
    failures = []
    made.sort(key=lambda each: each.started_at.timestamp() if each.started_at else 0)
    for record in reversed(made):
        record = await _settle(run, record)
        if record.status != "success":
            continue
        try:
            command = _make_undo_command(undoable[record.step], record)
            await operations.carry_out(f"{record.step}/@undo", command)
        except (Failure, Refusal) as failure:
            failures.append(f"{record.step} ({failure.message})")
    return failures


def _find_latest_record(journal: Journal, step: str) -> ActionRecord | None:
    entry = journal.get(step) or journal.get(effect_name(step))
    if entry is None:
        for number in count(1):
            intent = journal.get(f"{step}/try/{number}")
            if intent is None:
                break
            entry = journal.get(f"{step}/try/{number}/outcome") or intent
    return None if entry is None else ActionRecord.model_validate(entry)


def _is_own_and_tried(journal: Journal, record: ActionRecord) -> bool:
    """Tell whether this execution made the call. A fork leaves its original's writes alone."""
    return record.tries > 0 and record.id == derived_id("ac", journal.execution_id, record.step)


async def _settle(run: Run, record: ActionRecord) -> ActionRecord:
    """Ask a person about a call that may or may not have taken effect."""
    if record.status == "success" or not may_have_written(record):
        return record
    if record.status != "unknown":
        record = mark_unknown(record, "The call was cut off, and the workflow is being undone.")
    decision = build_decision(run.journal.execution_id, record)
    item = await inbox.ask(run, decision_name(record), decision)
    if item.value["outcome"] != "done":
        return record
    return record.model_copy(update={"status": "success", "result": item.value.get("result")})


def _make_undo_command(command: Command, record: ActionRecord) -> Command:
    """Make the call that undoes the command. Raises StepFailed."""
    undo: Undo | None = command.undo
    assert undo
    if isinstance(undo, str):
        return commands.CallAction(name=undo, action=undo, arguments=record.arguments, retries=None)
    try:
        result: Json = record.result
        if command.result_type:
            result = read_typed(command.result_type, result, by_name=True)
        if callable(undo):
            return commands.make_function_call("undo", undo, (result,), {})
        action, make_arguments = undo
        arguments = codec.loads(codec.encode(dict(make_arguments(result))))
    except Exception as error:
        message = f"Its undo could not be prepared from its result: {type(error).__name__}: {error}"
        raise StepFailed(message[:500]) from None
    return commands.CallAction(name=action, action=action, arguments=arguments, retries=None)
