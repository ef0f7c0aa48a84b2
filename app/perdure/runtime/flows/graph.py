"""A flow as nodes and edges, for drawing. A step's node has the `place` of its events."""

from collections.abc import Mapping

from pydantic import Field

from perdure.core import codec
from perdure.core.records import Record
from perdure.runtime.flows import definition as steps
from perdure.runtime.flows.definition import Step
from perdure.runtime.flows.index import MAIN, PLANS, FlowIndex

Ends = list[tuple[str, str | None]]
"""The nodes that lead to whatever comes next, each with the label of its edge."""


class Node(Record):
    """A step, a trigger or a model's plan."""

    place: str
    kind: str = Field(description="A step's kind, `trigger` or `plan`.")
    id: str | None = None
    detail: str = Field("", description="Such as its action, its condition or its signal.")


class Edge(Record):
    """A way from one node to the next."""

    source: str
    target: str
    label: str | None = None
    fires: bool = Field(False, description="It sets off a trigger. Only these can form cycles.")


class Graph(Record):
    """A flow as nodes and edges."""

    nodes: list[Node] = Field(default_factory=list)
    edges: list[Edge] = Field(default_factory=list)


def draw(flow_index: FlowIndex, plans: Mapping[str, list[Step]]) -> Graph:
    """Build the graph of an execution's flows.

    `plans` has the tasks that a model wrote, by the name of the step that asked for them.
    """
    builder = _GraphBuilder(flow_index)
    if not flow_index.is_dag:
        builder.add_flow(MAIN, [])
    else:
        [(place, main), *_] = flow_index.steps(MAIN)
        assert isinstance(main, steps.DagStep)
        builder.add_tasks(f"{place}.dag.tasks", main.dag.tasks, [])
    for name, tasks in plans.items():
        plan = builder.add(Node(place=f"{PLANS}{name}", kind="plan", detail=name), [])
        builder.add_tasks(f"{PLANS}{name}.tasks", tasks, plan)
    return builder.graph


class _GraphBuilder:
    def __init__(self, flow_index: FlowIndex) -> None:
        self.graph = Graph()
        self._index = flow_index
        self._drawn: set[str] = set()

    def add(self, node: Node, after: Ends) -> Ends:
        self.graph.nodes.append(node)
        self.graph.edges += [Edge(source=s, target=node.place, label=label) for s, label in after]
        return [(node.place, None)]

    def add_flow(self, place: str, callers: Ends) -> None:
        """Add a flow's triggers and steps.

        A stored sub-flow is drawn once, however many steps run it.
        """
        trigger_table = self._index.trigger_tables[place]
        for caller, _ in callers:
            self._add_firing_edges(caller, [wired.place for wired in trigger_table.on_start])
        if place in self._drawn:
            return
        self._drawn.add(place)
        for index, trigger in enumerate(trigger_table.flow.triggers):
            block = f"{place}.triggers[{index}].steps"
            when = trigger.model_dump()["when"]
            if isinstance(when, dict):
                [(how, what)] = [(key, value) for key, value in when.items() if value]
                when = f"{how}: {what if isinstance(what, str) else ', '.join(what)}"
            node = Node(place=block, kind="trigger", id=trigger.id, detail=when)
            self._add_block(block, trigger.steps, self.add(node, []))
        for here, step in self._index.steps(place):
            listeners = trigger_table.on_field.get(step.id or "", [])
            if isinstance(step, steps.EmitStep):
                listeners = trigger_table.on_signal.get(step.emit, [])
            elif isinstance(step, steps.SetStep | steps.AppendStep | steps.UnsetStep):
                listeners = [
                    wired
                    for key in _list_keys(step)
                    for wired in trigger_table.on_state.get(key, [])
                ]
            self._add_firing_edges(here, [wired.place for wired in listeners])

    def add_tasks(self, place: str, tasks: list[Step], after: Ends) -> Ends:
        """Add a DAG's tasks, and return its ends.

        A task may depend on one that is listed later, so their edges come last.
        """
        ends = {
            task.id: self._add_step(f"{place}[{index}]", task, [] if task.depends_on else after)
            for index, task in enumerate(tasks)
        }
        self.graph.edges += [
            Edge(source=source, target=f"{place}[{index}]", label=label)
            for index, task in enumerate(tasks)
            for needed in task.depends_on
            for source, label in ends[needed]
        ]
        needed = {id for task in tasks for id in task.depends_on}
        return [end for id in ends if id not in needed for end in ends[id]] or after

    def _add_firing_edges(self, source: str, triggers: list[str]) -> None:
        self.graph.edges += [Edge(source=source, target=place, fires=True) for place in triggers]

    def _add_block(self, place: str, block: list[Step], after: Ends) -> Ends:
        for index, step in enumerate(block):
            after = self._add_step(f"{place}[{index}]", step, after)
        return after

    def _add_step(self, place: str, step: Step, after: Ends) -> Ends:
        node = Node(place=place, kind=step.kind, id=step.id, detail=_describe_step(step)[:200])
        ends = self.add(node, after)
        blocks = step.blocks()
        on_error = blocks.pop("on_error", None)
        if isinstance(step, steps.DagStep):
            ends = self.add_tasks(f"{place}.dag.tasks", step.dag.tasks, ends)
        elif isinstance(step, steps.FlowStep):
            is_stored = isinstance(step.flow, str)
            self.add_flow(
                FlowIndex.locate_stored_flow(str(step.flow)) if is_stored else f"{place}.flow", ends
            )
        elif blocks:
            ends = [
                end
                for block_path, block in blocks.items()
                for end in self._add_block(
                    f"{place}.{block_path}", block, [(place, _label_edge(step, block_path))]
                )
            ]
        if on_error:
            ends = ends + self._add_block(f"{place}.on_error", on_error, [(place, "on_error")])
        return ends


def _label_edge(step: Step, block_path: str) -> str:
    if isinstance(step, steps.MatchStep):
        for index, case in enumerate(step.cases):
            if block_path == f"cases[{index}].then":
                test = case.equals if case.condition is None else case.condition
                return codec.as_text(test)[:200]
    return "each" if block_path == "steps" else block_path.removeprefix("batch.")


def _list_keys(step: Step) -> list[str]:
    keys = getattr(step, step.kind)
    return [keys] if isinstance(keys, str) else list(keys)


def _describe_step(step: Step) -> str:
    match step:
        case steps.AgentStep(agent=call):
            return call.agent or call.model or ""
        case steps.WaitStep(wait=wait):
            return wait.signal or wait.kind or ""
        case steps.IfStep():
            return codec.as_text(step.condition)
        case steps.SetStep() | steps.AppendStep() | steps.UnsetStep() | steps.BatchStep():
            return ", ".join(_list_keys(step))
    given = getattr(step, step.kind)
    return str(given) if isinstance(given, str | int | float) else ""
