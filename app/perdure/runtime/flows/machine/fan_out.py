"""A step's own branches: which there are, when each starts, and what they add up to."""

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded
from perdure.runtime.flows.definition import BatchStep, Dag, DagStep, ForEachStep, MatchStep, Step
from perdure.runtime.flows.index import PLANS
from perdure.runtime.flows.limits import MAX_ITEMS, MAX_VALUE_BYTES
from perdure.runtime.flows.machine import waiting
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.snapshot import FanOut, FlowBranch


def create(machine: Machine, branch: FlowBranch, jobs: list[Json], plan: Json) -> None:
    """Give the step its jobs: items, the places of blocks, task numbers, or an error to handle."""
    assert branch.current
    if len(jobs) > MAX_ITEMS:
        raise LimitExceeded("max_items", MAX_ITEMS)
    branch.current.fan = FanOut(jobs, plan=plan)
    if plan:
        _index_plan(machine, branch, plan)


def get(branch: FlowBranch) -> FanOut:
    assert branch.current
    assert branch.current.fan
    return branch.current.fan


def index_plans(machine: Machine) -> None:
    """Add the DAGs that models have planned to the index, after a snapshot was loaded."""
    for branch in machine.snapshot.branches.values():  # a parent comes before its children
        if branch.current and branch.current.fan and branch.current.fan.plan:
            _index_plan(machine, branch, branch.current.fan.plan)


def start_children(machine: Machine, branch: FlowBranch) -> None:
    """Start branches until the step's window is full."""
    assert branch.current
    fan_out = get(branch)
    step = machine.step(branch)
    is_dag = isinstance(step, DagStep) and branch.current.phase != "on_error"
    window = step.dag.concurrency if isinstance(step, DagStep) else getattr(step, "concurrency", 1)
    max_waiting = getattr(step, "max_waiting", 0)
    if isinstance(step, ForEachStep):
        waiting.release_held(machine, fan_out, step)
    while fan_out.started < len(fan_out.jobs):
        if waiting.count_slots_taken(fan_out, max_waiting) >= window:
            break
        child = _make_next_task(machine, branch) if is_dag else _make_next_child(machine, branch)
        if child is None:
            break
        fan_out.started += 1
        fan_out.running.append(child.name)
        machine.spawn(child)


def remove_child(parent: FlowBranch, child: FlowBranch) -> None:
    fan_out = get(parent)
    fan_out.running.remove(child.name)
    fan_out.waiting.pop(child.name, None)
    fan_out.held.pop(child.name, None)


def keep_result(parent: FlowBranch, child: FlowBranch) -> None:
    fan_out = get(parent)
    fan_out.results[child.slot] = child.value
    fan_out.size += len(codec.encode(child.value))
    if fan_out.size > MAX_VALUE_BYTES:
        raise LimitExceeded("max_value_bytes", MAX_VALUE_BYTES)


def is_inline(machine: Machine, branch: FlowBranch) -> bool:
    """Tell whether its one branch stands in for the step, as the `then` of an `if` does."""
    assert branch.current
    step = machine.step(branch)
    if branch.current.phase == "on_error":
        return True
    if isinstance(step, MatchStep) and step.mode == "all":
        return get(branch).jobs == ["else"]
    return step.kind in ("if", "match")


def gather_results(machine: Machine, branch: FlowBranch) -> Json:
    """Return the step's value, once all its branches have ended."""
    fan_out = get(branch)
    step = machine.step(branch)
    if isinstance(step, ForEachStep):
        return [fan_out.results[str(index)] for index in range(len(fan_out.jobs))]
    if isinstance(step, MatchStep):
        return [fan_out.results[f"case/{job + 1}"] for job in fan_out.jobs]
    if fan_out.plan and "answer_task" in fan_out.plan:
        return fan_out.results[fan_out.plan["answer_task"]]
    if isinstance(step, DagStep):
        outputs = fan_out.plan["dag"].get("outputs") if fan_out.plan else step.dag.outputs
        if not outputs:
            outputs = {task.id or "": task.id or "" for task in _find_tasks(machine, branch)[1]}
        return {name: fan_out.results[id] for name, id in outputs.items()}
    return {name: fan_out.results[name] for name in fan_out.jobs}


def _index_plan(machine: Machine, branch: FlowBranch, plan: Json) -> None:
    tasks = Dag.model_validate(plan["dag"]).tasks
    machine.index.add_block(_locate_plan(machine, branch), tasks)


def _locate_plan(machine: Machine, branch: FlowBranch) -> str:
    return f"{PLANS}{machine.try_name(branch)}.tasks"


def _find_tasks(machine: Machine, branch: FlowBranch) -> tuple[str, list[Step]]:
    """Return the place of a DAG step's tasks, and the tasks."""
    written = f"{branch.block}[{branch.at}].dag.tasks"
    place = _locate_plan(machine, branch) if get(branch).plan else written
    return place, machine.index.blocks[place]


def _make_child(
    machine: Machine, parent: FlowBranch, label: str, block: str, value: Json
) -> FlowBranch:
    return FlowBranch(
        name=f"{machine.try_name(parent)}/{label}",
        realm=parent.realm,
        block=f"{parent.block}[{parent.at}].{block}",
        value=value,
        parent=parent.name,
        slot=label,
        scope=parent.scope,
        guess=parent.guess,
    )


def _make_next_child(machine: Machine, parent: FlowBranch) -> FlowBranch:
    assert parent.current
    step = machine.step(parent)
    index = get(parent).started
    job = get(parent).jobs[index]
    if parent.current.phase == "on_error":
        cause = {key: value for key, value in job.items() if key != "writes"}
        child = _make_child(machine, parent, "@on_error", "on_error", cause)
        child.names = {"error": job}
        return child
    if isinstance(step, ForEachStep):
        child = _make_child(machine, parent, str(index), "steps", job)
        child.names = {"item": job, "index": index}
        child.outputs = {}
        child.scope = child.name
        return child
    if isinstance(step, BatchStep):
        return _make_child(machine, parent, job, f"batch.{job}", parent.value)
    if isinstance(job, int):
        return _make_child(machine, parent, f"case/{job + 1}", f"cases[{job}].then", parent.value)
    return _make_child(machine, parent, job, job, parent.value)


def _make_next_task(machine: Machine, parent: FlowBranch) -> FlowBranch | None:
    """Make the branch of the first task whose dependencies have ended, if there is one."""
    fan_out = get(parent)
    place, tasks = _find_tasks(machine, parent)
    for position in range(fan_out.started, len(fan_out.jobs)):
        number = fan_out.jobs[position]
        task = tasks[number]
        if not all(other in fan_out.results for other in task.depends_on):
            continue
        # It moves up, so that `started` still counts the jobs.
        fan_out.jobs.insert(fan_out.started, fan_out.jobs.pop(position))
        deps = {other: fan_out.results[other] for other in task.depends_on}
        given = fan_out.plan["input"] if fan_out.plan else parent.value
        value = deps if len(deps) > 1 else next(iter(deps.values()), given)
        child = _make_child(machine, parent, task.id or "", "", value)
        child.block = place
        child.at = number
        child.is_task = True
        child.names = {"deps": deps}
        if fan_out.plan:  # its ids are the model's, so they stay out of the flow's `steps`
            child.names["input"] = given
            child.outputs = {}
            child.scope = child.name
        return child
    return None
