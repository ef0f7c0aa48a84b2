"""Handing a write whose outcome is unknown to a person."""

from perdure.core.records import ActionRecord, Error, InboxItem
from perdure.runtime.durable.inbox import build_item

DECISION_SCHEMA = {
    "type": "object",
    "properties": {"outcome": {"enum": ["retry", "done", "failed"]}, "result": {}},
    "required": ["outcome"],
    "additionalProperties": False,
}


def mark_unknown(record: ActionRecord, cause: str) -> ActionRecord:
    """Return a copy of the record whose outcome is unknown, for that cause."""
    error = Error(code="outcome_unknown", message=cause)
    return record.model_copy(update={"status": "unknown", "error": error})


def try_name(record: ActionRecord) -> str:
    """Return the journal name of the call's latest try."""
    return f"{record.step}/try/{record.tries}"


def decision_name(record: ActionRecord) -> str:
    """Return the journal name of the decision on the call's latest try."""
    return f"{try_name(record)}/decision"


def build_decision(execution_id: str, record: ActionRecord) -> InboxItem:
    """Build the inbox item that asks whether the call took effect."""
    cause = f"{record.error.message} " if record.error else ""
    return build_item(
        execution_id,
        decision_name(record),
        "decision",
        record.step,
        action=record.action,
        title=record.title,
        arguments=record.arguments,
        prompt=f"{cause}Did {record.action} take effect? Its idempotency key is {record.id}.",
        response_schema=DECISION_SCHEMA,
        retry_after=record.deadline,
        redact=record.redact,
    )


def may_have_written(call: ActionRecord) -> bool:
    """Tell whether the call may have changed the world."""
    # An idempotent call is tried again by itself, so an earlier try may have left.
    is_only_try = call.effect == "write" or call.tries == 1
    never_left = is_only_try and call.error is not None and call.error.code == "not_sent"
    was_refused = call.status in ("error", "denied") or never_left
    return call.effect != "read" and call.tries > 0 and not was_refused
