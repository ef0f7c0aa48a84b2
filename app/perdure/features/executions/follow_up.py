"""The execution that follows a completed one which has `memory`, to extract its facts."""

from perdure.core.ids import new_id
from perdure.core.records import Execution, Outcome, Usage
from perdure.engine.store.intake import NewExecution
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.executions.launch import ExecutionDraft, build_execution
from perdure.runtime.agent import history
from perdure.runtime.agent.memory import MAX_EXCHANGE_CHARS, RememberedTurn
from perdure.runtime.models.budget import Limits
from perdure.runtime.plan import Plan
from perdure.runtime.request import ExecutionSpec


def build_memory_extraction(
    row: ExecutionRow, execution_spec: ExecutionSpec, outcome: Outcome, spent: Usage
) -> NewExecution | None:
    """Build the execution that extracts memories, if the request asks and has budget left."""
    if execution_spec.memory is None or outcome.error:
        return None
    limits = _subtract_spent(execution_spec.limits, spent)
    if limits is None:
        return None
    exchange = RememberedTurn(
        execution_id=row["id"],
        session=execution_spec.session if execution_spec.memory.scope == "session" else None,
        question=history.format_question(execution_spec)[:MAX_EXCHANGE_CHARS],
        answer=history.format_answer("completed", outcome)[:MAX_EXCHANGE_CHARS],
    )
    if execution_spec.memory.scope == "user":
        exchange = exchange.model_copy(update={"is_for_user": True})
    how = execution_spec.memory.model_dump(include={"instruct", "extractor"}, exclude_none=True)
    exchange = exchange.model_copy(update=how)
    request = ExecutionSpec(
        model=execution_spec.memory.model or execution_spec.model_for("executor"),
        workspace=execution_spec.workspace,
        limits=limits,
        metadata={"memory_of": row["id"]},
    )
    caller = Caller(row["key_id"], "", row["tenant"], frozenset())
    plan = Plan(request=request, actions={}, remembers=exchange)
    if row["user_id"]:
        plan.user = row["user_id"]
    return build_execution(caller, new_id("ex"), ExecutionDraft(plan))


def is_memory_extraction(execution: Execution) -> bool:
    """Tell whether Perdure started the execution to extract facts from another."""
    is_plain = not (execution.agent or execution.session or execution.lifecycle)
    return is_plain and execution.metadata.keys() == {"memory_of"}


def _subtract_spent(limits: Limits, spent: Usage) -> Limits | None:
    """Return the limits that are left, or None if one is used up.

    Spending limits are hard, so they hold for the two executions together.
    """
    used = {
        "max_model_requests": spent.model_requests,
        "max_tokens": spent.tokens,
        "max_cost_usd": spent.cost_usd or 0,
    }
    left = {name: most - used[name] for name in used if (most := getattr(limits, name))}
    return Limits(**left) if all(room > 0 for room in left.values()) else None
