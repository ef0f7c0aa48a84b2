"""Writing a flow in Python. It gives the same definition as JSON or YAML would.

flow = Flow().on_start(
    for_each(expr("input.orders"), action("lookup", order=expr("item"))).with_id("found"),
    set_state(found=expr("value")),
)
plugin.flow("orders", flow)
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, Unpack

from perdure.core.codec import Json
from perdure.core.models import read_as
from perdure.core.records import InboxKind
from perdure.runtime.request import FlowDefinition

__all__ = [
    "Flow", "Step", "action", "agent", "append", "batch", "call", "collect", "dag", "emit", "expr",
    "fail", "for_each", "if_", "match", "planned_dag", "publish", "set_state", "sleep", "subflow",
    "unset", "wait_for", "wait_for_signal",
]  # fmt: skip


def expr(source: str) -> str:
    """Write an expression, which is evaluated when its step runs."""
    return f"{{{{ {source} }}}}"


@dataclass(frozen=True)
class Step:
    """One step of a flow. Each method returns a changed copy."""

    written: Mapping[str, Json]

    def with_id(self, id: str) -> "Step":
        """Return the step an id, under which its output is `steps.ID`."""
        return self._with(id=id)

    def after(self, *tasks: "Step | str") -> "Step":
        """Make a DAG's task depend on these tasks, or on those with these ids."""
        return self._with(
            depends_on=[t if isinstance(t, str) else t.written.get("id") for t in tasks]
        )

    def retry(
        self, max_attempts: int, *, backoff: float | None = None, max_backoff: float | None = None
    ) -> "Step":
        """Try the step up to so many times."""
        policy = _drop_none(max_attempts=max_attempts, backoff=backoff, max_backoff=max_backoff)
        return self._with(retry=policy)

    def timeout(self, seconds: float) -> "Step":
        """Limit each try to so many seconds."""
        return self._with(timeout=seconds)

    def on_error(self, *steps: "Step") -> "Step":
        """Run these steps if it fails, and go on with their value."""
        return self._with(on_error=_dump_steps(steps))

    def or_skip(self) -> "Step":
        """Go on if the step fails."""
        return self._with(on_error="skip")

    def _with(self, **keys: Json) -> "Step":
        return Step({**self.written, **keys})


@dataclass(frozen=True, kw_only=True)
class Flow:
    """A flow's definition. Each `on_...` returns a new flow with one more trigger."""

    description: str | None = None
    close: Literal["idle", "manual"] | None = None
    result: Json = None
    overridable: list[str] | None = None
    triggers: list[dict[str, Json]] = field(default_factory=list)

    def on_start(self, *steps: Step) -> "Flow":
        """Run the steps when the flow starts."""
        return self._add_trigger("start", steps)

    def on_signal(self, name: str, *steps: Step) -> "Flow":
        """Run the steps on each signal of that name."""
        return self._add_trigger(name, steps)

    def on_any(self, signals: Sequence[str], *steps: Step) -> "Flow":
        """Run the steps on each of these signals."""
        return self._add_trigger({"any": list(signals)}, steps)

    def on_all(self, signals: Sequence[str], *steps: Step) -> "Flow":
        """Run the steps once one of each of these signals has come."""
        return self._add_trigger({"all": list(signals)}, steps)

    def on_state(self, key: str, *steps: Step) -> "Flow":
        """Run the steps when that key of the state changes."""
        return self._add_trigger({"state": key}, steps)

    def on_field(self, path: str, *steps: Step) -> "Flow":
        """Run the steps when an agent step finishes the field `STEP.PATH`."""
        return self._add_trigger({"field": path}, steps)

    def definition(self) -> dict[str, Json]:
        """Return the flow as JSON, checked as far as it can be without a server."""
        written = _drop_none(**vars(self))
        read_as(FlowDefinition, written)
        return written

    def _add_trigger(self, when: Json, steps: Sequence[Step]) -> "Flow":
        return replace(self, triggers=[*self.triggers, {"when": when, "steps": _dump_steps(steps)}])


class Prompt(TypedDict, total=False):
    """The slots of a prompt."""

    system: Json
    info: Json
    instruct: Json
    examples: Json
    input: Json


class AgentOptions(Prompt, total=False):
    """The fields of an agent step."""

    model: str
    history: Json
    attachments: Json
    retrieve: Json
    options: dict[str, Json]
    output: dict[str, Json] | type
    actions: list[str]
    skills: list[str]
    skills_mode: Literal["model_decision", "required"]
    auto_allow: bool
    max_skill_chars: int
    limits: dict[str, int]
    compaction: dict[str, Json]
    goal: str
    success_criteria: list[str]
    deliverables: list[str]
    effort: str
    strategy: str


def action(name: str, /, **arguments: Json) -> Step:
    """Call an action."""
    return _build_step(action=name, arguments=arguments or None)


def agent(
    stored: str | None = None, /, *, answer: bool = False, **asked: Unpack[AgentOptions]
) -> Step:
    """Run an agent: a stored one, one described here, or both."""
    fields: dict[str, Json] = dict(asked)
    if "output" in fields:
        from perdure.client.declaring import convert_output  # most servers never load the client

        fields["output"] = convert_output(fields["output"])
    return _build_step(agent=_drop_none(agent=stored) | fields, answer=answer or None)


