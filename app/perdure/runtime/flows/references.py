"""Finding the names and the steps that a flow's expressions read, and that are never defined.

These are warnings and not errors, because the step may be in a branch that never runs.
"""

from collections import ChainMap
from collections.abc import Iterator

from perdure.core.codec import Json
from perdure.core.errors import describe_unknown
from perdure.core.expressions.evaluation import find_names, split
from perdure.runtime.flows.checks import find_reads
from perdure.runtime.flows.definition import Dag, Flow, Step, Trigger
from perdure.runtime.flows.options import Listening
from perdure.runtime.flows.templates import find_expression_strings

_IN_RESULT = frozenset({"input", "state", "steps", "user", "context"})
_IN_STEPS = _IN_RESULT | {"value"}
_IN_BLOCKS = {"steps": ("item", "index"), "on_error": ("error",), "dag.tasks": ("deps",)}
"""By a block's path in its step. Only a `for_each` has `steps`."""
_MAX_SUGGESTED = 50
"""Finding the nearest among more ids would be slow."""

_Ids = ChainMap[str, None]


def find_undefined_in_flow(flow: Flow) -> Iterator[str]:
    """Describe each undefined name or step, with its place. Sub-flows are not looked into."""
    ids = ChainMap({id: None for trigger in flow.triggers for id in _find_ids(trigger.steps)})
    for index, trigger in enumerate(flow.triggers):
        names = _IN_STEPS | {"signal"} if _has_signal(trigger) else _IN_STEPS
        yield from _check_block(trigger.steps, f"triggers[{index}].steps", names, ids)
    yield from _check_template(flow.result, "result", _IN_RESULT, ids)


def find_undefined_in_dag(dag: Dag) -> Iterator[str]:
    """Describe each undefined name or step, with its place."""
    ids = ChainMap(dict.fromkeys(_find_ids(dag.tasks)))
    for name, template in dag.templates().items():
        yield from _check_template(template, name, _IN_STEPS, ids)
    yield from _check_block(dag.tasks, "tasks", _IN_STEPS | {"deps"}, ids)


def _has_signal(trigger: Trigger) -> bool:
    when = trigger.when
    return bool(when.any) if isinstance(when, Listening) else when != "start"


def _find_ids(steps: list[Step]) -> Iterator[str]:
    """Yield the ids that are seen from outside. Outputs within a `for_each` stay there."""
    for step in steps:
        if step.id:
            yield step.id
        for block_path, block in step.blocks().items():
            if block_path != "steps":
                yield from _find_ids(block)


def _check_block(steps: list[Step], place: str, names: frozenset[str], ids: _Ids) -> Iterator[str]:
    for index, step in enumerate(steps):
        here = f"{place}[{index}]"
        yield from _check_template(step.templates(), here, names, ids)
        for block_path, block in step.blocks().items():
            inner_names = names.union(_IN_BLOCKS.get(block_path, ()))
            inner_ids = (
                ids.new_child(dict.fromkeys(_find_ids(block))) if block_path == "steps" else ids
            )
            yield from _check_block(block, f"{here}.{block_path}", inner_names, inner_ids)


def _check_template(template: Json, place: str, names: frozenset[str], ids: _Ids) -> Iterator[str]:
    for _, text in find_expression_strings(template):
        for name in sorted(find_names(text) - names):
            yield f"{place}: {describe_unknown('name', name, names)}"
        for expression in split(text)[1::2]:
            for name, id in find_reads(expression):
                if name == "steps" and id not in ids:
                    known = ids if len(ids) <= _MAX_SUGGESTED else ()
                    yield f"{place}: {describe_unknown('step', id, known)}"
