"""The parts of a definition that hold no steps: what to ask, wait for, retry and listen to."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from perdure.core.authority import ApproversIfAny
from perdure.core.backoff import Backoff
from perdure.core.codec import Json
from perdure.core.models import TEN_YEARS, Count, Name, StrictModel, TextOr
from perdure.core.paths import Segments, parse_path
from perdure.core.records import InboxKind
from perdure.core.schemas.validation import JsonSchema
from perdure.runtime.agent.spec import CompactionSpec
from perdure.runtime.flows.templates import ListTemplate, NumberTemplate, Template, TextTemplate
from perdure.runtime.models.model import check_options
from perdure.runtime.output.spec import OutputSpec
from perdure.runtime.skills.skill import AutoAllow, SkillChars, SkillNames, SkillsMode
from perdure.runtime.tasks.spec import Statement
from perdure.runtime.workspace.names import FilePath

Id = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]{0,63}$")]
SignalName = Annotated[str, Field(min_length=1, max_length=200)]
Reference = Annotated[
    str, Field(max_length=100, description="`name`, `name@revision` or `name@label`.")
]
SKILL_FIELDS = ("skills", "skills_mode", "auto_allow", "max_skill_chars")
TASK_FIELDS = ("success_criteria", "deliverables", "effort")


class RetryPolicy(StrictModel):
    """How often a step is tried, and the pauses between its tries."""

    max_attempts: int = Field(3, ge=1, le=100, strict=True)
    backoff: float = Field(0.5, ge=0, le=86_400, description="The first pause. It then doubles.")
    max_backoff: float = Field(30, ge=0, le=86_400)

    def pause(self, failures: int) -> float:
        """Return the seconds before the next try, with no jitter, since a replay must agree."""
        return Backoff(self.backoff, max(self.max_backoff, self.backoff)).pause_after(failures)


Retry = Annotated[
    RetryPolicy,
    BeforeValidator(
        lambda given: {"max_attempts": given} if isinstance(given, int) else given,
        json_schema_input_type=RetryPolicy | int,
    ),
]


class StepLimits(StrictModel):
    """The limits of one agent step. All others are the execution's."""

    max_turns: Count


class PromptFields(StrictModel):
    """The slots of a prompt, as templates."""

    system: Template = None
    info: Template = None
    instruct: Template = None
    examples: Template = None
    input: Template = Field(None, description="By default, `value`.")

    def templates(self) -> dict[str, Json]:
        """Return the templates that were given, by field."""
        names = (
            "system",
            "info",
            "instruct",
            "examples",
            "input",
            "history",
            "attachments",
            "retrieve",
            "goal",
        )
        values = {name: getattr(self, name, None) for name in names}
        return {name: value for name, value in values.items() if value is not None}


class AgentCall(PromptFields):
    """The agent that a step runs: a stored one, one described here, or both."""

    agent: Reference | None = None
    model: str | None = None
    history: ListTemplate = None
    attachments: ListTemplate = None
    retrieve: Template = None
    options: Annotated[dict[str, Json], AfterValidator(check_options)] = Field(default_factory=dict)
    output: OutputSpec | None = None
    actions: list[str] = Field(default_factory=list)
    skills: SkillNames = Field(default_factory=list)
    skills_mode: SkillsMode = "model_decision"
    auto_allow: AutoAllow = False
    max_skill_chars: SkillChars = 100_000
    limits: StepLimits | None = None
    compaction: CompactionSpec | None = None
    goal: Template = Field(None, description="Makes the step a task, whose work is verified.")
    success_criteria: list[Statement] = Field(default_factory=list, max_length=50)
    deliverables: list[FilePath] = Field(default_factory=list, max_length=50)
    effort: Name | None = None
    strategy: str | None = Field(None, description="As in a request.")

    @model_validator(mode="after")
    def _check_task_has_a_goal(self) -> Self:
        if self.goal is None and (given := self.model_fields_set & {*TASK_FIELDS, "strategy"}):
            raise ValueError(f"{min(given)} goes only with a goal")
        return self

    def dump_fixed_fields(self) -> dict[str, Json]:
        """Return the fields of an `AgentSpec` that are not templates."""
        fixed = {"model", "options", "output", "actions", "compaction", "strategy", *SKILL_FIELDS}
        given_fields = self.model_fields_set & fixed
        limits = {"limits": self.limits.written()} if self.limits else {}
        return {name: getattr(self, name) for name in given_fields} | limits


class WaitFor(StrictModel):
    """What a `wait` step waits for: an inbox item of some kind, or a signal."""

    kind: InboxKind | Literal["signal"] | None = None
    signal: TextTemplate | None = None
    prompt: Template = None
    arguments: Template = Field(None, description="Shown with the inbox item.")
    response_schema: JsonSchema | None = None
    timeout: NumberTemplate = None
    default: Template = Field(None, description="The value after a time-out, in place of failing.")
    approvers: ApproversIfAny = None

    @model_validator(mode="after")
    def _check_one_target(self) -> Self:
        if (self.signal is None) == (self.kind in (None, "signal")):
            raise ValueError("give either an inbox kind or a signal")
        if self.signal is not None and (self.prompt or self.arguments or self.response_schema):
            raise ValueError("a wait for a signal has no prompt, arguments or response_schema")
        if self.kind == "approval" and self.response_schema:
            raise ValueError("an approval takes no answer, so it has no response_schema")
        if self.approvers and self.kind != "approval":
            raise ValueError("approvers go only with the kind approval")
        check_seconds(self.timeout)
        return self


def check_seconds(given: Json) -> Json:
    if isinstance(given, int | float) and not 0 <= given <= TEN_YEARS:
        raise ValueError("the seconds must be between 0 and ten years")
    return given


class Listening(StrictModel):
    """What starts a trigger: any or all of some signals, a key of the state, or a field."""

    any: list[SignalName] | None = Field(None, min_length=1)
    all: list[SignalName] | None = Field(None, min_length=1)
    state: str | None = None
    field: str | None = Field(None, description="`STEP.PATH`, such as `triage.orders[*]`.")

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if sum(value is not None for value in vars(self).values()) != 1:
            raise ValueError("give one of any, all, state and field")
        if self.field is not None and len(parse_path(self.field)) < 2:
            raise ValueError("write the field as STEP.PATH, such as triage.orders[*]")
        return self

    def split_field(self) -> tuple[str, Segments]:
        """Split `field` into the step's id and the path in its output."""
        step, *path = parse_path(self.field or "")
        return str(step), tuple(path)


def _check_start_spelling(when: Json) -> Json:
    """Refuse a misspelt `start`.

    It would be taken for a signal, and the flow would complete without doing anything.
    """
    if isinstance(when, str) and when != "start" and when.lower().strip(" .") == "start":
        raise ValueError(f"write start; or for a signal of that name, {{any: [{when!r}]}}")
    return when


When = Annotated[TextOr[SignalName, Listening], AfterValidator(_check_start_spelling)]