def call(handler: str | Callable[..., object], /, **arguments: Json) -> Step:
    """Call a plugin's handler. A function stands for the handler of its own name."""
    name = handler if isinstance(handler, str) else handler.__name__
    return _build_step(call=name, arguments=arguments or None)


def set_state(**values: Json) -> Step:
    """Set keys of the state."""
    return _build_step(set=values)


def append(**values: Json) -> Step:
    """Append to lists in the state."""
    return _build_step(append=values)


def unset(*keys: str) -> Step:
    """Remove keys from the state."""
    return _build_step(unset=list(keys))


def emit(signal: str, value: Json = ...) -> Step:
    """Send a signal within the flow, by default with the current value."""
    return Step({"emit": signal} | ({} if value is ... else {"value": value}))


def publish(value: Json) -> Step:
    """Put a value on the execution's stream."""
    return Step({"publish": value})


def fail(message: str) -> Step:
    """Fail with a message."""
    return _build_step(fail=message)


def if_(condition: str, then: Sequence[Step], otherwise: Sequence[Step] = ()) -> Step:
    """Run one of two lists of steps."""
    return _build_step(
        **{"if": condition, "then": _dump_steps(then), "else": _dump_steps(otherwise) or None}
    )


def match(
    subject: Json,
    cases: Mapping[Json, Sequence[Step]],
    otherwise: Sequence[Step] = (),
    *,
    mode: Literal["first", "all"] | None = None,
) -> Step:
    """Run the first case that equals the subject, or with `mode="all"`, each that does."""
    listed = [{"equals": wanted, "then": _dump_steps(steps)} for wanted, steps in cases.items()]
    return _build_step(
        match=subject, cases=listed, mode=mode, **{"else": _dump_steps(otherwise) or None}
    )


def for_each(
    items: Json, *steps: Step, concurrency: int | None = None, max_waiting: int | None = None
) -> Step:
    """Run the steps once for each item, side by side."""
    return _build_step(
        for_each=items, steps=_dump_steps(steps), concurrency=concurrency, max_waiting=max_waiting
    )


def batch(branches: Mapping[str, Sequence[Step]], *, concurrency: int | None = None) -> Step:
    """Run named lists of steps side by side."""
    return _build_step(
        batch={n: _dump_steps(steps) for n, steps in branches.items()}, concurrency=concurrency
    )


def collect(name: str, slot: str, *, keep: bool = False) -> Step:
    """Fill one slot of a collection, and go on once all are filled."""
    return _build_step(collect=name, slot=slot, keep=keep or None)


def subflow(
    flow: str | Flow,
    *,
    input: Json = None,
    capture: dict[str, Json] | None = None,
    write_back: dict[str, Json] | None = None,
) -> Step:
    """Run a stored flow, or one that is defined here."""
    inner = flow if isinstance(flow, str) else flow.definition()
    return _build_step(flow=inner, input=input, capture=capture, write_back=write_back)


def dag(
    *tasks: Step, outputs: dict[str, str] | None = None, concurrency: int | None = None
) -> Step:
    """Run each task once those that it depends on have ended."""
    return _build_step(
        dag=_drop_none(tasks=_dump_steps(tasks), outputs=outputs, concurrency=concurrency)
    )


def planned_dag(
    actions: Sequence[str],
    *,
    plan: Literal["model", "auto"] = "model",
    max_tasks: int | None = None,
    approval: Literal["always", "never"] | None = None,
    approvers: dict[str, Json] | None = None,
    **prompt: Unpack[Prompt],
) -> Step:
    """Have a model plan a DAG with these actions, and run it."""
    written = _drop_none(plan=plan, actions=list(actions), max_tasks=max_tasks, approval=approval)
    return _build_step(dag=written | _drop_none(approvers=approvers) | prompt)


def sleep(seconds: float | str) -> Step:
    """Wait for so many seconds."""
    return _build_step(sleep=seconds)


def wait_for(
    kind: InboxKind,
    prompt: str | None = None,
    *,
    arguments: Json = None,
    response_schema: dict[str, Json] | None = None,
    approvers: dict[str, Json] | None = None,
    timeout: float | str | None = None,
    default: Json = ...,
) -> Step:
    """Put an item of that kind in the inbox, and wait for its answer."""
    item = _drop_none(
        kind=kind, prompt=prompt, arguments=arguments, response_schema=response_schema
    )
    return _build_wait_step(item | _drop_none(approvers=approvers), timeout, default)


def wait_for_signal(name: str, *, timeout: float | str | None = None, default: Json = ...) -> Step:
    """Wait for a signal."""
    return _build_wait_step({"signal": name}, timeout, default)


def _build_wait_step(what: dict[str, Json], timeout: Json, default: Json) -> Step:
    return _build_step(
        wait=what | _drop_none(timeout=timeout) | ({} if default is ... else {"default": default})
    )


def _build_step(**keys: Json) -> Step:
    return Step(_drop_none(**keys))


def _drop_none(**keys: Json) -> dict[str, Json]:
    return {key: value for key, value in keys.items() if value is not None}


def _dump_steps(steps: Sequence[Step]) -> list[Json]:
    return [dict(step.written) for step in steps]
