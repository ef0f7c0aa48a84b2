"""What a flow is made of. A stored format, and the body of `PUT /v1/flows/{name}`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, Union

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator
from typing_extensions import TypeAliasType

from perdure.core.authority import ApproversIfAny
from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.models import NestedModel, Seconds, StrictModel, TextOr
from perdure.runtime.flows.limits import MAX_CONCURRENCY, MAX_ITEMS, MAX_TASKS
from perdure.runtime.flows.options import (
    AgentCall,
    Id,
    PromptFields,
    Reference,
    Retry,
    WaitFor,
    When,
    check_seconds,
)
from perdure.runtime.flows.templates import (
    Condition,
    ListTemplate,
    NumberTemplate,
    ObjectTemplate,
    StateTemplate,
    Template,
    TextTemplate,
    check_keys,
)

Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY, strict=True)]
Blocks = dict[str, list["Step"]]


class BaseStep(NestedModel):
    kind: ClassVar[str]
    """The key that tells this kind of step from the others."""
    evaluated: ClassVar[tuple[str, ...]] = ()

    id: Id | None = Field(None, description="Its output is then `steps.ID`.")
    description: str | None = None
    depends_on: list[Id] = Field(default_factory=list, description="For a DAG's task.")
    retry: Retry | None = None
    timeout: Seconds | None = Field(None, description="For each try.")
    on_error: TextOr[Literal["skip"], list["Step"]] | None = None

    def blocks(self) -> Blocks:
        """The lists of steps within it, by their place."""
        return self._own_blocks() | (
            {"on_error": self.on_error} if isinstance(self.on_error, list) else {}
        )

    def templates(self) -> list[Json]:
        """All that is evaluated for this step itself."""
        return [getattr(self, name) for name in self.evaluated]

    def _own_blocks(self) -> Blocks:
        return {}


class ActionStep(BaseStep):
    kind = "action"
    evaluated = ("arguments",)
    action: str
    arguments: ObjectTemplate = Field(default_factory=dict)


class AgentStep(BaseStep):
    kind = "agent"
    agent: Annotated[
        AgentCall,
        BeforeValidator(
            lambda given: {"agent": given} if isinstance(given, str) else given,
            json_schema_input_type=AgentCall | str,
        ),
    ]
    answer: bool = Field(
        False, description="Whether it is the execution's text, which browsers see."
    )

    def templates(self) -> list[Json]:
        return [self.agent.templates()]


class CallStep(BaseStep):
    kind = "call"
    evaluated = ("arguments",)
    call: str = Field(description="A plugin's handler.")
    arguments: ObjectTemplate = Field(default_factory=dict)


class SetStep(BaseStep):
    kind = "set"
    evaluated = ("set",)
    set: StateTemplate


class AppendStep(BaseStep):
    kind = "append"
    evaluated = ("append",)
    append: StateTemplate


class UnsetStep(BaseStep):
    kind = "unset"
    unset: Annotated[str | list[str], AfterValidator(check_keys)]


class EmitStep(BaseStep):
    kind = "emit"
    evaluated = ("emit", "value")
    emit: Annotated[TextTemplate, Field(min_length=1)]
    value: Template = "{{ value }}"


class PublishStep(BaseStep):
    kind = "publish"
    evaluated = ("publish",)
    publish: Template


class FailStep(BaseStep):
    kind = "fail"
    evaluated = ("fail",)
    fail: Annotated[TextTemplate, Field(min_length=1)] = Field(description="The error's message.")


class IfStep(BaseStep):
    kind = "if"
    evaluated = ("condition",)
    condition: Condition = Field(alias="if")
    then: list["Step"] = Field(default_factory=list)
    otherwise: list["Step"] = Field(default_factory=list, alias="else")

    def _own_blocks(self) -> Blocks:
        return {"then": self.then, "else": self.otherwise}


class Case(NestedModel):
    equals: Template = None
    condition: Condition = Field(None, alias="if")
    then: list["Step"]

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        if len(self.model_fields_set & {"equals", "condition"}) != 1:
            raise ValueError("give either equals or if")
        return self


def _as_cases(given: Json) -> Json:
    return (
        [{"equals": k, "then": v} for k, v in given.items()] if isinstance(given, dict) else given
    )


class MatchStep(BaseStep):
    kind = "match"
    match: Template
    cases: Annotated[list[Case], BeforeValidator(_as_cases, list[Case] | dict[str, list[Json]])]
    mode: Literal["first", "all"] = "first"
    otherwise: list["Step"] = Field(default_factory=list, alias="else")
    concurrency: Concurrency = 8

    def templates(self) -> list[Json]:
        return [self.match, *([case.equals, case.condition] for case in self.cases)]

    def _own_blocks(self) -> Blocks:
        cases = {f"cases[{index}].then": case.then for index, case in enumerate(self.cases)}
        return cases | {"else": self.otherwise}


class ForEachStep(BaseStep):
    kind = "for_each"
    evaluated = ("for_each",)
    for_each: ListTemplate
    steps: list["Step"]
    concurrency: Concurrency = 8
    max_waiting: int = Field(
        0,
        ge=0,
        le=MAX_ITEMS,
        strict=True,
        description="So many items that wait give up their place in `concurrency`.",
    )

    def _own_blocks(self) -> Blocks:
        return {"steps": self.steps}


class BatchStep(BaseStep):
    kind = "batch"
    batch: dict[Id, list["Step"]]
    concurrency: Concurrency = 8

    def _own_blocks(self) -> Blocks:
        return {f"batch.{name}": steps for name, steps in self.batch.items()}


class CollectStep(BaseStep):
    kind = "collect"
    collect: Id
    slot: Id
    keep: bool = Field(False, description="Stay full, so that each later value goes on too.")


class FlowStep(BaseStep):
    kind = "flow"
    evaluated = ("input", "capture", "write_back")
    flow: TextOr[Reference, "Flow"]
    input: Template = "{{ value }}"
    capture: StateTemplate = Field(default_factory=dict, description="Its first state.")
    write_back: StateTemplate = Field(
        default_factory=dict, description="Set in this flow's state; `value` is the result."
    )


class Dag(PromptFields):
    """Either `tasks`, or a `plan` for a model to write them. The prompt is the planner's."""

    tasks: list["Step"] = Field(default_factory=list, max_length=MAX_TASKS)
    outputs: dict[str, Id] | None = Field(None, description="Names for tasks' results.")
    concurrency: Concurrency = 8
    plan: Literal["model", "auto"] | None = None
    max_tasks: int | None = Field(None, ge=1, le=MAX_TASKS, strict=True)
    actions: list[str] | None = Field(
        None, description="For a plan. A request's own DAG has the request's."
    )
    approval: Literal["always", "never"] = "never"
    approvers: ApproversIfAny = None

    @model_validator(mode="after")
    def _is_written_or_planned(self) -> Self:
        if bool(self.tasks) == bool(self.plan):
            raise ValueError("give either tasks, at least one, or plan")
        if self.approvers and self.approval == "never":
            raise ValueError("approvers go only with approval: always")
        for_plans = {"actions", "approval", "approvers", *PromptFields.model_fields}
        if misplaced := self.model_fields_set & ({"outputs"} if self.plan else for_plans):
            raise ValueError(
                f"{min(misplaced)} does not go with {'plan' if self.plan else 'tasks'}"
            )
        return self


