"""Setting up an execution's guards, and guarding its request and its result.

guards/input    what the input guards changed in the request
guards/output   what the output guards changed in a flow's or a workflow's result
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.core.codec import Json
from perdure.core.models import read_as
from perdure.core.records import Outcome
from perdure.runtime.agent import history
from perdure.runtime.agent.attachments import MAX_NAME_CHARS
from perdure.runtime.agent.loop import Agent, AgentRole
from perdure.runtime.agent.spec import AgentSpec, PastMessage
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import SaveRequest
from perdure.runtime.guards import OUTPUT_STEP, Guards
from perdure.runtime.plan import Plan
from perdure.runtime.subagents.pins import specialize
from perdure.runtime.workflows.typed_output import declare_output

INPUT_STEP = "guards/input"
_GUARDED_FIELDS = ("input", "info", "goal")


def add_guards(context: ExecutionContext, plan: Plan) -> ExecutionContext:
    """Return the context with the plan's guards, if it has any."""
    if plan.request.guards is None:
        return context
    ask_model = partial(_ask_model, context, plan.request)
    guards = Guards(
        context.run, plan.request.guards, context.catalog.guards, context.identity, ask_model
    )
    return replace(context, guards=guards)


async def guard_request(guards: Guards, context: ExecutionContext, plan: Plan) -> Plan:
    """Return the plan with its request as the input guards pass it. Raises a Failure.

    That plan replaces the stored one, so no fork, export or later turn has what was taken out.
    """
    request = plan.request
    given = {name: getattr(request, name) for name in _GUARDED_FIELDS}
    given["history"] = [past.content for past in request.history]
    given["attachments"] = [each.name for each in request.attachments]

    def rewrite(changes: dict[str, Json]) -> Plan:
        if "history" in changes:
            pairs = zip(request.history, changes["history"], strict=True)
            changes = changes | {"history": [PastMessage(role=p.role, content=c) for p, c in pairs]}
        if "attachments" in changes:
            renamed = [
                each.model_copy(update={"name": name[:MAX_NAME_CHARS]})
                if name is not None
                else each
                for each, name in zip(request.attachments, changes["attachments"], strict=True)
            ]
            changes = changes | {"attachments": renamed}
        return plan.model_copy(update={"request": request.model_copy(update=changes)})

    async def find_changes() -> Json:
        passed = await guards.apply("input", INPUT_STEP, given)
        changes = {name: value for name, value in passed.items() if value != given[name]}
        if changes or request.session:
            guarded = rewrite(changes)
            question = history.format_question(guarded.request, for_user=bool(plan.user))
            context.run.journal.apply(SaveRequest(guarded.encode(), question))
        return changes

    if not guards.spec.input:
        return plan
    return rewrite(await context.run.step(INPUT_STEP, find_changes))


async def guard_result(guards: Guards, outcome: Outcome) -> Outcome:
    """Return the outcome with its data as the output guards pass it. Raises a Failure."""
    data = await guards.check("output", OUTPUT_STEP, outcome.data)
    return outcome.model_copy(update={"data": data})


async def _ask_model(
    context: ExecutionContext, request: AgentSpec, prefix: str, fields: Mapping[str, Any]
) -> Any:
    declared = declare_output(fields.get("output"))
    asked = read_as(AgentSpec, {**fields, "output": declared.spec})
    if asked.actions or asked.skills or asked.delegates or asked.handoffs:
        raise TypeError("a guard's model has no actions, skills or other agents")
    spec = specialize(request, None, asked)
    outcome = await Agent(context, spec, AgentRole(prefix, answer=False, is_silent=True)).run()
    value = spec.get_value(outcome)
    return declared.unwrap(declared.type.validate_python(value)) if declared.type else value
