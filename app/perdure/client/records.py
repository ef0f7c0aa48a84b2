"""What the server sends. Fields that this release does not name are kept, as attributes.

A user's token gets the public view, so the fields which that lacks have defaults.
"""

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
    inbox_id: str | None = None
    signal: str | None = None
    until: datetime | None = None
    message: str | None = None
    for_user: bool = False


class Source(Record):
    """A passage that an agent had before it when it answered."""

    id: str | None
    path: str | None
    line: int
    quote: str
    page: int | None = None
    sheet: str | None = None
    slide: int | None = None


class Feedback(Record):
    """What somebody thought of an answer, from -1 to 1."""

    score: float
    comment: str | None
    given_by: str
    given_at: datetime


class Execution(Record):
    """One run of an agent, a flow, a workflow or a task."""

    id: str
    status: str
    text: str | None
    data: Any
    error: Error | None
    usage: Usage = Usage(model_requests=0, input_tokens=0, output_tokens=0, cost_usd=None)
    waiting_on: list[Wait]
    task: dict[str, Any] | None = None
    agent: str | None
    agent_revision: int | None = None
    agent_version: str | None = None
    flow: str | None = None
    workflow: str | None = None
    workflow_version: int | None = None
    answered_by: str | None = None
    sources: list[Source] = []
    feedback: Feedback | None = None
    retried_by: str | None = None
    user: str | None = None
    session: str | None
    workspace: str | None = None
    last_event_id: int
    metadata: dict[str, Any] = {}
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
    user: str | None = None
    for_user: bool = False
    kind: str
    status: str
    step: str
    action: str | None
    title: str | None = None
    arguments: Any
    original_arguments: Any = None
    prompt: str | None
    url: str | None = None
    response_schema: dict[str, Any] | None
    value: Any
    reason: str | None = None
    redact: list[str] = []
    required_roles: list[str] = []
    not_requester: bool = False
    effect: str | None = None
    claimed_until: datetime | None = None
    resolved_by: str | None = None
    resolved_at: datetime | None = None
    on_behalf_of: str | None = None
    created_at: datetime
    expires_at: datetime | None


class DecidedItem(Record):
    """What became of one item of a bulk decision. With an `error`, it was not applied."""

    id: str
    status: str | None
    error: Error | None = None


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
    """A token with which a browser follows one execution, or acts as one user."""

    token: str


class HeldSecrets(Record):
    """The names of an execution's secrets."""

    names: list[str]


class Session(Record):
    """A conversation."""

    name: str
    user: str | None
    title: str | None
    metadata: dict[str, Any]
    turns: int
    open_executions: list[str]
    created_at: datetime
    updated_at: datetime


class Message(Record):
    """One message of a turn."""

    role: str
    text: str = ""
    calls: list[dict[str, Any]] = []


class Turn(Record):
    """A question, and once its execution has ended, the calls and the answer."""

    execution_id: str
    status: str | None
    messages: list[Message]
    answered_by: str | None
    sources: list[Source]
    feedback: Feedback | None
    created_at: datetime


class User(Record):
    """An end user's limits, and what the user has spent."""

    user: str
    limits: dict[str, float | None]
    has_own_limits: bool
    paused: dict[str, Any] | None
    tokens_today: int
    cost_usd_today: float
    tokens_this_month: int
    cost_usd_this_month: float


class DeletedUser(Record):
    """How much was erased with a user."""

    user: str
    executions: int
    sessions: int


class Memory(Record):
    """A fact that is remembered."""

    id: str
    content: Any
    created_at: datetime


class Definition(Record):
    """A stored agent, flow or action."""

    name: str
    revision: int | None
    version: str | None = None
    labels: dict[str, int] = {}
    created_at: datetime | None = None
    retired_at: datetime | None = None
    definition: dict[str, Any]
    warnings: list[str] = []


class ModelRequest(Record):
    """What one attempt sent to a model."""

    number: int
    step: str
    attempt: int
    alias: str
    model: str | None
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    options: dict[str, Any]
    output_schema: dict[str, Any] | None


class RefusedRetry(Record):
    """An execution that could not be retried with the others."""

    execution_id: str
    error: Error


class BulkRetry(Record):
    """What came of retrying many executions."""

    matched: int
    retried: int
    refused: list[RefusedRetry]
    is_throttled: bool
    next_cursor: str | None
    until: datetime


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
