"""A request on top of a stored agent: it may narrow the agent, and never widen it."""

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.models.budget import Limits


def combine(agent: AgentSpec, request: AgentSpec) -> dict[str, Json]:
    """The request wins, except that what can be added to the agent's is added."""
    shared = type(agent).model_fields.keys() & type(request).model_fields.keys()
    base = _said(agent, shared)
    given = _said(request, shared)
    if extra := [name for name in request.actions if not is_among(name, agent.actions)]:
        raise Invalid(f"actions: the agent does not have {extra[0]!r}.", code="widens_agent")
    if extra := [name for name in request.skills if name not in agent.skills]:
        raise Invalid(f"skills: the agent does not have {extra[0]!r}.", code="widens_agent")
    if "model" in given and "stage_models" in base:  # the request's model is the one that answers
        base["stage_models"] = {s: m for s, m in agent.stage_models.items() if s != "executor"}
    combined = base | given
    if "limits" in given:
        combined["limits"] = narrowed(agent.limits, request.limits)
    for name in ("options", "metadata", "stage_models"):
        if name in base and name in given:
            combined[name] = base[name] | given[name]
    if "policy" in given:
        combined["policy"] = agent.policy + request.policy
    if "attachments" in given:
        combined["attachments"] = agent.attachments + request.attachments
    if "info" in base and "info" in given:
        combined["info"] = _both(base["info"], given["info"])
    return combined


def _said(work: AgentSpec, fields: set[str]) -> dict[str, Json]:
    """A null says nothing, so it cannot take an agent's system prompt or output away."""
    said = work.model_fields_set & fields
    return {name: value for name in said if (value := getattr(work, name)) is not None}


def narrowed(agent: Limits, request: Limits) -> Limits:
    asked = request.model_dump(exclude_unset=True, exclude_none=True)
    for name, value in asked.items():
        if (most := getattr(agent, name)) is not None and value > most:
            raise Invalid(f"limits.{name}: it may be at most {most:g}.", code="widens_agent")
    return agent.model_copy(update=asked)


def _both(agent: Json, request: Json) -> Json:
    """Nothing of the agent's is overwritten: a key with bounds may set `info`."""
    if isinstance(agent, dict) and isinstance(request, dict) and agent.keys().isdisjoint(request):
        return agent | request
    if isinstance(agent, str) and isinstance(request, str):
        return f"{agent}\n\n{request}"
    return [agent, request]
