"""The types of the rows that the engine's queries return. `tables.py` explains the columns."""

from datetime import datetime
from typing import TypedDict

from perdure.core.records import Lifecycle, Status
from perdure.runtime.durable.journal import EntryKind


class ExecutionRow(TypedDict):
    """A row of `executions` without its plan, which may be large."""

    id: str
    tenant: str
    key_id: str
    agent: str | None
    agent_revision: int | None
    agent_version: str | None
    flow: str | None
    flow_revision: int | None
    workflow: str | None
    workflow_version: int | None
    defers_cancel: bool
    user_id: str | None
    session: str | None
    workspace: str | None
    lifecycle: Lifecycle | None
    idempotency_key: str | None
    request_hash: bytes | None
    metadata: str
    status: Status
    job_id: int | None
    claimed: bool
    held: bool
    strikes: int
    version: int
    last_event_id: int
    mail_count: int
    usage: str
    reserved: str
    seconds: float
    task: str | None
    waiting_on: str | None
    outcome: str | None
    webhook: str | None
    feedback: str | None
    sentiment: str | None
    retried_by: str | None
    is_indexed: bool
    is_pushed: bool | None
    created_at: datetime
    start_at: datetime | None
    ended_at: datetime | None


class ClaimedRow(ExecutionRow):
    """The row of an execution that a worker has claimed, with its plan."""

    plan: str


class StepRow(TypedDict):
    """A journal entry as it is stored, with its value encoded."""

    name: str
    kind: EntryKind
    value: str


class SessionRow(TypedDict):
    """A row of `sessions`, with a count of its turns and the executions of the open ones."""

    tenant: str
    name: str
    created_at: datetime
    updated_at: datetime
    title: str | None
    metadata: str
    turns: int
    open_executions: list[str]


class TurnRow(TypedDict):
    """A row of `turns`, with some of its execution's columns unless that has been deleted."""

    execution_id: str
    position: int
    question: str | None
    messages: str | None
    created_at: datetime
    has_private_answer: bool
    status: Status | None
    outcome: str | None
    feedback: str | None


class DeliveryRow(TypedDict):
    """A row of `deliveries`."""

    id: str
    tenant: str
    execution_id: str
    event_id: int
    event_type: str
    url: str
    push_id: str | None
    status: str
    due_at: datetime | None
    claims: int
    failures: int
    attempts: str
    created_at: datetime
