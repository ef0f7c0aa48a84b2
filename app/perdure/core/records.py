"""What the API shows and events carry: executions, action records and inbox items."""

from datetime import datetime
from operator import not_
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from perdure.core.codec import Json

Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
ENDED = frozenset({"completed", "failed", "cancelled"})
Lifecycle = Literal["open", "sealed", "closed"]
Effect = Literal["read", "idempotent", "write"]
InboxKind = Literal["approval", "decision", "clarification", "control", "guidance", "ack", "call"]
InboxStatus = Literal["pending", "approved", "denied", "answered", "expired", "cancelled"]
ActionStatus = Literal[
    "waiting", "running", "success", "error", "denied", "expired", "unknown", "cancelled"
]
Warnings = Annotated[list[str], Field(exclude_if=not_)]
"""What was accepted, but will not work as it reads. The field is left out if there are none."""
TextIfAny = Annotated[str | None, Field(exclude_if=lambda text: text is None)]

FlagIfSet = Annotated[bool, Field(exclude_if=not_)]


class Record(BaseModel):
    """The base of what the API returns.

    Every field is always sent, so the API's schema lists each as required.
    """

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class Error(Record):
    """A stable code, and a message for people."""

    code: str
    message: str


class Usage(Record):
    """Requests, tokens and cost.

    Counts that no provider reported, and costs of models with no known price, are null.
    """

    model_requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int | None = Field(None, description="The part of the input read from a cache.")
    cache_write_tokens: int | None = Field(None, description="The part that was put in a cache.")
    reasoning_tokens: int | None = Field(None, description="The part of the output that reasoned.")
    cost_usd: float | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        theirs = vars(other)
        return Usage(
            **{
                name: mine if theirs[name] is None else (mine or 0) + theirs[name]
                for name, mine in vars(self).items()
            }
        )


class Wait(Record):
    """One thing that a waiting execution waits for."""

    kind: InboxKind | Literal["sleep", "signal", "close", "code"]
    step: str | None
    inbox_id: str | None = None
    signal: str | None = None
    until: datetime | None = None
    message: TextIfAny = Field(None, description="For `code`: what no worker has.")
    for_user: FlagIfSet = Field(False, description="The execution's own user can answer it.")


class Criterion(Record):
    """One of a task's success criteria, and how it was judged."""

    id: str
    text: str
    status: Literal["open", "met", "unmet"] = Field("open", description="Open until it is judged.")
    reason: str | None = None
    evidence: list[str] = Field(default_factory=list, description="Ids in the task's ledger.")
    quote: str | None = Field(None, description="From that evidence; the host has found it there.")


class Deliverable(Record):
    """A file, as the host last read it back."""

    path: str
    status: Literal["missing", "empty", "untouched", "written"] = "missing"
    bytes: int | None = None
    sha256: str | None = None


class Task(Record):
    """How far a task has come, and whether its work was accepted."""

    accepted: bool
    artifact_status: Literal["none", "partial", "degraded", "accepted"] = Field(
        description="`degraded`: accepted, though an optional card failed."
    )
    strategy: str | None
    progress: float = Field(description="The share of the criteria that are met.")
    criteria: list[Criterion]
    artifacts: list[Deliverable]
    obstacles: list[str] = Field(description="What kept it from being accepted.")
    response: TextIfAny = Field(None, description="Once accepted: its answer in prose.")


class Source(Record):
    """A passage that an agent had before it when it answered."""

    id: str | None = Field(None, description="Of a record.")
    path: str | None = Field(None, description="Of a file.")
    line: int = Field(description="Where the quote is in the searched text, from 1.")
    quote: str
    page: int | None = Field(None, exclude_if=lambda value: value is None)
    sheet: str | None = Field(None, exclude_if=lambda value: value is None)
    slide: int | None = Field(None, exclude_if=lambda value: value is None)


class Feedback(Record):
    """What somebody thought of an answer."""

    score: float = Field(description="From -1 to 1.")
    comment: str | None = None
    given_by: str
    given_at: datetime


class ToolRequest(Record):
    """A call to one of the caller's own tools, which the caller is to make."""

    id: str
    name: str
    arguments: Json


class Outcome(Record):
    """What an execution leaves behind."""

    text: str | None = None
    data: Json = None
    data_is_private: bool = Field(False, description="A flow's is, unless `output` declares it.")
    reasoning: str | None = None
    error: Error | None = None
    task: Task | None = None
    answered_by: str | None = Field(None, description="The stored agent that gave the answer.")
    sources: list[Source] = Field(default_factory=list, description="Of an answer from retrieval.")
    tool_calls: list[ToolRequest] = Field(
        default_factory=list,
        exclude_if=not_,
        description="If it ended by calling tools that a protocol's client brought.",
    )


