"""Setting up an execution's guards, and guarding its request and its result.

guards/input    what the input guards changed in the request
guards/results  what the results guards changed in the results of the caller's own tools
guards/output   what the output guards changed in a flow's or a workflow's result
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.core.codec import Json
from perdure.core.models import read_as
from perdure.core.records import Outcome
from perdure.runtime.agent import history
from perdure.runtime.agent.attachments import MAX_NAME_CHARS, Attachment
from perdure.runtime.agent.caller_tools import CallerTurn
from perdure.runtime.agent.loop import Agent, AgentRole
from perdure.runtime.agent.spec import AgentSpec, PastMessage
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import SaveRequest
from perdure.runtime.guards import OUTPUT_STEP, Guards
from perdure.runtime.plan import Plan
from perdure.runtime.subagents.pins import specialize
from perdure.runtime.workflows.typed_output import declare_output

INPUT_STEP = "guards/input"
RESULTS_STEP = "guards/results"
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
    """Return the plan with its request as the guards pass it. Raises a Failure.

    That plan replaces the stored one, so no fork, export or later turn has what the input guards
    took out.
    """

    async def find_changes() -> Json:
        given = _list_input_texts(plan)
        passed = await guards.apply("input", INPUT_STEP, given)
        changes = {name: value for name, value in passed.items() if value != given[name]}
        if changes or plan.request.session:
            guarded = _rewrite(plan, changes)
            question = history.format_question(guarded.request, for_user=bool(plan.user))
            context.run.journal.apply(SaveRequest(guarded.encode(), question))
        return changes

    passed = plan
    if guards.spec.input:
        passed = _rewrite(plan, await context.run.step(INPUT_STEP, find_changes))
    return await _guard_callers_results(guards, passed)


def _list_input_texts(plan: Plan) -> dict[str, Json]:
    """Return all that the caller wrote for the model. A stored format, as `_rewrite` reads it."""
    request = plan.request
    given = {name: getattr(request, name) for name in _GUARDED_FIELDS}
    given["history"] = [past.content for past in request.history]
    given["history_details"] = list(map(_list_details, request.history))
    given["attachments"] = [each.name for each in request.attachments]
    if caller := plan.caller:
        given["results"] = caller.results
        given["given"] = [[past.content, _list_details(past)] for past in caller.given]
        if plan.user:  # whose browser may have described them
            given["tools"] = [[tool.description, tool.parameters] for tool in caller.tools]
    return given


def _list_details(past: PastMessage) -> Json:
    return [[each.name for each in past.attachments], [call.arguments for call in past.calls]]


def _rewrite(plan: Plan, changes: Mapping[str, Json]) -> Plan:
    """Return the plan with these of its texts in place of its own."""
    if not changes:
        return plan
    texts = _list_input_texts(plan) | dict(changes)
    request = plan.request
    update = {name: changes[name] for name in _GUARDED_FIELDS if name in changes}
    if changes.keys() & {"history", "history_details"}:
        parts = zip(request.history, texts["history"], texts["history_details"], strict=True)
        update["history"] = [_rewrite_message(*each) for each in parts]
    if "attachments" in changes:
        update["attachments"] = _rename(request.attachments, changes["attachments"])
    plan = plan.model_copy(update={"request": request.model_copy(update=update)})
    if caller := plan.caller:
        pairs = zip(caller.given, texts["given"], strict=True)
        update = {"given": [_rewrite_message(past, *each) for past, each in pairs]}
        update["results"] = texts["results"]
        if "tools" in changes:
            update["tools"] = [
                tool.model_copy(update={"description": description, "parameters": parameters})
                for tool, (description, parameters) in zip(
                    caller.tools, texts["tools"], strict=True
                )
            ]
        plan.caller = caller.model_copy(update=update)
    return plan


def _rewrite_message(past: PastMessage, content: Json, details: Json) -> PastMessage:
    names, arguments = details
    update = {"content": content}
    if past.attachments:
        update["attachments"] = _rename(past.attachments, names)
    if past.calls:
        pairs = zip(past.calls, arguments, strict=True)
        update["calls"] = [call.model_copy(update={"arguments": each}) for call, each in pairs]
    return past.model_copy(update=update)


def _rename(attachments: Sequence[Attachment], names: Sequence[str | None]) -> list[Attachment]:
    return [
        each if name is None else each.model_copy(update={"name": name[:MAX_NAME_CHARS]})
        for each, name in zip(attachments, names, strict=True)
    ]


async def _guard_callers_results(guards: Guards, plan: Plan) -> Plan:
    """Pass what the caller's own tools gave through the guards that an action's result faces."""
    caller = plan.caller or CallerTurn()
    messages = [*plan.request.history, *caller.given]
    contents = [past.content for past in messages if past.role == "tool"]
    if not (guards.spec.results and (contents or caller.results)):
        return plan
    contents, results = await guards.check("results", RESULTS_STEP, [contents, caller.results])
    passed = iter(contents)

    def replace_results(messages: Sequence[PastMessage]) -> list[PastMessage]:
        return [
            past.model_copy(update={"content": next(passed)}) if past.role == "tool" else past
            for past in messages
        ]

    request = plan.request.model_copy(update={"history": replace_results(plan.request.history)})
    caller = caller.model_copy(update={"given": replace_results(caller.given), "results": results})
    return plan.model_copy(update={"request": request, "caller": plan.caller and caller})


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
