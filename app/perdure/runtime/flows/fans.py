"""A step's own branches: which there are, when each starts, and what they add up to."""

from typing import TYPE_CHECKING

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import LimitExceeded
from perdure.runtime.flows import waiting
from perdure.runtime.flows.definition import BatchStep, Dag, DagStep, ForEachStep, MatchStep, Step
from perdure.runtime.flows.limits import MAX_ITEMS, MAX_VALUE_BYTES
from perdure.runtime.flows.program import PLANS
from perdure.runtime.flows.snapshot import Branch, Fan
from perdure.runtime.flows.templates import storable

if TYPE_CHECKING:
    from perdure.runtime.flows.machine import Machine


def open(machine: "Machine", branch: Branch, jobs: list[Json], plan: Json = None) -> None:
    """`jobs` are items, the places of blocks, the numbers of tasks, or one error to handle."""
    assert branch.current
    if len(jobs) > MAX_ITEMS:
        raise LimitExceeded("max_items", MAX_ITEMS)
    branch.current.fan = Fan(jobs, plan=plan)
    if plan:
        _add_plan(machine, branch, plan)
    _fill(machine, branch)


def child_ended(machine: "Machine", parent: Branch, child: Branch, was_cut_short: bool) -> None:
    fan = _fan(parent)
    fan.running.remove(child.name)
    fan.waiting.pop(child.name, None)
    fan.held.pop(child.name, None)
    if _is_inline(machine, parent):
        machine.finish(parent, child.value, goes_on=not was_cut_short)
        return
    fan.results[child.slot] = child.value
    fan.size += len(codec.encode(child.value))
    if fan.size > MAX_VALUE_BYTES:
        raise LimitExceeded("max_value_bytes", MAX_VALUE_BYTES)
    _fill(machine, parent)


def refill(machine: "Machine") -> None:
    """Give the places of items that have come to wait to others."""
    while machine.to_review:
        del machine.to_review[name := next(iter(machine.to_review))]
        if item := machine.now.branches.get(name):
            parent = machine.now.branches[item.parent or ""]
            waiting.give_up_place(machine, item, _fan(parent))
            _fill(machine, parent)


def restore_plans(machine: "Machine") -> None:
    for branch in machine.now.branches.values():  # a parent comes before its children
        if branch.current and branch.current.fan and branch.current.fan.plan:
            _add_plan(machine, branch, branch.current.fan.plan)


def _add_plan(machine: "Machine", branch: Branch, plan: Json) -> None:
    machine.program.add_block(_plan_place(machine, branch), Dag.model_validate(plan["dag"]).tasks)


def _plan_place(machine: "Machine", branch: Branch) -> str:
    return f"{PLANS}{machine.try_name(branch)}.tasks"


def _fan(branch: Branch) -> Fan:
    assert branch.current
    assert branch.current.fan
    return branch.current.fan


def _is_inline(machine: "Machine", branch: Branch) -> bool:
    """Whether its one branch stands in for the step, as the `then` of an `if` does."""
    assert branch.current
    step = machine.step(branch)
    if isinstance(step, MatchStep) and step.mode == "all":
        return branch.current.phase == "on_error" or _fan(branch).jobs == ["else"]
    return branch.current.phase == "on_error" or step.kind in ("if", "match")


def _fill(machine: "Machine", branch: Branch) -> None:
    """Start branches until the window is full, or finish the step."""
    assert branch.current
    fan, step = _fan(branch), machine.step(branch)
    is_dag = isinstance(step, DagStep) and branch.current.phase != "on_error"
    window = step.dag.concurrency if isinstance(step, DagStep) else getattr(step, "concurrency", 1)
    max_waiting = getattr(step, "max_waiting", 0)
    if isinstance(step, ForEachStep):
        waiting.release_held(machine, fan, step)
    while waiting.places_taken(fan, max_waiting) < window and fan.started < len(fan.jobs):
        child = _next_task(machine, branch) if is_dag else _next_child(machine, branch, step)
        if child is None:
            break
        fan.started += 1
        fan.running.append(child.name)
        machine.spawn(child)
    if not fan.running:
        with machine.failing(branch):
            machine.finish(branch, storable(_gathered(machine, branch, step)))


def _child(machine: "Machine", parent: Branch, label: str, block: str, value: Json) -> Branch:
    return Branch(
        name=f"{machine.try_name(parent)}/{label}",
        realm=parent.realm,
        block=f"{parent.block}[{parent.at}].{block}",
        value=value,
        parent=parent.name,
        slot=label,
        scope=parent.scope,
        guess=parent.guess,
    )


def _next_child(machine: "Machine", parent: Branch, step: Step) -> Branch:
    assert parent.current
    index = _fan(parent).started
    job = _fan(parent).jobs[index]
    if parent.current.phase == "on_error":
        cause = {key: value for key, value in job.items() if key != "writes"}
        child = _child(machine, parent, "@on_error", "on_error", cause)
        child.names = {"error": job}
    elif isinstance(step, ForEachStep):
        child = _child(machine, parent, str(index), "steps", job)
        child.names, child.outputs, child.scope = {"item": job, "index": index}, {}, child.name
    elif isinstance(step, BatchStep):
        child = _child(machine, parent, job, f"batch.{job}", parent.value)
    elif isinstance(job, int):
        child = _child(machine, parent, f"case/{job + 1}", f"cases[{job}].then", parent.value)
    else:
        child = _child(machine, parent, job, job, parent.value)
    return child


def _tasks(machine: "Machine", branch: Branch) -> tuple[str, list[Step]]:
    place = f"{branch.block}[{branch.at}].dag.tasks"
    place = _plan_place(machine, branch) if _fan(branch).plan else place
    return place, machine.program.blocks[place]


def _next_task(machine: "Machine", parent: Branch) -> Branch | None:
    """The first whose dependencies have ended. It moves up, so `started` still counts the jobs."""
    fan, (place, tasks) = _fan(parent), _tasks(machine, parent)
    for position in range(fan.started, len(fan.jobs)):
        task = tasks[at := fan.jobs[position]]
        if all(other in fan.results for other in task.depends_on):
            fan.jobs.insert(fan.started, fan.jobs.pop(position))
            deps = {other: fan.results[other] for other in task.depends_on}
            given = fan.plan["input"] if fan.plan else parent.value
            value = deps if len(deps) > 1 else next(iter(deps.values()), given)
            child = _child(machine, parent, task.id or "", "", value)
            child.block, child.at, child.is_task = place, at, True
            child.names = {"deps": deps}
            if fan.plan:  # its ids are the model's, so they stay out of the flow's `steps`
                child.names["input"], child.outputs, child.scope = given, {}, child.name
            return child
    return None


def _gathered(machine: "Machine", branch: Branch, step: Step) -> Json:
    fan = _fan(branch)
    if isinstance(step, ForEachStep):
        return [fan.results[str(index)] for index in range(len(fan.jobs))]
    if isinstance(step, MatchStep):
        return [fan.results[f"case/{job + 1}"] for job in fan.jobs]
    if isinstance(step, DagStep):
        named = fan.plan["dag"].get("outputs") if fan.plan else step.dag.outputs
        ids = [task.id or "" for task in _tasks(machine, branch)[1]]
        return {
            name: fan.results[id]
            for name, id in (named or dict(zip(ids, ids, strict=True))).items()
        }
    return {name: fan.results[name] for name in fan.jobs}
