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
    """The fields that every kind of step has."""

    kind: ClassVar[str]
    """The key that tells this kind of step from the others."""
    evaluated: ClassVar[tuple[str, ...]] = ()
    """The names of its fields that are templates."""

    id: Id | None = Field(None, description="Its output is then `steps.ID`.")
    description: str | None = None
    depends_on: list[Id] = Field(default_factory=list, description="For a DAG's task.")
    retry: Retry | None = None
    timeout: Seconds | None = Field(None, description="For each try.")
    on_error: TextOr[Literal["skip"], list["Step"]] | None = None

    def blocks(self) -> Blocks:
        """Return the lists of steps within it, by their path from this step."""
        blocks = self._list_own_blocks()
        if isinstance(self.on_error, list):
            blocks["on_error"] = self.on_error
        return blocks

    def templates(self) -> list[Json]:
        """Return all that is evaluated for this step itself."""
        return [getattr(self, name) for name in self.evaluated]

    def _list_own_blocks(self) -> Blocks:
        return {}


class ActionStep(BaseStep):
    """A step that calls an action."""

    kind = "action"
    evaluated = ("arguments",)
    action: str
    arguments: ObjectTemplate = Field(default_factory=dict)


class AgentStep(BaseStep):
    """A step that runs an agent."""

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
    """A step that calls a plugin's handler."""

    kind = "call"
    evaluated = ("arguments",)
    call: str = Field(description="A plugin's handler.")
    arguments: ObjectTemplate = Field(default_factory=dict)


class SetStep(BaseStep):
    """A step that sets keys of the state."""

    kind = "set"
    evaluated = ("set",)
    set: StateTemplate


class AppendStep(BaseStep):
    """A step that appends to lists in the state."""

    kind = "append"
    evaluated = ("append",)
    append: StateTemplate


class UnsetStep(BaseStep):
    """A step that removes keys from the state."""

    kind = "unset"
    unset: Annotated[str | list[str], AfterValidator(check_keys)]


class EmitStep(BaseStep):
    """A step that sends a signal within the flow."""

    kind = "emit"
    evaluated = ("emit", "value")
    emit: Annotated[TextTemplate, Field(min_length=1)]
    value: Template = "{{ value }}"


class PublishStep(BaseStep):
    """A step that puts a value on the execution's stream."""

    kind = "publish"
    evaluated = ("publish",)
    publish: Template


class FailStep(BaseStep):
    """A step that fails with a message."""

    kind = "fail"
    evaluated = ("fail",)
    fail: Annotated[TextTemplate, Field(min_length=1)] = Field(description="The error's message.")


class IfStep(BaseStep):
    """A step that runs one of two lists of steps."""

    kind = "if"
    evaluated = ("condition",)
    condition: Condition = Field(alias="if")
    then: list["Step"] = Field(default_factory=list)
    otherwise: list["Step"] = Field(default_factory=list, alias="else")

    def _list_own_blocks(self) -> Blocks:
        return {"then": self.then, "else": self.otherwise}


class Case(NestedModel):
    """One case of a `match` step."""

    equals: Template = None
    condition: Condition = Field(None, alias="if")
    then: list["Step"]

    @model_validator(mode="after")
    def _check_one_test(self) -> Self:
        if len(self.model_fields_set & {"equals", "condition"}) != 1:
            raise ValueError("give either equals or if")
        return self


def _expand_cases(given: Json) -> Json:
    if isinstance(given, dict):
        return [{"equals": value, "then": steps} for value, steps in given.items()]
    return given


class MatchStep(BaseStep):
    """A step that runs the first case that matches, or all that do."""

    kind = "match"
    match: Template
    cases: Annotated[list[Case], BeforeValidator(_expand_cases, list[Case] | dict[str, list[Json]])]
    mode: Literal["first", "all"] = "first"
    otherwise: list["Step"] = Field(default_factory=list, alias="else")
    concurrency: Concurrency = 8

    def templates(self) -> list[Json]:
        return [self.match, *([case.equals, case.condition] for case in self.cases)]

    def _list_own_blocks(self) -> Blocks:
        cases = {f"cases[{index}].then": case.then for index, case in enumerate(self.cases)}
        return cases | {"else": self.otherwise}


