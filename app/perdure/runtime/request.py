"""What a caller asks for, and the part of it that a stored agent can say in advance."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    PlainSerializer,
    SecretStr,
    field_validator,
    model_validator,
)

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.models import TEN_YEARS, StrictModel, Switch, TextOr
from perdure.core.redaction import HIDDEN
from perdure.core.users import UserId
from perdure.runtime.agent.recall import Memory
from perdure.runtime.flows.checks import check_dag, check_flow
from perdure.runtime.flows.definition import Dag, Flow
from perdure.runtime.flows.options import Reference
from perdure.runtime.guards import GuardSpec
from perdure.runtime.tasks.spec import TaskSpec
from perdure.runtime.workspace.names import StoreName

WebhookEventType = Literal[
    "execution.completed",
    "execution.failed",
    "execution.cancelled",
    "execution.waiting",
    "inbox.opened",
    "inbox.resolved",
]


MAX_IDENTITY_BYTES = 32 << 10
"""Of `context`, and again of `secrets`."""


def _check_context(context: dict[str, Json]) -> dict[str, Json]:
    if len(codec.encode(context)) > MAX_IDENTITY_BYTES:
        raise ValueError(f"it may have at most {MAX_IDENTITY_BYTES} bytes")
    return context


def _check_secrets(secrets: dict[str, SecretStr]) -> dict[str, SecretStr]:
    _check_context(reveal(secrets))
    if codec.without_surrogates(reveal(secrets)) != reveal(secrets):
        raise ValueError("a secret must be valid Unicode")
    return secrets


def reveal(secrets: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: secret.get_secret_value() for name, secret in secrets.items()}


UserContext = Annotated[dict[str, Json], AfterValidator(_check_context)]
Secrets = Annotated[
    dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,100}$")], SecretStr],
    Field(max_length=50),
    AfterValidator(_check_secrets),
    PlainSerializer(lambda secrets: dict.fromkeys(secrets, HIDDEN)),
]


class Webhook(StrictModel):
    """Where to send an execution's events, and which of them."""

    url: str = Field(max_length=2000, pattern=r"^https?://[!-~]+$")
    events: list[WebhookEventType] = Field(
        default=["execution.completed", "execution.failed", "execution.cancelled"],
        min_length=1,
        max_length=20,
    )


class ExecutionSpec(TaskSpec):
    """What an execution is to do: run an agent, a flow, a DAG, a workflow or a task."""

    metadata: dict[str, Json] = Field(default_factory=dict, description="The caller's own labels.")
    flow: TextOr[Reference, Annotated[Flow, AfterValidator(check_flow)]] | None = None
    dag: Annotated[Dag, AfterValidator(check_dag)] | None = None
    workflow: str | None = Field(
        None, max_length=100, description="A plugin's workflow: `name` or `name@version`."
    )
    session: StoreName | None = None
    on_busy: Literal["enqueue", "reject", "interrupt", "rollback", "alongside"] = "enqueue"
    max_history_chars: int = Field(
        32_000, ge=0, le=10_000_000, description="How much of the session's history is shown."
    )
    memory: Switch[Memory] = Field(
        None, description="Recall facts, and extract new ones; or `true`."
    )
    webhook: Webhook | None = None
    guards: GuardSpec | None = Field(None, description="Plugins' guards, by where they run.")

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if self.flow is not None and self.dag is not None:
            raise ValueError("give flow or dag, not both")
        if self.goal and (self.flow or self.dag):
            raise ValueError(
                "a goal is planned for you, so it takes no flow or dag. Give it to an agent step"
            )
        if self.workflow is not None and (self.goal or self.flow or self.dag):
            raise ValueError("a workflow is code of its own, so it takes no goal, flow or dag")
        return self


class ExecutionRequest(ExecutionSpec):
    """A request to start an execution, perhaps of a stored agent, and perhaps later."""

    agent: str | None = Field(
        None, max_length=100, description="A stored agent: `name`, `name@revision` or `name@label`."
    )
    user: UserId | None = Field(None, description="The end user that it is for.")
    context: UserContext = Field(
        default_factory=dict, description="For actions, rules, flows and workflows, not for models."
    )
    secrets: Secrets = Field(default_factory=dict, description="Stored encrypted, and never shown.")
    replaces: str | None = Field(
        None,
        pattern=r"^(ex|turn)_[0-9a-f]{1,40}$",
        description="A turn of its session, which leaves the history with all that follow it.",
    )
    start_at: Annotated[AwareDatetime, PlainSerializer(datetime.isoformat)] | None = Field(
        None, description="It stays `queued` until then."
    )
    start_in: float | None = Field(None, ge=0, le=TEN_YEARS, description="The same, in seconds.")

    @model_validator(mode="after")
    def _check_one_start_time(self) -> Self:
        if self.start_at is not None and self.start_in is not None:
            raise ValueError("give start_at or start_in, not both")
        if self.start_at and clock.seconds_until(self.start_at) > TEN_YEARS:
            raise ValueError("start_at: it may be at most ten years away")
        return self

    def compute_start_time(self) -> datetime | None:
        """Return when the execution is to start, or None if its time has come."""
        if self.start_in:
            return clock.after(self.start_in)
        if self.start_at and self.start_at > clock.now():
            return self.start_at.astimezone(UTC)
        return None


class AgentDefinition(ExecutionSpec):
    """An agent that is stored under a name."""

    description: str = ""
    a2a_reply: Literal["task", "message"] = Field(
        "task", description="What an A2A client that waits for its answer is given."
    )
    overridable: list[str] = Field(
        default_factory=list, description="Further fields that a key with bounds may set."
    )

    @field_validator("overridable")
    @classmethod
    def _check_field_names(cls, names: list[str]) -> list[str]:
        return _check_overridable(names)


class FlowDefinition(Flow):
    """A flow that has a name."""

    @model_validator(mode="after")
    def _check_definition(self) -> Self:
        check_flow(self)
        _check_overridable(self.overridable)
        return self


def _check_overridable(names: list[str]) -> list[str]:
    for name in names:
        if name not in (known := [*ExecutionSpec.model_fields, "tools"]):  # a protocol brings those
            raise ValueError(describe_unknown("field", name, known))
    return names
