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
        arguments=record.arguments,
        prompt=f"{cause}Did {record.action} take effect? Its idempotency key is {record.id}.",
        response_schema=DECISION_SCHEMA,
        retry_after=record.deadline,
        redact=record.redact,
    )