class ForEachStep(BaseStep):
    """A step that runs its steps once for each item, side by side."""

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
        description="So many items that wait give up their slot in `concurrency`.",
    )

    def _list_own_blocks(self) -> Blocks:
        return {"steps": self.steps}


class BatchStep(BaseStep):
    """A step that runs named lists of steps side by side."""

    kind = "batch"
    batch: dict[Id, list["Step"]]
    concurrency: Concurrency = 8

    def _list_own_blocks(self) -> Blocks:
        return {f"batch.{name}": steps for name, steps in self.batch.items()}


class CollectStep(BaseStep):
    """A step that fills one slot of a collection, and goes on once all are filled."""

    kind = "collect"
    collect: Id
    slot: Id
    keep: bool = Field(False, description="Stay full, so that each later value goes on too.")


class FlowStep(BaseStep):
    """A step that runs a sub-flow."""

    kind = "flow"
    evaluated = ("input", "capture", "write_back")
    flow: TextOr[Reference, "Flow"]
    input: Template = "{{ value }}"
    capture: StateTemplate = Field(default_factory=dict, description="Its first state.")
    write_back: StateTemplate = Field(
        default_factory=dict, description="Set in this flow's state; `value` is the result."
    )


class Dag(PromptFields):
    """A graph of tasks.

    Either `tasks`, or a `plan` for a model to write them. The prompt is the planner's.
    """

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
    def _check_tasks_or_plan(self) -> Self:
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
    """A step that runs a DAG."""

    kind = "dag"
    dag: Dag

    def templates(self) -> list[Json]:
        return [self.dag.templates()]

    def _list_own_blocks(self) -> Blocks:
        return {"dag.tasks": self.dag.tasks}


class SleepStep(BaseStep):
    """A step that waits for so many seconds."""

    kind = "sleep"
    evaluated = ("sleep",)
    sleep: Annotated[NumberTemplate, AfterValidator(check_seconds)]


class WaitStep(BaseStep):
    """A step that waits for a person or for a signal."""

    kind = "wait"
    wait: WaitFor

    def templates(self) -> list[Json]:
        return [self.wait.model_dump(exclude={"response_schema", "approvers"})]


KINDS = {step.kind: step for step in BaseStep.__subclasses__()}


def _find_tag(step: BaseStep | dict[str, Json]) -> str:
    kind = step.kind if isinstance(step, BaseStep) else next(key for key in step if key in KINDS)
    return f"<{kind}>"


def _check_one_kind(step: object) -> object:
    if isinstance(step, BaseStep):
        return step
    if not isinstance(step, dict):
        raise ValueError(f"a step is a mapping with one of the keys {', '.join(KINDS)}")
    kinds = [key for key in step if key in KINDS]
    if len(kinds) > 1:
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
            Discriminator(_find_tag),
            BeforeValidator(_check_one_kind),
        ],
    )


class Trigger(NestedModel):
    """Steps, and what starts them."""

    id: Id | None = Field(None, description="For the names of its steps.")
    when: When
    steps: list[Step]


class Flow(StrictModel):
    """A set of triggers that share a state."""

    description: str = ""
    triggers: list[Trigger] = Field(min_length=1, max_length=1000)
    close: Literal["idle", "manual"] = "idle"
    result: Template = Field("{{ state }}", description="The execution's `data`.")
    overridable: list[str] = Field(
        default_factory=list, description="Further fields that a key with bounds may set."
    )


def walk(steps: list[Step], place: str) -> Iterator[tuple[str, Step]]:
    """Yield every step with its place, however deep, but none of a sub-flow's."""
    for index, step in enumerate(steps):
        yield f"{place}[{index}]", step
        for block_path, block in step.blocks().items():
            yield from walk(block, f"{place}[{index}].{block_path}")
