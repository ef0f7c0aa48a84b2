"""The closed union of events that feeds the log, SSE and OpenAPI."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple, TypeVar, get_args

from pydantic import AfterValidator, Field

from perdure.core import clock
from perdure.core.codec import Json
from perdure.core.paths import Segments
from perdure.core.records import (
    ActionRecord,
    Error,
    Execution,
    InboxItem,
    Isolation,
    Record,
    Usage,
    Wait,
    Warnings,
)
from perdure.core.redaction import redacted

R = TypeVar("R", ActionRecord, InboxItem)
Shown = Annotated[R, AfterValidator(redacted)]


class Event(Record):
    # `id` and `type` stay first: the log finds them in an encoded event without parsing it.
    id: int = Field(0, description="1, 2, 3 with no gap, within one execution.")
    type: str
    execution_id: str = ""
    at: datetime = Field(default_factory=clock.now)
    step: str | None = None


class StreamEvent(Event):
    answer: bool = Field(True, description="False for inner steps, whose text is not the answer.")


class TextDelta(StreamEvent):
    """More text. A step's text is its deltas since its last `stream.reset`."""

    type: Literal["text.delta"] = "text.delta"
    delta: str


class FieldEvent(StreamEvent):
    path: str
    wildcard_path: str
    segments: Segments


class FieldDelta(FieldEvent):
    """New characters of a string field."""

    type: Literal["field.delta"] = "field.delta"
    delta: str


class FieldDone(FieldEvent):
    """Provisional: a `stream.reset` for the same step withdraws it."""

    type: Literal["field.done"] = "field.done"
    value: Json


class StreamReset(StreamEvent):
    """Drop this step's text and fields so far."""

    type: Literal["stream.reset"] = "stream.reset"
    reason: str


class ReasoningDelta(Event):
    type: Literal["reasoning.delta"] = "reasoning.delta"
    delta: str


class ExecutionQueued(Event):
    type: Literal["execution.queued"] = "execution.queued"
    warnings: Warnings = Field(default_factory=list)


class ExecutionStarted(Event):
    type: Literal["execution.started"] = "execution.started"


class ExecutionWaiting(Event):
    type: Literal["execution.waiting"] = "execution.waiting"
    waiting_on: list[Wait]


class ExecutionResumed(Event):
    """A worker took the execution up again, after a wait, a hand-over or a crash."""

    type: Literal["execution.resumed"] = "execution.resumed"


class ExecutionCompleted(Event):
    type: Literal["execution.completed"] = "execution.completed"
    execution: Execution


class ExecutionFailed(Event):
    type: Literal["execution.failed"] = "execution.failed"
    execution: Execution


class ExecutionCancelled(Event):
    type: Literal["execution.cancelled"] = "execution.cancelled"
    execution: Execution


class InboxOpened(Event):
    type: Literal["inbox.opened"] = "inbox.opened"
    item: Shown[InboxItem]


class InboxResolved(Event):
    type: Literal["inbox.resolved"] = "inbox.resolved"
    item: Shown[InboxItem]


class ActionStarted(Event):
    type: Literal["action.started"] = "action.started"
    record: Shown[ActionRecord]


class ActionFinished(Event):
    type: Literal["action.finished"] = "action.finished"
    record: Shown[ActionRecord]


class ModelStarted(Event):
    type: Literal["model.started"] = "model.started"
    alias: str
    attempt: int


class ModelFinished(Event):
    """The account of one request to a provider, whether it succeeded or not."""

    type: Literal["model.finished"] = "model.finished"
    alias: str
    attempt: int
    provider: str
    model: str | None
    key_id: str | None
    finish_reason: str | None
    first_event_seconds: float | None
    seconds: float | None = Field(description="Null if its worker was lost.")
    usage: Usage
    error: Error | None


class ModelWaiting(Event):
    """The provider is down. The execution holds no worker, and goes on by itself."""

    type: Literal["model.waiting"] = "model.waiting"
    alias: str
    error: Error = Field(description="Of the latest attempt.")
    until: datetime = Field(description="When it looks again.")
    gives_up_at: datetime | None = Field(description="Null until its attempts are used up.")


class OutputRejected(Event):
    type: Literal["output.rejected"] = "output.rejected"
    violations: list[str]
    will_retry: bool


class StrategyChosen(Event):
    """What `strategy: auto` picked."""

    type: Literal["strategy.chosen"] = "strategy.chosen"
    strategy: str
    reason: str


class TaskChanged(Event):
    """One patch to the board. Each list has only what changed, in the board's own shapes."""

    type: Literal["task.changed"] = "task.changed"
    revision: int
    phase: str
    progress: float
    cards: list[dict[str, Json]] = Field(default_factory=list)
    criteria: list[dict[str, Json]] = Field(default_factory=list)
    artifacts: list[dict[str, Json]] = Field(default_factory=list)
    evidence: list[dict[str, Json]] = Field(default_factory=list, description="Without the bodies.")
    guidance: list[dict[str, Json]] = Field(default_factory=list)
    obstacles: list[str] = Field(default_factory=list)


class SkillEvent(Event):
    skill: str
    revision: str


