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
from perdure.core.redaction import redact

R = TypeVar("R", ActionRecord, InboxItem)
Redacted = Annotated[R, AfterValidator(redact)]


class Event(Record):
    """The fields that every event has."""

    # `id` and `type` stay first: the log finds them in an encoded event without parsing it.
    id: int = Field(0, description="1, 2, 3 with no gap, within one execution.")
    type: str
    execution_id: str = ""
    at: datetime = Field(default_factory=clock.now)
    step: str | None = None


class StreamEvent(Event):
    """The base of the events that carry a model's reply while it is written."""

    answer: bool = Field(True, description="False for inner steps, whose text is not the answer.")


class TextDelta(StreamEvent):
    """More text. A step's text is its deltas since its last `stream.reset`."""

    type: Literal["text.delta"] = "text.delta"
    delta: str


class FieldEvent(StreamEvent):
    """The base of the events about one field of a structured answer."""

    path: str
    wildcard_path: str
    segments: Segments


class FieldDelta(FieldEvent):
    """New characters of a string field."""

    type: Literal["field.delta"] = "field.delta"
    delta: str


class FieldDone(FieldEvent):
    """A field's whole value. It is provisional: a `stream.reset` for the same step withdraws it."""

    type: Literal["field.done"] = "field.done"
    value: Json


class StreamReset(StreamEvent):
    """The withdrawal of this step's text and fields so far."""

    type: Literal["stream.reset"] = "stream.reset"
    reason: str


class ReasoningDelta(Event):
    """More of the model's reasoning."""

    type: Literal["reasoning.delta"] = "reasoning.delta"
    delta: str


class ExecutionQueued(Event):
    """The execution was accepted, and waits for a worker."""

    type: Literal["execution.queued"] = "execution.queued"
    warnings: Warnings = Field(default_factory=list)


class ExecutionStarted(Event):
    """A worker took the execution up for the first time."""

    type: Literal["execution.started"] = "execution.started"


class ExecutionWaiting(Event):
    """The execution gave up its worker until something that it waits for happens."""

    type: Literal["execution.waiting"] = "execution.waiting"
    waiting_on: list[Wait]


class ExecutionResumed(Event):
    """A worker took the execution up again, after a wait, a hand-over or a crash."""

    type: Literal["execution.resumed"] = "execution.resumed"


class ExecutionCompleted(Event):
    """The last event of an execution that succeeded."""

    type: Literal["execution.completed"] = "execution.completed"
    execution: Execution


class ExecutionFailed(Event):
    """The last event of an execution that failed."""

    type: Literal["execution.failed"] = "execution.failed"
    execution: Execution


class ExecutionCancelled(Event):
    """The last event of an execution that was cancelled."""

    type: Literal["execution.cancelled"] = "execution.cancelled"
    execution: Execution


class InboxOpened(Event):
    """An item was put in the inbox."""

    type: Literal["inbox.opened"] = "inbox.opened"
    item: Redacted[InboxItem]


class InboxResolved(Event):
    """An inbox item was answered, expired or was withdrawn."""

    type: Literal["inbox.resolved"] = "inbox.resolved"
    item: Redacted[InboxItem]


class ActionStarted(Event):
    """A try of an action call began."""

    type: Literal["action.started"] = "action.started"
    record: Redacted[ActionRecord]


class ActionFinished(Event):
    """An action call ended, or its outcome became unknown."""

    type: Literal["action.finished"] = "action.finished"
    record: Redacted[ActionRecord]


class ModelStarted(Event):
    """A request to a provider began."""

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
    """An answer broke its schema or a validator."""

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
    checklist: list[dict[str, Json]] = Field(default_factory=list, description="All of it.")


class SkillEvent(Event):
    """The base of the events about one skill."""

    skill: str
    revision: str


class SkillOffered(SkillEvent):
    """The model was shown its name and description, and nothing more."""

    type: Literal["skill.offered"] = "skill.offered"


class SkillDisclosed(SkillEvent):
    """The model was shown a skill's instructions, or one of its files."""

    type: Literal["skill.disclosed"] = "skill.disclosed"
    path: str | None = Field(description="Null for its instructions.")
    chars: int
    omitted_chars: int = Field(description="What follows in the file, and was left out.")
    unlisted_files: int = Field(description="Left out of the list that the instructions come with.")


class SkillWithheld(SkillEvent):
    """A skill's instructions or file could not be shown."""

    type: Literal["skill.withheld"] = "skill.withheld"
    path: str | None = None
    reason: str


class SkillMounted(SkillEvent):
    """The agent was given a skill's actions."""

    type: Literal["skill.mounted"] = "skill.mounted"
    actions: list[str]
    left_out: list[str] = Field(description="What it declares and cannot have, with the cause.")


class ResourceEvent(Event):
    """The base of the events about something that actions run on."""

    resource: str = Field(description="Such as `mcp:time`, `sandbox` or `chromium`.")


class ResourceStarting(ResourceEvent):
    """A resource is being started for an action."""

    type: Literal["resource.starting"] = "resource.starting"


class ResourceProgress(ResourceEvent):
    """News of a resource that is still starting, or of a call that it serves."""

    type: Literal["resource.progress"] = "resource.progress"
    message: str
    progress: float | None = Field(None, exclude_if=lambda given: given is None)
    total: float | None = Field(None, exclude_if=lambda given: given is None)


class ResourceReady(ResourceEvent):
    """A resource has started."""

    type: Literal["resource.ready"] = "resource.ready"
    isolation: Isolation | None = None


class ResourceFailed(ResourceEvent):
    """A resource could not be started."""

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
    """The remembered facts that were put in the prompt."""

    type: Literal["memory.recalled"] = "memory.recalled"
    facts: list[str]


class GuardActed(Event):
    """A guard's changing or blocking a text. The text is not told."""

    type: Literal["guard.acted"] = "guard.acted"
    guard: str
    point: Literal["input", "results", "output"]
    verdict: Literal["changed", "blocked"]


class GuidanceApplied(Event):
    """Guidance that an agent was given before this turn. A task's shows on its board."""

    type: Literal["guidance.applied"] = "guidance.applied"
    text: str
    author: str | None


class StepEvent(Event):
    """The base of the events about one step of a flow."""

    kind: str
    place: str = Field(description="Where the flow defines it: `flow.triggers[0].steps[2]`.")


class StepStarted(StepEvent):
    """A flow's step began. Steps that take no time, such as `set`, only finish."""

    type: Literal["step.started"] = "step.started"
    attempt: int


class StepFinished(StepEvent):
    """A flow's step ended with a value."""

    type: Literal["step.finished"] = "step.finished"
    value: Json = Field(description="Null unless the step has an id.")


class StepFailure(StepEvent):
    """A try of a flow's step failed. If its `on_error` then handles it, `step.finished` follows."""

    type: Literal["step.failed"] = "step.failed"
    error: Error
    will_retry: bool


class StepCancelled(StepEvent):
    """A flow's step was stopped before it ended."""

    type: Literal["step.cancelled"] = "step.cancelled"


class FlowPublished(Event):
    """A value that a flow published to its stream."""

    type: Literal["flow.published"] = "flow.published"
    value: Json


class FlowSignal(Event):
    """A signal, which its `step` emitted. With no step, it came from outside."""

    type: Literal["flow.signal"] = "flow.signal"
    name: str


class FlowSealed(Event):
    """The flow takes no more signals from outside."""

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
    | GuardActed
    | GuidanceApplied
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


def build_last_event(execution: Execution) -> Event:
    """Build the event that ends the stream of an execution which has ended."""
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
