"""What can be wrong with a definition beyond any one step. Each check raises ValueError."""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

from perdure.core.errors import describe_unknown
from perdure.core.expressions.evaluation import split
from perdure.runtime.flows.definition import Dag, DagStep, Flow, FlowStep, Step, walk
from perdure.runtime.flows.limits import MAX_NESTING
from perdure.runtime.flows.templates import find_expression_strings

_READ = re.compile(
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
    r"""|(?<![\w.])(deps|steps)\s*(?:\.\s*(\w+)|\[\s*["']([^"']*)["']\s*\])"""
)


def check_flow(flow: Flow) -> Flow:
    """Check a flow and its inline sub-flows, and return it."""
    _check_flow(flow, "", 1)
    return flow


def check_dag(dag: Dag) -> Dag:
    """Check a DAG's graph and its tasks, and return it."""
    _check_graph(dag, "")
    _check_block(dag.tasks, "tasks", 1, are_tasks=True)
    return dag


def _check_flow(flow: Flow, place: str, depth: int) -> None:
    _require_unique([trigger.id for trigger in flow.triggers], f"{place}triggers")
    for index, trigger in enumerate(flow.triggers):
        _check_block(trigger.steps, f"{place}triggers[{index}].steps", depth)


def _check_block(steps: list[Step], place: str, depth: int, *, are_tasks: bool = False) -> None:
    if steps and depth > MAX_NESTING:
        raise ValueError(f"{place}: steps may be nested at most {MAX_NESTING} deep")
    _require_unique([step.id for step in steps], place)
    for index, step in enumerate(steps):
        here = f"{place}[{index}]"
        if step.depends_on and not are_tasks:
            raise ValueError(f"{here}.depends_on: only a DAG's task can have it")
        if isinstance(step, DagStep):
            _check_graph(step.dag, f"{here}.dag.")
        if isinstance(step, FlowStep) and isinstance(step.flow, Flow):
            _check_flow(step.flow, f"{here}.flow.", depth + 1)
        for block_path, block in step.blocks().items():
            _check_block(
                block, f"{here}.{block_path}", depth + 1, are_tasks=block_path == "dag.tasks"
            )


def _require_unique(ids: list[str | None], place: str) -> None:
    for id, times in Counter(ids).items():
        if id and times > 1:
            raise ValueError(f"{place}: the id {id!r} is used twice")


def _check_graph(dag: Dag, place: str) -> None:
    if dag.max_tasks and len(dag.tasks) > dag.max_tasks:
        raise ValueError(
            f"{place}tasks: there are {len(dag.tasks)}, but max_tasks is {dag.max_tasks}"
        )
    graph = {task.id or "": task.depends_on for task in dag.tasks}
    for index, task in enumerate(dag.tasks):
        here = f"{place}tasks[{index}]"
        if task.id is None:
            raise ValueError(f"{here}: a task needs an id")
        for other in task.depends_on:
            if other not in graph:
                raise ValueError(f"{here}.depends_on: {describe_unknown('task', other, graph)}")
        for name, other in _find_task_reads(task):
            if other not in task.depends_on and (name == "deps" or other in graph):
                raise ValueError(f"{here}: {task.id!r} reads {other!r}, but does not depend on it")
    for name, id in (dag.outputs or {}).items():
        if id not in graph:
            raise ValueError(f"{place}outputs.{name}: {describe_unknown('task', id, graph)}")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise ValueError(f"{place}tasks: there is a cycle: {' -> '.join(error.args[1])}") from None


def _find_task_reads(task: Step) -> list[tuple[str, str]]:
    """List each `deps.ID` and `steps.ID` in a task, except within a DAG of its own."""
    reads = []
    for place, step in walk([task], ""):
        if ".dag.tasks" in place:
            continue
        for _, text in find_expression_strings(step.templates()):
            for expression in split(text)[1::2]:
                reads += find_reads(expression)
    return reads


def find_reads(expression: str) -> list[tuple[str, str]]:
    """List each `deps.ID` and `steps.ID` in an expression, as the name and the id."""
    return [(name, dotted or quoted) for name, dotted, quoted in _READ.findall(expression) if name]
