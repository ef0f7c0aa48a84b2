"""How a plan that a model wrote gives the request's declared output, if it can."""

from perdure.core.errors import describe_unknown
from perdure.core.paths import extend, parse_path
from perdure.runtime.flows.definition import AgentStep, Dag, Step
from perdure.runtime.output.shape import Shape
from perdure.runtime.output.spec import OutputSpec

_MAX_DEPTH = 8
"""Of the comparison of two schemas, either of which may be recursive."""
_REMEDY = (
    'Leave "outputs" out, and set "answer" to the id of a model call that depends on the other '
    "tasks. It is asked for the declared fields."
)


def find_answering_task(dag: Dag, named: str | None, output: OutputSpec) -> str | None:
    """Return the id of the task that writes the output, or None if each field is a task's result.

    Raises ValueError, with what would be valid, if the plan can give the output in neither way.
    """
    tasks = {task.id or "": task for task in dag.tasks}
    if not named:
        results = {name: tasks[id] for name, id in dag.outputs.items()} if dag.outputs else tasks
        problem = _find_assembly_problem(results, output)
        if problem is None:
            return None
        last = tasks.keys() - {id for task in dag.tasks for id in task.depends_on}
        if dag.outputs or len(last) != 1:
            raise ValueError(f"The plan cannot give the final result: {problem}. {_REMEDY}")
        [named] = last
    if named not in tasks:
        unknown = describe_unknown("task", named, tasks)
        raise ValueError(f"answer: {unknown} The ids are: {', '.join(tasks)}.")
    if not isinstance(tasks[named], AgentStep):
        raise ValueError(f"{named!r} is an action, so it cannot write the final result. {_REMEDY}")
    if tasks[named].on_error:
        raise ValueError(f"{named!r} writes the final result, so it cannot have on_error.")
    return named


def _find_assembly_problem(results: dict[str, Step], output: OutputSpec) -> str | None:
    """Return why an object of these tasks' results cannot be the output, or None."""
    wanted = Shape.of(output.as_schema(for_checking=False))
    if "object" not in wanted.types:
        return "it is not an object"
    ensured = [str(parse_path(path)[0]) for path in output.ensure]
    if missing := [name for name in (*wanted.required, *ensured) if name not in results]:
        return f"no task gives {', '.join(dict.fromkeys(missing))}"
    undeclared = [name for name in results if wanted.key(name) is None]
    if len(undeclared) == len(results) or (undeclared and output.extra == "forbid"):
        return f"it has no field {undeclared[0]}"
    for name, task in results.items():
        field = wanted.key(name)
        if field and (problem := _find_mismatch(_find_result_shape(task), field, name, _MAX_DEPTH)):
            return problem
    return None


def _find_result_shape(task: Step) -> Shape:
    if not isinstance(task, AgentStep):
        return Shape.of({})  # an action declares nothing of its result
    output = task.agent.output
    if output and output.is_data:
        return Shape.of(output.as_schema(for_checking=False))
    return Shape.of({"type": "string"})


def _find_mismatch(given: Shape, wanted: Shape, path: str, depth: int) -> str | None:
    """Return why no value of the given shape has the wanted one, or None."""
    shared = _list_types(given) & _list_types(wanted)
    if not shared:
        types = (" or ".join(sorted(shape.types)) for shape in (wanted, given))
        return "{} must be of the type {}, and its task gives {}".format(path, *types)
    if depth and shared == {"array"}:
        return _find_mismatch(given.item(0), wanted.item(0), f"{path}[*]", depth - 1)
    for name in wanted.required if depth and shared == {"object"} and given.fields else ():
        part, field = given.key(name), wanted.key(name)
        if part is None:
            return f"no task gives {extend(path, name)}"
        if field and (problem := _find_mismatch(part, field, extend(path, name), depth - 1)):
            return problem
    return None


def _list_types(shape: Shape) -> set[str]:
    return {"number" if name == "integer" else name for name in shape.types}
