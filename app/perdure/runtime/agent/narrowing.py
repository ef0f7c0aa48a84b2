"""A request on top of a stored agent: it may narrow the agent, and never widen it."""

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.runtime.actions.names import is_among
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.models.budget import Limits


def combine(agent: AgentSpec, request: AgentSpec) -> dict[str, Json]:
    """Lay a request over an agent, and return the fields of the result.

    Raises Invalid. The request wins, except that what can be added to the agent's is added.
    """
    shared = type(agent).model_fields.keys() & type(request).model_fields.keys()
    base = _get_set_fields(agent, shared)
    given = _get_set_fields(request, shared)
    if extra := [name for name in request.actions if not is_among(name, agent.actions)]:
        raise Invalid(f"actions: the agent does not have {extra[0]!r}.", code="widens_agent")
    for field in ("skills", "delegates", "handoffs"):
        if extra := [name for name in getattr(request, field) if name not in getattr(agent, field)]:
            raise Invalid(f"{field}: the agent does not have {extra[0]!r}.", code="widens_agent")
    if "model" in given and "stage_models" in base:  # the request's model is the one that answers
        base["stage_models"] = {s: m for s, m in agent.stage_models.items() if s != "executor"}
    combined = base | given
    if "limits" in given:
        combined["limits"] = narrow_limits(agent.limits, request.limits)
    for name in ("options", "metadata", "stage_models"):
        if name in base and name in given:
            combined[name] = base[name] | given[name]
    if "policy" in given:
        combined["policy"] = agent.policy + request.policy
    if "guards" in base and "guards" in given:
        combined["guards"] = base["guards"].join(given["guards"])
    if "attachments" in given:
        combined["attachments"] = agent.attachments + request.attachments
    if "info" in base and "info" in given:
        combined["info"] = _merge_info(base["info"], given["info"])
    return combined


def separate(agent: AgentSpec, combined: AgentSpec) -> dict[str, Json]:
    """Return the fields of a request that, laid over the agent, would give `combined`.

    What the request merely repeated of the agent counts as the agent's.
    """
    fields = set(type(combined).model_fields)
    base = _get_set_fields(agent, fields)
    own = {
        name: _subtract(name, value, base[name]) if name in base else value
        for name, value in _get_set_fields(combined, fields).items()
        if value != base.get(name)
    }
    return {name: value for name, value in own.items() if value is not None}


def _subtract(name: str, combined: Json, agents: Json) -> Json:
    """Take the agent's part out of one field, where `combine` joins the two."""
    match name:
        case "limits":
            return Limits(**_list_changes(combined.written(), agents.written()))
        case "options" | "metadata" | "stage_models":
            return _list_changes(combined, agents)
        case "policy" | "attachments":
            return combined[len(agents) :]
        case "guards":
            theirs = vars(agents)
            own = {
                p: [n for n in names if n not in theirs[p]] for p, names in vars(combined).items()
            }
            return type(combined)(**own) if any(own.values()) else None
        case "info" if isinstance(combined, dict) and isinstance(agents, dict):
            return _list_changes(combined, agents)
        case "info" if isinstance(combined, str):
            return combined.removeprefix(f"{agents}\n\n")
        case "info" if isinstance(combined, list) and len(combined) == 2:
            return combined[1]
    return combined


def _list_changes(combined: dict[str, Json], base: dict[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in combined.items() if key not in base or base[key] != value}


def _get_set_fields(spec: AgentSpec, fields: set[str]) -> dict[str, Json]:
    """Return the fields that were set.

    A null counts as unset, so it cannot take an agent's system prompt or output away.
    """
    names = spec.model_fields_set & fields
    values = {name: getattr(spec, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def narrow_limits(agent: Limits, request: Limits) -> Limits:
    """Return the agent's limits, lowered by the request's. Raises Invalid if one is raised."""
    requested = request.model_dump(exclude_unset=True, exclude_none=True)
    for name, value in requested.items():
        maximum = getattr(agent, name)
        if maximum is not None and value > maximum:
            raise Invalid(f"limits.{name}: it may be at most {maximum:g}.", code="widens_agent")
    return agent.model_copy(update=requested)


def _merge_info(agent: Json, request: Json) -> Json:
    """Join the two `info` values.

    Nothing of the agent's is overwritten, since a key with bounds may set `info`.
    """
    if isinstance(agent, dict) and isinstance(request, dict) and agent.keys().isdisjoint(request):
        return agent | request
    if isinstance(agent, str) and isinstance(request, str):
        return f"{agent}\n\n{request}"
    return [agent, request]
