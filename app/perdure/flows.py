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
    return f"{{{{ {source} }}}}"


@dataclass(frozen=True)
class Step:
    written: Mapping[str, Json]

    def with_id(self, id: str) -> "Step":
        return self._with(id=id)

    def after(self, *tasks: "Step | str") -> "Step":
        """For a DAG's task: the tasks that it depends on, or their ids."""
        return self._with(
            depends_on=[t if isinstance(t, str) else t.written.get("id") for t in tasks]
        )

    def retry(
        self, max_attempts: int, *, backoff: float | None = None, max_backoff: float | None = None
    ) -> "Step":
        policy = _said(max_attempts=max_attempts, backoff=backoff, max_backoff=max_backoff)
        return self._with(retry=policy)

    def timeout(self, seconds: float) -> "Step":
        return self._with(timeout=seconds)

    def on_error(self, *steps: "Step") -> "Step":
        return self._with(on_error=_block(steps))

    def or_skip(self) -> "Step":
        return self._with(on_error="skip")

    def _with(self, **keys: Json) -> "Step":
        return Step({**self.written, **keys})


@dataclass(frozen=True, kw_only=True)
class Flow:
    """Each `on_...` gives a new flow with one more trigger."""

    description: str | None = None
    close: Literal["idle", "manual"] | None = None
    result: Json = None
    overridable: list[str] | None = None
    triggers: list[dict[str, Json]] = field(default_factory=list)

    def on_start(self, *steps: Step) -> "Flow":
        return self._on("start", steps)

    def on_signal(self, name: str, *steps: Step) -> "Flow":
        return self._on(name, steps)

    def on_any(self, signals: Sequence[str], *steps: Step) -> "Flow":
        return self._on({"any": list(signals)}, steps)

    def on_all(self, signals: Sequence[str], *steps: Step) -> "Flow":
        return self._on({"all": list(signals)}, steps)

    def on_state(self, key: str, *steps: Step) -> "Flow":
        return self._on({"state": key}, steps)

    def on_field(self, path: str, *steps: Step) -> "Flow":
        return self._on({"field": path}, steps)

    def definition(self) -> dict[str, Json]:
        """Checked, as far as that can be without a server."""
        read_as(FlowDefinition, written := _said(**vars(self)))
        return written

    def _on(self, when: Json, steps: Sequence[Step]) -> "Flow":
        return replace(self, triggers=[*self.triggers, {"when": when, "steps": _block(steps)}])


class Prompt(TypedDict, total=False):
    system: Json
    info: Json
    instruct: Json
    examples: Json
    input: Json


class AgentOptions(Prompt, total=False):
    model: str
    history: Json
    attachments: Json
    retrieve: Json
    options: dict[str, Json]
    output: dict[str, Json]
    actions: list[str]
    skills: list[str]
    skills_mode: Literal["model_decision", "required"]
    auto_allow: bool
    max_skill_chars: int
    limits: dict[str, int]
    compaction: dict[str, Json]


def action(name: str, /, **arguments: Json) -> Step:
    return _step(action=name, arguments=arguments or None)


def agent(
    stored: str | None = None, /, *, answer: bool = False, **asked: Unpack[AgentOptions]
) -> Step:
    return _step(agent=_said(agent=stored) | asked, answer=answer or None)


def call(handler: str | Callable[..., object], /, **arguments: Json) -> Step:
    """A function stands for the handler of its own name."""
    name = handler if isinstance(handler, str) else handler.__name__
    return _step(call=name, arguments=arguments or None)


def set_state(**values: Json) -> Step:
    return _step(set=values)


def append(**values: Json) -> Step:
    return _step(append=values)


def unset(*keys: str) -> Step:
    return _step(unset=list(keys))


def emit(signal: str, value: Json = ...) -> Step:
    return Step({"emit": signal} | ({} if value is ... else {"value": value}))


def publish(value: Json) -> Step:
    return Step({"publish": value})


def fail(message: str) -> Step:
    return _step(fail=message)


def if_(condition: str, then: Sequence[Step], otherwise: Sequence[Step] = ()) -> Step:
    return _step(**{"if": condition, "then": _block(then), "else": _block(otherwise) or None})


def match(
    subject: Json,
    cases: Mapping[Json, Sequence[Step]],
    otherwise: Sequence[Step] = (),
    *,
    mode: Literal["first", "all"] | None = None,
) -> Step:
    listed = [{"equals": wanted, "then": _block(steps)} for wanted, steps in cases.items()]
    return _step(match=subject, cases=listed, mode=mode, **{"else": _block(otherwise) or None})


def for_each(
    items: Json, *steps: Step, concurrency: int | None = None, max_waiting: int | None = None
) -> Step:
    return _step(
        for_each=items, steps=_block(steps), concurrency=concurrency, max_waiting=max_waiting
    )


def batch(branches: Mapping[str, Sequence[Step]], *, concurrency: int | None = None) -> Step:
    return _step(batch={n: _block(steps) for n, steps in branches.items()}, concurrency=concurrency)


def collect(name: str, slot: str, *, keep: bool = False) -> Step:
    return _step(collect=name, slot=slot, keep=keep or None)


def subflow(
    flow: str | Flow,
    *,
    input: Json = None,
    capture: dict[str, Json] | None = None,
    write_back: dict[str, Json] | None = None,
) -> Step:
    inner = flow if isinstance(flow, str) else flow.definition()
    return _step(flow=inner, input=input, capture=capture, write_back=write_back)


def dag(
    *tasks: Step, outputs: dict[str, str] | None = None, concurrency: int | None = None
) -> Step:
    return _step(dag=_said(tasks=_block(tasks), outputs=outputs, concurrency=concurrency))


def planned_dag(
    actions: Sequence[str],
    *,
    plan: Literal["model", "auto"] = "model",
    max_tasks: int | None = None,
    approval: Literal["always", "never"] | None = None,
    approvers: dict[str, Json] | None = None,
    **prompt: Unpack[Prompt],
) -> Step:
    written = _said(plan=plan, actions=list(actions), max_tasks=max_tasks, approval=approval)
    return _step(dag=written | _said(approvers=approvers) | prompt)


def sleep(seconds: float | str) -> Step:
    return _step(sleep=seconds)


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
    asked = _said(kind=kind, prompt=prompt, arguments=arguments, response_schema=response_schema)
    return _wait(asked | _said(approvers=approvers), timeout, default)


def wait_for_signal(name: str, *, timeout: float | str | None = None, default: Json = ...) -> Step:
    return _wait({"signal": name}, timeout, default)


def _wait(what: dict[str, Json], timeout: Json, default: Json) -> Step:
    return _step(
        wait=what | _said(timeout=timeout) | ({} if default is ... else {"default": default})
    )


def _step(**keys: Json) -> Step:
    return Step(_said(**keys))


def _said(**keys: Json) -> dict[str, Json]:
    return {key: value for key, value in keys.items() if value is not None}


def _block(steps: Sequence[Step]) -> list[Json]:
    return [dict(step.written) for step in steps]
