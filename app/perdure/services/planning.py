"""From a request to a plan: checked, with every definition that it uses pinned."""

from dataclasses import dataclass

from perdure.outbound.egress import EgressDenied
from perdure.runtime.actions.action import ActionSpec
from perdure.runtime.agent.prompt import SLOTS
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.core.declared import read_as
from perdure.runtime.core.errors import Forbidden, Invalid, unknown
from perdure.runtime.core.records import Usage
from perdure.runtime.plan import Plan
from perdure.runtime.request import AgentDefinition, ExecutionRequest, Work
from perdure.services import narrowing
from perdure.services.access import Caller
from perdure.services.catalog import Catalog, Offer
from perdure.services.definitions import Definition, Definitions


@dataclass(frozen=True)
class Planner:
    catalog: Catalog
    agents: Definitions

    async def plan(
        self, caller: Caller, request: ExecutionRequest
    ) -> tuple[Plan, Definition | None]:
        """The plan, and the stored agent that it came from."""
        _require_within_bounds(caller, request)
        offer, stored = self.catalog.offer(caller.tenant), None
        if request.agent is not None:
            stored = await self.agents.resolve(caller.tenant, request.agent)
            agent = AgentDefinition.model_validate(stored.definition)
            if caller.bounds.apply:
                narrowing.require_settable(request, agent.overridable)
            fields = narrowing.combine(agent, request)
        else:
            fields = {name: getattr(request, name) for name in request.model_fields_set - {"agent"}}
        if fields.get("model") is None:
            fields["model"] = offer.default_model
        work = read_as(Work, fields)
        if work.model_for("executor") is None:
            raise Invalid("model: name one, since there is no default_model.", code="unknown_model")
        if not (work.history or work.attachments) and all(getattr(work, s) is None for s in SLOTS):
            raise Invalid("There is nothing to ask the model. Give an `input`.")
        return Plan(request=work, actions=check(work, offer)), stored

    async def check_agent(self, tenant: str, agent: AgentDefinition) -> None:
        check(agent, self.catalog.offer(tenant))


def check(spec: AgentSpec, offer: Offer) -> dict[str, ActionSpec]:
    """Raise Invalid for whatever it names that is not on offer. Gives its actions."""
    _require_known("actions", "action", spec.actions, list(offer.actions))
    if spec.output:
        named = [rule for rule in spec.output.validators if isinstance(rule, str)]
        _require_known("output.validators", "validator", named, list(offer.validators))
    for index, attachment in enumerate(spec.attachments):
        if attachment.is_remote:
            try:
                offer.egress.check(attachment.url or "")
            except EgressDenied as denied:
                raise Invalid(f"attachments[{index}]: {denied}", code="egress_denied") from None
    aliases = {f"stage_models.{stage}": alias for stage, alias in spec.stage_models.items()}
    if (alias := spec.model if spec.model is not None else offer.default_model) is not None:
        aliases["model"] = alias
    for place, alias in aliases.items():
        _require_known(place, "model", [alias], list(offer.profiles))
        _check_price(spec, alias, offer)
    if alias := aliases.get("stage_models.executor") or aliases.get("model"):
        _check_options(spec, alias, offer)
    return {name: offer.actions[name].spec for name in spec.actions}


def _check_options(spec: AgentSpec, alias: str, offer: Offer) -> None:
    for option in spec.options:
        if not offer.profiles[alias].allows(option):
            raise Invalid(f"options.{option}: it is not among the allowed_options of {alias!r}.")


def _check_price(spec: AgentSpec, alias: str, offer: Offer) -> None:
    for model in offer.models(alias) if spec.limits.max_cost_usd else ():
        if model.cost(Usage()) is None:
            message = f"limits.max_cost_usd: the model {model.alias!r} has no known price."
            raise Invalid(message, code="unpriced_model")


def _require_known(place: str, what: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise Invalid(f"{place}: {unknown(what, name, known)}", code=f"unknown_{what}")


def _require_within_bounds(caller: Caller, request: ExecutionRequest) -> None:
    allowed = caller.bounds.agents or []
    if caller.bounds.apply and (request.agent or "").partition("@")[0] not in allowed:
        message = f"This key may start only these agents: {', '.join(allowed) or 'none'}."
        raise Forbidden(message, code="out_of_bounds")
