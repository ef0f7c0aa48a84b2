"""Judging a finished run by what its case expects."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from perdure.cli.evaluation.cases import EvalCase
from perdure.cli.evaluation.playback import list_real_actions
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid, describe_unknown
from perdure.core.expressions.evaluation import ExpressionFailed, evaluate
from perdure.core.records import ActionRecord, Execution
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.runtime.plan import Plan

_CALL_FIELDS = {"action", "arguments", "status", "result"}


def require_known_actions(case: EvalCase, plan: Plan, known: Collection[str]) -> None:
    """Refuse a misspelt name under `expect_calls`, where "no calls" would always hold.

    A workflow's steps and a skill's tools have no names until they run.
    """
    names = {*known, *plan.actions, *plan.handlers, *list_real_actions(plan)}
    if not (plan.workflow or plan.skills):
        for action, expected in case.expect_calls.items():
            if not (expected or action in names or action in known):
                raise Invalid(f"expect_calls: {describe_unknown('action', action, sorted(names))}")


async def find_unmet_check(
    case: EvalCase, execution: Execution, calls: Sequence[ActionRecord], workspace: OpenWorkspace
) -> str | None:
    """Describe the first of the case's expectations that does not hold."""
    for action, expected in case.expect_calls.items():
        made = [call.arguments for call in calls if call.action == action]
        if len(made) != len(expected) or not _can_pair(expected, made):
            return f"its calls of {action} were {codec.dumps(made)}, not {codec.dumps(expected)}"
    names = execution.model_dump(mode="json", include={"text", "data", "task"})
    names["calls"] = [call.model_dump(mode="json", include=_CALL_FIELDS) for call in calls]
    names["files"] = {
        f.path: await workspace.searched_text(f.path) for f in await workspace.glob("**", "", 1000)
    }
    for check in case.expect:
        with suppress(ExpressionFailed):
            if evaluate(check, names):
                continue
        return f"this does not hold: {check}"
    return None


def _can_pair(expected: Sequence[dict[str, Json]], made: Sequence[Json]) -> bool:
    """Tell whether each expected call has a call of its own, since parallel ones have no order."""
    fitting = [
        [n for n, call in enumerate(made) if isinstance(call, dict) and call | wanted == call]
        for wanted in expected
    ]
    takers: dict[int, int] = {}

    def take(wanted: int, tried: set[int]) -> bool:
        """Take a free call, or else one whose taker can make do with another."""
        for call in sorted(fitting[wanted], key=takers.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in takers or take(takers[call], tried):
                    takers[call] = wanted
                    return True
        return False

    return all(take(wanted, set()) for wanted in range(len(expected)))
