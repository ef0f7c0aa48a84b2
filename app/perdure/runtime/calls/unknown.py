"""A write whose outcome is unknown goes to a person."""

from perdure.core.records import ActionRecord, Error, InboxItem
from perdure.runtime.durable.inbox import build_item

DECISION_SCHEMA = {
    "type": "object",
    "properties": {"outcome": {"enum": ["retry", "done", "failed"]}, "result": {}},
    "required": ["outcome"],
    "additionalProperties": False,
}


def as_unknown(record: ActionRecord, cause: str) -> ActionRecord:
    error = Error(code="outcome_unknown", message=cause)
    return record.model_copy(update={"status": "unknown", "error": error})


def try_name(record: ActionRecord) -> str:
    return f"{record.step}/try/{record.tries}"


def decision_name(record: ActionRecord) -> str:
    return f"{try_name(record)}/decision"


def decision_for(execution_id: str, record: ActionRecord) -> InboxItem:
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
