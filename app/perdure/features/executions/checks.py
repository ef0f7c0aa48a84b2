"""Whether what an agent names is on offer."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from perdure.core.errors import Invalid, unknown
from perdure.core.records import Usage
from perdure.features.catalog.service import TenantConfig
from perdure.integrations.outbound.egress import EgressDenied
from perdure.runtime.actions.action import ActionSpec, ResourceUnavailable
from perdure.runtime.actions.names import EVERY, is_among, server_of
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.request import ExecutionSpec
from perdure.runtime.skills.reading import READ_SKILL
from perdure.runtime.skills.skill import PinnedSkill

LISTING_SECONDS = 5


def check_agent(spec: AgentSpec, offer: TenantConfig) -> None:
    """Raise Invalid for whatever it names that is not on offer."""
    require_known("actions", "action", spec.actions, offer.actions)
    if spec.output:
        named = [rule for rule in spec.output.validators if isinstance(rule, str)]
        require_known("output.validators", "validator", named, offer.validators)
    for index, attachment in enumerate(spec.attachments):
        if attachment.is_remote:
            try:
                offer.egress.check(attachment.url or "")
            except EgressDenied as denied:
                raise Invalid(f"attachments[{index}]: {denied}", code="egress_denied") from None
    aliases = {f"stage_models.{stage}": alias for stage, alias in spec.stage_models.items()}
    if (alias := spec.model if spec.model is not None else offer.default_model) is not None:
        aliases["model"] = alias
    if spec.compaction and spec.compaction.model is not None:
        aliases["compaction.model"] = spec.compaction.model
    for place, alias in aliases.items():
        require_known(place, "model", [alias], offer.profiles)
        _check_price(spec, alias, offer)
    if alias := aliases.get("stage_models.executor") or aliases.get("model"):
        _check_options(spec, alias, offer)


def check_task(work: ExecutionSpec, offer: TenantConfig) -> None:
    """Of a whole request: a stored agent may leave the goal to its callers."""
    if work.goal:
        require_known("effort", "effort", [work.effort], offer.efforts)
    elif work.success_criteria or work.deliverables or work.strategy in ("flat", "taskboard"):
        raise Invalid("goal: criteria, deliverables, flat and taskboard all need one.")


def check_memory(work: ExecutionSpec, offer: TenantConfig) -> None:
    if work.memory is None:
        return
    needed = "session" if work.memory.scope == "session" else "workspace"
    if getattr(work, needed) is None:
        raise Invalid(f"memory: with the scope {work.memory.scope!r}, name a {needed}.")
    if (alias := work.memory.model or work.model_for("executor")) is None:
        raise Invalid(
            "memory.model: name one, since there is no default_model.", code="unknown_model"
        )
    require_known("memory.model", "model", [alias], offer.profiles)
    _check_price(work, alias, offer)


def check_skills(
    pins: Sequence[PinnedSkill], actions: Collection[str], offer: TenantConfig
) -> None:
    """A skill is given no action that its agent lacks, except one that runs the model's code."""
    if pins and READ_SKILL in actions:
        raise Invalid(f"actions: with skills, the name {READ_SKILL} is taken.")
    can_compute = "compute" in offer.actions or "python" in offer.actions
    for index, pin in enumerate(pins):
        if any(other.name == pin.name for other in pins[:index]):
            raise Invalid(f"skills: {pin.name!r} is named twice.")
        for name in (*pin.card.requires, *(() if can_compute else pin.card.computes)):
            if not is_among(name, actions):
                other_way = "" if name in pin.card.requires else ", or configure compute"
                message = f"skills: {pin.name} needs {name!r}. Add it to actions{other_way}."
                raise Invalid(message, code="missing_capability")


async def check_tools(tenant: str, actions: Mapping[str, ActionSpec], offer: TenantConfig) -> None:
    """If a server does not answer in time, the request is accepted, and its worker will check."""
    names = [n for n, spec in actions.items() if spec.kind == "mcp" and not n.endswith(EVERY)]
    for prefix in dict.fromkeys(map(server_of, names)):
        server = offer.actions.servers[prefix]
        wanted = [n for n in names if server_of(n) == prefix]
        if not server.seen_tools.issuperset(wanted):
            with suppress(ResourceUnavailable, TimeoutError):
                connection = await asyncio.wait_for(
                    offer.pool.shared(server, tenant), LISTING_SECONDS
                )
                require_known("actions", "action", wanted, server.specs(connection))


def _check_options(spec: AgentSpec, alias: str, offer: TenantConfig) -> None:
    for option in spec.options:
        if not offer.profiles[alias].allows(option):
            raise Invalid(f"options.{option}: it is not among the allowed_options of {alias!r}.")


def _check_price(spec: AgentSpec, alias: str, offer: TenantConfig) -> None:
    for model in offer.models(alias) if spec.limits.max_cost_usd else ():
        if model.cost(Usage()) is None:
            message = f"limits.max_cost_usd: the model {model.alias!r} has no known price."
            raise Invalid(message, code="unpriced_model")


def require_known(place: str, what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise Invalid(f"{place}: {unknown(what, name, known)}", code=f"unknown_{what}")
