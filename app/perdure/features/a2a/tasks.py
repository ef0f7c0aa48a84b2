"""An execution as an A2A task, in the protocol's JSON.

The SDK's classes would turn a large integer into a float, and refuse a lone surrogate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.records import Execution, InboxItem, Status
from perdure.core.redaction import redact

ANSWER = "answer"
"""The id of the artifact that holds the answer."""
WORKING = "TASK_STATE_WORKING"
INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
STATES: dict[Status, str] = {
    "queued": "TASK_STATE_SUBMITTED",
    "running": WORKING,
    "waiting": WORKING,
    "completed": "TASK_STATE_COMPLETED",
    "failed": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
}
_ITEM_FIELDS = {"kind", "action", "arguments", "response_schema"}


@dataclass(frozen=True)
class TaskView:
    """An execution, as far as one caller may see it."""

    execution: Execution
    is_public: bool
    items: Sequence[InboxItem] = ()
    """Its inbox items that the caller may see, oldest first."""

    @property
    def ids(self) -> dict[str, Json]:
        return {"taskId": self.execution.id, "contextId": self.context_id}

    @property
    def context_id(self) -> str:
        return self.execution.session or self.execution.id

    @property
    def state(self) -> str:
        is_asking = any(wait.inbox_id for wait in self.execution.waiting_on)
        return INPUT_REQUIRED if is_asking else STATES[self.execution.status]

    @property
    def pending(self) -> list[InboxItem]:
        return [item for item in self.items if item.status == "pending"]

    def as_task(self, artifacts: Sequence[Json] = (), history: Sequence[Json] = ()) -> Json:
        task = {"id": self.execution.id, "contextId": self.context_id, "status": self.as_status()}
        return task | {k: v for k, v in [("artifacts", artifacts), ("history", history)] if v}

    def as_status(self) -> Json:
        execution = self.execution
        status = {"state": self.state, "timestamp": format_time(get_change_time(execution))}
        if execution.error:
            cause = "The execution failed." if self.is_public else execution.error.message
            parts = [{"text": cause}, {"data": {"code": execution.error.code}}]
            status["message"] = self.make_message("error", "ROLE_AGENT", parts)
        elif self.state == INPUT_REQUIRED and self.pending:
            status["message"] = self._ask(self.pending[0])
        elif self.state == INPUT_REQUIRED:
            parts = [{"text": "The task waits for an operator."}]
            status["message"] = self.make_message("waiting", "ROLE_AGENT", parts)
        return status

    def list_answer_parts(self) -> list[Json]:
        execution = self.execution
        if execution.status != "completed":
            return []
        is_hidden = execution.data_is_private and (self.is_public or execution.text)
        if execution.data is not None and not is_hidden:
            return [{"data": execution.data, "mediaType": "application/json"}]
        return [{"text": execution.text}] if execution.text else []

    def list_history(self, asked: Json) -> Iterator[Json]:
        """Yield the first message, and each question with its answer."""
        first = self.make_message("input", "ROLE_USER", [_as_part(asked)])
        match self.execution.metadata:
            case {"a2a": {"message_id": str(id)}}:
                first["messageId"] = id
        yield first
        for item in self.items:
            yield self._ask(item)
            if item.status in ("approved", "denied", "answered"):
                said = redact(item).value if item.status == "answered" else item.status
                yield self.make_message(f"{item.id}-answer", "ROLE_USER", [_as_part(said)])

    def make_message(self, name: str, role: str, parts: Sequence[Json]) -> Json:
        return {"messageId": f"{self.execution.id}-{name}", "role": role, "parts": parts} | self.ids

    def _ask(self, item: InboxItem) -> Json:
        item = redact(item)
        call = item.action and f"{item.action} {codec.dumps(item.arguments)}"
        text = item.prompt or ""
        if item.kind == "approval":
            about = " ".join(filter(None, ["This needs approval.", item.title or call, text]))
            text = f"{about}\nReply `approve {item.id}` or `deny {item.id}`."
        elif item.kind == "call":
            text = f"Reply with the result of this call: {call}"
        details = {"inbox_id": item.id} | item.model_dump(include=_ITEM_FIELDS, exclude_none=True)
        return self.make_message(item.id, "ROLE_AGENT", [{"text": text}, {"data": details}])


def get_change_time(execution: Execution) -> datetime:
    return execution.ended_at or execution.created_at


def format_time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def _as_part(value: Json) -> Json:
    return {"text": value or ""} if isinstance(value, str | None) else {"data": value}
