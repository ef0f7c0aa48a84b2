"""What the server sends. Fields that this release does not name are kept, as attributes."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """The base of what the server sends."""

    model_config = ConfigDict(extra="allow", frozen=True)


class Error(Record):
    """A stable code, and a message for people."""

    code: str
    message: str


class Usage(Record):
    """Requests, tokens and cost."""

    model_requests: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class Wait(Record):
    """One thing that a waiting execution waits for."""

    kind: str
    step: str | None
    inbox_id: str | None
    signal: str | None
    until: datetime | None
    message: str | None = None


class Execution(Record):
    """One run of an agent, a flow, a workflow or a task."""

    id: str
    status: str
    text: str | None
    data: Any
    error: Error | None
    usage: Usage
    waiting_on: list[Wait]
    task: dict[str, Any] | None
    agent: str | None
    flow: str | None
    workflow: str | None = None
    workflow_version: int | None = None
    answered_by: str | None = None
    session: str | None
    workspace: str | None
    last_event_id: int
    metadata: dict[str, Any]
    created_at: datetime
    start_at: datetime | None = None
    ended_at: datetime | None
    warnings: list[str] = []

    @property
    def has_ended(self) -> bool:
        return self.ended_at is not None


class InboxItem(Record):
    """Something that an execution asks of a person or a program."""

    id: str
    execution_id: str
    kind: str
    status: str
    step: str
    action: str | None
    arguments: Any
    original_arguments: Any
    prompt: str | None
    response_schema: dict[str, Any] | None
    value: Any
    reason: str | None
    redact: list[str]
    required_roles: list[str] = []
    not_requester: bool = False
    effect: str | None = None
    claimed_until: datetime | None = None
    resolved_by: str | None
    created_at: datetime
    expires_at: datetime | None


class Key(Record):
    """An API key, without its secret."""

    id: str
    name: str
    tenant: str
    scopes: list[str]
    roles: list[str] = []
    created_at: datetime
    expires_at: datetime | None = None


class NewKey(Key):
    """A key that was just made, with its secret in `key`."""

    key: str


class Token(Record):
    """A token with which a browser follows one execution."""

    token: str


class Definition(Record):
    """A stored agent, flow or action."""

    name: str
    revision: int | None
    definition: dict[str, Any]
    warnings: list[str] = []


class Workflow(Record):
    """A workflow that the server's plugins register."""

    name: str
    versions: list[int]
    description: str
    input_schema: dict[str, Any]
    result_schema: dict[str, Any]


class Event(Record):
    """One event. The fields of its type, such as `delta` or `path`, are attributes too."""

    id: int
    type: str
    execution_id: str
    at: datetime
    step: str | None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def is_last(self) -> bool:
        return self.type in ("execution.completed", "execution.failed", "execution.cancelled")