class Execution(Outcome):
    """One run of an agent, a flow or a task."""

    id: str
    status: Status
    usage: Usage
    waiting_on: list[Wait] = Field(default_factory=list)
    agent: str | None = None
    agent_revision: int | None = None
    agent_version: str | None = Field(
        None, description="For an agent of the configuration: a digest of its definition."
    )
    flow: str | None = None
    flow_revision: int | None = None
    workflow: str | None = None
    workflow_version: int | None = Field(None, description="The one that it started with.")
    lifecycle: Lifecycle | None = Field(None, description="Of a flow, a DAG or a workflow.")
    user: str | None = Field(None, description="The end user that it is for.")
    session: str | None = None
    workspace: str | None = None
    last_event_id: int
    metadata: dict[str, Json]
    feedback: Feedback | None = None
    retried_by: str | None = Field(None, description="Its latest retry.")
    created_at: datetime
    start_at: datetime | None = Field(None, description="If its start was delayed: until when.")
    ended_at: datetime | None = None
    warnings: Warnings = Field(
        default_factory=list, description="Only in the reply that creates it."
    )


class Isolation(Record):
    """What a probe, run inside the sandbox, found to be out of its reach."""

    provider: str
    files: bool = Field(description="The host's files, apart from its programs.")
    network: bool
    unix_sockets: bool
    processes: bool = Field(description="The host's can be neither signalled nor inspected.")
    privileges: bool = Field(description="It is not root, and cannot become it.")
    syscalls: bool = Field(description="The host kernel's riskier calls are out of reach.")


class Artifact(Record):
    """A file in which an action's large or binary result is kept."""

    path: str = Field(description="In the execution's workspace.")
    media_type: str
    bytes: int
    sha256: str


class ActionRecord(Record):
    """One action call: its arguments, its status and its result."""

    id: str = Field(description="Also the call's Idempotency-Key.")
    step: str
    action: str
    title: TextIfAny = Field(None, description="The action's `title`, filled in for this call.")
    arguments: Json
    effect: Effect | None = None
    status: ActionStatus
    result: Json = None
    error: Error | None = None
    tries: int = 0
    started_at: datetime | None = None
    deadline: datetime | None = Field(None, description="When the latest try times out.")
    ended_at: datetime | None = None
    approved_by: str | None = Field(None, description="The name of the key that approved it.")
    approved_by_id: str | None = None
    isolation: Isolation | None = None
    artifacts: list[Artifact] = Field(default_factory=list)
    redact: list[str] = Field(default_factory=list, description="The paths that are not shown.")
    is_guarded: FlagIfSet = Field(False, description="Its caller gets what the guards pass of it.")


class InboxItem(Record):
    """Something that an execution asks of a person or a client program."""

    id: str
    execution_id: str
    user: str | None = Field(None, description="The execution's.")
    for_user: bool = Field(False, description="That user sees it, and may answer it.")
    kind: InboxKind
    status: InboxStatus = "pending"
    step: str
    action: str | None = None
    title: TextIfAny = Field(None, description="The action's `title`, filled in for this call.")
    arguments: Json = None
    original_arguments: Json = Field(None, description="As asked, before any edit.")
    prompt: str | None = None
    url: TextIfAny = Field(None, description="A page for the person to open, such as to sign in.")
    response_schema: dict[str, Json] | None = None
    value: Json = Field(None, description="The answer.")
    retry_after: datetime | None = Field(
        None, description="For an unknown outcome: when its try times out and `retry` is allowed."
    )
    late_result: Json = Field(
        None, description="For an unknown outcome: what the try gave after all, if it came in late."
    )
    required_roles: list[str] = Field(default_factory=list, description="To approve, all of them.")
    not_requester: bool = Field(False, description="Whoever started it may not approve it.")
    effect: Effect | None = Field(None, description="Of a `call`.")
    claimed_by: str | None = Field(None, description="For a `call`: the program that took it.")
    claimed_until: datetime | None = None
    created_at: datetime
    expires_at: datetime | None = None
    resolved_by: str | None = None
    resolved_by_id: str | None = None
    resolved_by_roles: list[str] = Field(default_factory=list)
    resolved_by_requester: bool = False
    resolved_by_user: bool = Field(False, description="With the user's own token.")
    on_behalf_of: str | None = Field(None, description="The person that the key decided for.")
    resolved_at: datetime | None = None
    reason: str | None = None
    redact: list[str] = Field(default_factory=list, description="As on its action's record.")

    @property
    def is_claimed_write(self) -> bool:
        """Whether a program has taken this write, so that it may have had its effect.

        Nobody else may then take it. An old item has no `effect`.
        """
        return self.claimed_by is not None and self.effect in (None, "write")