class DagStep(BaseStep):
    kind = "dag"
    dag: Dag

    def templates(self) -> list[Json]:
        return [self.dag.templates()]

    def _own_blocks(self) -> Blocks:
        return {"dag.tasks": self.dag.tasks}


class SleepStep(BaseStep):
    kind = "sleep"
    evaluated = ("sleep",)
    sleep: Annotated[NumberTemplate, AfterValidator(check_seconds)]


class WaitStep(BaseStep):
    kind = "wait"
    wait: WaitFor

    def templates(self) -> list[Json]:
        return [self.wait.model_dump(exclude={"response_schema", "approvers"})]


KINDS = {step.kind: step for step in BaseStep.__subclasses__()}


def _tag(step: BaseStep | dict[str, Json]) -> str:
    kind = step.kind if isinstance(step, BaseStep) else next(key for key in step if key in KINDS)
    return f"<{kind}>"


def _has_one_kind(step: object) -> object:
    if isinstance(step, BaseStep):
        return step
    if not isinstance(step, dict):
        raise ValueError(f"a step is a mapping with one of the keys {', '.join(KINDS)}")
    if len(kinds := [key for key in step if key in KINDS]) > 1:
        raise ValueError(f"a step cannot be both {kinds[0]} and {kinds[1]}")
    if not kinds:
        key = next((key for key in step if key not in BaseStep.model_fields), "")
        problem = describe_unknown("step kind", key, KINDS)
        raise ValueError(problem if "?" in problem else f"{problem} Known: {', '.join(KINDS)}.")
    return step


if TYPE_CHECKING:
    Step = BaseStep
else:
    Step = TypeAliasType(
        "Step",
        Annotated[
            Union[*(Annotated[step, Tag(f"<{kind}>")] for kind, step in KINDS.items())],
            Discriminator(_tag),
            BeforeValidator(_has_one_kind),
        ],
    )


class Trigger(NestedModel):
    id: Id | None = Field(None, description="For the names of its steps.")
    when: When
    steps: list[Step]


class Flow(StrictModel):
    description: str = ""
    triggers: list[Trigger] = Field(min_length=1, max_length=1000)
    close: Literal["idle", "manual"] = "idle"
    result: Template = Field("{{ state }}", description="The execution's `data`.")
    overridable: list[str] = Field(
        default_factory=list, description="Further fields that a key with bounds may set."
    )


def walk(steps: list[Step], place: str) -> Iterator[tuple[str, Step]]:
    """Every step with its place, however deep, but none of a sub-flow's."""
    for index, step in enumerate(steps):
        yield f"{place}[{index}]", step
        for within, block in step.blocks().items():
            yield from walk(block, f"{place}[{index}].{within}")
