"""Planning a fork on another agent, or on another revision of its own."""

from contextlib import suppress
from dataclasses import replace

from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid
from perdure.core.models import read_as
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Caller
from perdure.features.executions.planning import Planned, Planner
from perdure.runtime.actions.artifacts import READ_ARTIFACT_NAME
from perdure.runtime.actions.identity import Identity
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent import narrowing
from perdure.runtime.agent.recall import bind_filters
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.durable.journal import JournalEntry, is_under
from perdure.runtime.plan import Plan
from perdure.runtime.programs.registry import find_program
from perdure.runtime.recording.cut import Cut
from perdure.runtime.request import AgentDefinition, ExecutionRequest

_NARROWING = ("actions", "skills", "delegates", "handoffs")


async def plan_on_agent(
    planner: Planner, caller: Caller, original: ExecutionRow, plan: Plan, reference: str
) -> Planned:
    """Plan what the original's own request asked, over that agent. Raises a Refusal."""
    request = plan.request
    if request.flow or request.dag or request.workflow or plan.remembers:
        raise Invalid("agent: only an agent's or a task's execution can take another agent.")
    before = await _read_original_agent(planner, original, plan)
    own = narrowing.separate(before, request)
    stored = await planner.agents.resolve_for_label(caller.tenant, reference, caller.bounds.label)
    after = AgentDefinition.model_validate(stored.definition)
    tenant_config = await planner.actions.load_tenant_config(caller.tenant, needed=())
    if before.model is None and request.model == tenant_config.default_model:
        own.pop("model", None)
    for field in own.keys() & _NARROWING:
        own[field] = [name for name in own[field] if is_among(name, getattr(after, field))]
    identity = {"user": plan.user, "context": plan.context}
    fields: dict[str, Json] = own | {name: value for name, value in identity.items() if value}
    planned = await planner.plan(caller, read_as(ExecutionRequest, fields | {"agent": reference}))
    if type(find_program(planned.plan)) is not type(find_program(plan)):
        raise Invalid(f"agent: {reference!r} runs as another kind of execution than this one.")
    if planned.origin.agent and planned.origin.agent_version:
        await planner.agents.record_version(caller.tenant, planned.origin.agent)
    # The files that the original left are the ones that the fork goes on with.
    in_workspace = planned.plan.request.model_copy(update={"workspace": request.workspace})
    changes: dict[str, Json] = {"request": in_workspace, "secret_names": plan.secret_names}
    if plan.caller:  # without its earlier rounds, the fork would make their writes again
        changes["caller"] = plan.caller
    return planned._replace(plan=planned.plan.model_copy(update=changes))


def fit_cut(cut: Cut, before: Plan, after: Plan) -> Cut:
    """Keep of a cut only what holds for the other agent too. Raises Conflict."""
    for entry in cut.kept:
        name = entry.value["action"] if entry.is_call else None
        if name in before.actions and name not in (*after.actions, READ_ARTIFACT_NAME):
            raise Conflict(
                f"It would keep the call to {name} at {entry.name}, and that agent has no such "
                "action. Fork from an earlier step.",
                code="not_forkable",
            )
    stale = ["guards/input", "guards/results"]
    if before.agents.keys() != after.agents.keys():
        stale.append("session/agent")
    for field, path in [("attachments", "attachment"), ("retrieve", "retrieval")]:
        if getattr(before.request, field) != getattr(after.request, field):
            stale.append(path)
    if before.skills != after.skills:
        stale.append("skills")
    return replace(cut, kept=[entry for entry in cut.kept if not _is_under_any(entry, stale)])


async def _read_original_agent(planner: Planner, original: ExecutionRow, plan: Plan) -> AgentSpec:
    """Return the agent under the original's request, as that request's plan took it."""
    if original["agent"] is None:
        raise Invalid("agent: the execution has no stored agent that another could replace.")
    used = await planner.agents.find_used(
        original["tenant"], original["agent"], original["agent_revision"], original["agent_version"]
    )
    if used is None:
        message = f"What the agent {original['agent']!r} was when it ran is no longer known."
        raise Conflict(message, code="not_forkable")
    agent = read_as(AgentDefinition, used.definition)
    if agent.retrieve:
        with suppress(Invalid):
            retrieve = bind_filters(agent.retrieve, Identity(plan.user, plan.context))
            return agent.model_copy(update={"retrieve": retrieve})
    return agent


def _is_under_any(entry: JournalEntry, paths: list[str]) -> bool:
    return any(is_under(entry.name, path) for path in paths)