class SkillOffered(SkillEvent):
    """The model was shown its name and description, and nothing more."""

    type: Literal["skill.offered"] = "skill.offered"


class SkillDisclosed(SkillEvent):
    type: Literal["skill.disclosed"] = "skill.disclosed"
    path: str | None = Field(description="Null for its instructions.")
    chars: int
    omitted_chars: int = Field(description="What follows in the file, and was left out.")
    unlisted_files: int = Field(description="Left out of the list that the instructions come with.")


class SkillWithheld(SkillEvent):
    type: Literal["skill.withheld"] = "skill.withheld"
    path: str | None = None
    reason: str


class SkillMounted(SkillEvent):
    type: Literal["skill.mounted"] = "skill.mounted"
    actions: list[str]
    left_out: list[str] = Field(description="What it declares and cannot have, with the cause.")


class ResourceEvent(Event):
    resource: str = Field(description="Such as `mcp:time`, `sandbox` or `chromium`.")


class ResourceStarting(ResourceEvent):
    type: Literal["resource.starting"] = "resource.starting"


class ResourceProgress(ResourceEvent):
    type: Literal["resource.progress"] = "resource.progress"
    message: str


class ResourceReady(ResourceEvent):
    type: Literal["resource.ready"] = "resource.ready"
    isolation: Isolation | None = None


class ResourceFailed(ResourceEvent):
    type: Literal["resource.failed"] = "resource.failed"
    error: Error
    remedy: str


class ContextRetrieved(Event):
    """What `retrieve` put in the prompt."""

    type: Literal["context.retrieved"] = "context.retrieved"
    items: list[dict[str, Json]] = Field(description="As from the route, without their text.")
    omitted: int
    notes: list[Error]


class ContextCompacted(Event):
    """What was taken out of the prompt to make it fit."""

    type: Literal["context.compacted"] = "context.compacted"
    reason: Literal["context_tokens", "overflow", "max_history_chars"] = Field(
        description="`overflow`: the provider refused the prompt as too long."
    )
    cut_results: int = 0
    artifacts: list[str] = Field(default_factory=list, description="Those results, whole.")
    dropped_turns: int = Field(0, description="Of the session, or of the request's `history`.")
    dropped_calls: int = Field(0, description="Of this execution, each with its result.")
    summarized: bool = Field(False, description="Whether a summary stands in for what was dropped.")


class MemoryRecalled(Event):
    type: Literal["memory.recalled"] = "memory.recalled"
    facts: list[str]


class StepEvent(Event):
    kind: str
    place: str = Field(description="Where the flow defines it: `flow.triggers[0].steps[2]`.")


class StepStarted(StepEvent):
    """Steps that take no time, such as `set`, only finish."""

    type: Literal["step.started"] = "step.started"
    attempt: int


class StepFinished(StepEvent):
    type: Literal["step.finished"] = "step.finished"
    value: Json = Field(description="Null unless the step has an id.")


class StepFailure(StepEvent):
    """If its `on_error` then handles it, `step.finished` follows."""

    type: Literal["step.failed"] = "step.failed"
    error: Error
    will_retry: bool


class StepCancelled(StepEvent):
    type: Literal["step.cancelled"] = "step.cancelled"


class FlowPublished(Event):
    type: Literal["flow.published"] = "flow.published"
    value: Json


class FlowSignal(Event):
    """Its `step` emitted it. With no step, it came from outside."""

    type: Literal["flow.signal"] = "flow.signal"
    name: str


class FlowSealed(Event):
    type: Literal["flow.sealed"] = "flow.sealed"


AnyEvent = Annotated[
    TextDelta
    | FieldDelta
    | FieldDone
    | StreamReset
    | ReasoningDelta
    | ExecutionQueued
    | ExecutionStarted
    | ExecutionWaiting
    | ExecutionResumed
    | ExecutionCompleted
    | ExecutionFailed
    | ExecutionCancelled
    | InboxOpened
    | InboxResolved
    | ActionStarted
    | ActionFinished
    | ModelStarted
    | ModelFinished
    | ModelWaiting
    | OutputRejected
    | StrategyChosen
    | TaskChanged
    | SkillOffered
    | SkillDisclosed
    | SkillWithheld
    | SkillMounted
    | ResourceStarting
    | ResourceProgress
    | ResourceReady
    | ResourceFailed
    | ContextRetrieved
    | ContextCompacted
    | MemoryRecalled
    | StepStarted
    | StepFinished
    | StepFailure
    | StepCancelled
    | FlowPublished
    | FlowSignal
    | FlowSealed,
    Field(discriminator="type"),
]

EVENT_TYPES = [kind.model_fields["type"].default for kind in get_args(get_args(AnyEvent)[0])]
LAST_EVENTS = frozenset({"execution.completed", "execution.failed", "execution.cancelled"})


def last_event(execution: Execution) -> Event:
    if execution.status == "completed":
        return ExecutionCompleted(execution=execution)
    if execution.status == "failed":
        return ExecutionFailed(execution=execution)
    return ExecutionCancelled(execution=execution)


class LoggedEvent(NamedTuple):
    """An event as it is stored and streamed: numbered, and encoded once."""

    id: int
    type: str
    data: bytes
    """The event as JSON."""
