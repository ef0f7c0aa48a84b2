"""A program as nodes and edges, for drawing. A step's node has the `place` of its events."""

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
    place: str
    kind: str = Field(description="A step's kind, `trigger` or `plan`.")
    id: str | None = None
    detail: str = Field("", description="Such as its action, its condition or its signal.")


class Edge(Record):
    source: str
    target: str
    label: str | None = None
    fires: bool = Field(False, description="It sets off a trigger. Only these can form cycles.")


class Graph(Record):
    nodes: list[Node] = Field(default_factory=list)
    edges: list[Edge] = Field(default_factory=list)


def draw(program: FlowIndex, plans: Mapping[str, list[Step]]) -> Graph:
    """`plans` has the tasks that a model wrote, by the name of the step that asked for them."""
    drawing = _Drawing(program)
    if not program.is_dag:
        drawing.flow(MAIN, [])
    else:
        [(place, main), *_] = program.steps(MAIN)
        assert isinstance(main, steps.DagStep)
        drawing.tasks(f"{place}.dag.tasks", main.dag.tasks, [])
    for name, tasks in plans.items():
        plan = drawing.add(Node(place=f"{PLANS}{name}", kind="plan", detail=name), [])
        drawing.tasks(f"{PLANS}{name}.tasks", tasks, plan)
    return drawing.graph


class _Drawing:
    def __init__(self, program: FlowIndex) -> None:
        self.graph = Graph()
        self._program = program
        self._drawn: set[str] = set()

    def add(self, node: Node, after: Ends) -> Ends:
        self.graph.nodes.append(node)
        self.graph.edges += [Edge(source=s, target=node.place, label=label) for s, label in after]
        return [(node.place, None)]

    def flow(self, place: str, callers: Ends) -> None:
        """A stored sub-flow is drawn once, however many steps run it."""
        wiring = self._program.wirings[place]
        for caller, _ in callers:
            self._fire(caller, [entry.place for entry in wiring.on_start])
        if place in self._drawn:
            return
        self._drawn.add(place)
        for index, trigger in enumerate(wiring.flow.triggers):
            block = f"{place}.triggers[{index}].steps"
            when = trigger.model_dump()["when"]
            if isinstance(when, dict):
                [(how, what)] = [(key, value) for key, value in when.items() if value]
                when = f"{how}: {what if isinstance(what, str) else ', '.join(what)}"
            node = Node(place=block, kind="trigger", id=trigger.id, detail=when)
            self._block(block, trigger.steps, self.add(node, []))
        for here, step in self._program.steps(place):
            heard = wiring.on_field.get(step.id or "", [])
            if isinstance(step, steps.EmitStep):
                heard = wiring.on_signal.get(step.emit, [])
            elif isinstance(step, steps.SetStep | steps.AppendStep | steps.UnsetStep):
                heard = [entry for key in _keys(step) for entry in wiring.on_state.get(key, [])]
            self._fire(here, [entry.place for entry in heard])

    def tasks(self, place: str, tasks: list[Step], after: Ends) -> Ends:
        """A task may depend on one that is listed later, so their edges come last."""
        ends = {
            task.id: self._step(f"{place}[{index}]", task, [] if task.depends_on else after)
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

    def _fire(self, source: str, triggers: list[str]) -> None:
        self.graph.edges += [Edge(source=source, target=place, fires=True) for place in triggers]

    def _block(self, place: str, block: list[Step], after: Ends) -> Ends:
        for index, step in enumerate(block):
            after = self._step(f"{place}[{index}]", step, after)
        return after

    def _step(self, place: str, step: Step, after: Ends) -> Ends:
        node = Node(place=place, kind=step.kind, id=step.id, detail=_detail(step)[:200])
        ends = self.add(node, after)
        blocks = step.blocks()
        rescue = blocks.pop("on_error", None)
        if isinstance(step, steps.DagStep):
            ends = self.tasks(f"{place}.dag.tasks", step.dag.tasks, ends)
        elif isinstance(step, steps.FlowStep):
            is_stored = isinstance(step.flow, str)
            self.flow(FlowIndex.place_of(str(step.flow)) if is_stored else f"{place}.flow", ends)
        elif blocks:
            ends = [
                end
                for within, block in blocks.items()
                for end in self._block(f"{place}.{within}", block, [(place, _label(within))])
            ]
        if rescue:
            ends = ends + self._block(f"{place}.on_error", rescue, [(place, "on_error")])
        return ends


def _label(within: str) -> str:
    return "each" if within == "steps" else within.removeprefix("batch.").removesuffix(".then")


def _keys(step: Step) -> list[str]:
    keys = getattr(step, step.kind)
    return [keys] if isinstance(keys, str) else list(keys)


def _detail(step: Step) -> str:
    match step:
        case steps.AgentStep(agent=call):
            return call.agent or call.model or ""
        case steps.WaitStep(wait=wait):
            return wait.signal or wait.kind or ""
        case steps.IfStep():
            return codec.as_text(step.condition)
        case steps.SetStep() | steps.AppendStep() | steps.UnsetStep() | steps.BatchStep():
            return ", ".join(_keys(step))
    given = getattr(step, step.kind)
    return str(given) if isinstance(given, str | int | float) else ""
