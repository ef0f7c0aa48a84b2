"""Actions that a tenant defines over the API, beside those that are on offer anyway."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.config.actions import ActionDefinition
from perdure.config.variables import has_variable
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound, Unavailable
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.access.vault import Vault
from perdure.features.catalog.service import Catalog, TenantConfig
from perdure.features.definitions.service import Definition
from perdure.features.definitions.store import DefinitionStore
from perdure.integrations.outbound.egress import EgressDenied
from perdure.integrations.tools.http import HttpEndpoint
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, CallContext, NotSent

MAX_STORED = 1000


class ActionService:
    """A stored body is `{spec}` with `sealed`, or with `address` if that holds no secret."""

    def __init__(self, database: Database, catalog: Catalog, vault: Vault) -> None:
        self._database = database
        self._catalog = catalog
        self._vault = vault

    async def put(self, caller: Caller, name: str, action: ActionDefinition) -> Definition:
        self._require_changeable(tenant := caller.tenant, name)
        body: dict[str, Json] = {"spec": action.spec().model_dump()}
        if action.url:
            try:
                self._catalog.egress.check(action.url)
            except EgressDenied as denied:
                raise Invalid(f"url: {denied}", code="egress_denied") from None
            signing = action.signing_secret.get_secret_value() if action.signing_secret else None
            headers = {key: value.get_secret_value() for key, value in action.headers.items()}
            address = {
                "url": action.url,
                "method": action.method,
                "headers": headers,
                "signing_secret": signing,
            }
            if headers or signing or self._vault.has_key:
                body["sealed"] = self._vault.seal(address, tenant, name)
            else:
                body["address"] = address
        others = [
            row for row in await self._shelf(tenant).latest("", MAX_STORED) if row["name"] != name
        ]
        if len(others) >= MAX_STORED:
            raise Conflict(f"A tenant can store {MAX_STORED} actions.", code="too_many_actions")
        stored = _shown(await self._shelf(tenant).put(name, codec.dumps(body), caller))
        return stored.model_copy(update={"warnings": _warnings_for(action)})

    async def get(self, tenant: str, name: str) -> Definition:
        if action := self._catalog.offer(tenant).actions.named.get(name):
            return _offered(name, action)
        if (row := await self._shelf(tenant).find(name)) is None or row["retired_at"]:
            raise NotFound(f"There is no action {name!r}.")
        return _shown(row)

    async def search(self, tenant: str, after: str, limit: int) -> list[Definition]:
        found = {row["name"]: _shown(row) for row in await self._shelf(tenant).latest(after, limit)}
        offer = self._catalog.offer(tenant)
        every_tool = {
            f"{name}__*": server.action(f"{name}__*")
            for name, server in offer.actions.servers.items()
        }
        offered = {**offer.actions.named, **every_tool}
        found |= {name: _offered(name, action) for name, action in offered.items() if name > after}
        return [found[name] for name in sorted(found)[:limit]]

    async def retire(self, caller: Caller, name: str) -> Definition:
        self._require_changeable(tenant := caller.tenant, name)
        await self._shelf(tenant).retire(name, caller)
        if (row := await self._shelf(tenant).find(name)) is None:
            raise NotFound(f"There is no action {name!r}.")
        return _shown(row)

    async def offer(self, tenant: str, needed: Collection[str] | None = None) -> TenantConfig:
        """With the tenant's own. They are not looked up if all that is `needed` is there anyway."""
        offer = self._catalog.offer(tenant)
        if needed is not None and all(name in offer.actions for name in needed):
            return offer
        stored = {}
        for row in await self._shelf(tenant).latest("", MAX_STORED):
            spec = ActionSpec.model_validate(codec.loads(row["body"])["spec"])
            stored[row["name"]] = Action(
                spec, partial(self._call, row["name"]) if spec.kind == "http" else None
            )
        return replace(
            offer, actions=replace(offer.actions, named=stored | dict(offer.actions.named))
        )

    async def _call(self, name: str, arguments: dict[str, Json], call: CallContext) -> Json:
        """Its address and its secrets are read for each try."""
        try:
            row = await self._shelf(call.tenant).find(name)
            body = codec.loads(row["body"]) if row and not row["retired_at"] else {}
            address = (
                self._vault.open(body["sealed"], call.tenant, name)
                if "sealed" in body
                else body.get("address")
            )
        except Unavailable as error:
            raise NotSent(error.message) from None
        except Invalid as error:
            raise ActionFailed(error.message) from None
        if address is None:
            raise ActionFailed(f"{name} is no longer available.")
        action = ActionDefinition(
            **address,
            effect=call.action_context.record.effect,
            parameters=body["spec"]["parameters"],
        )
        return await HttpEndpoint(self._catalog.egress, action)(arguments, call)

    def _require_changeable(self, tenant: str, name: str) -> None:
        if name in self._catalog.offer(tenant).actions:
            message = f"The action {name!r} is built in, or the configuration defines it."
            raise Conflict(message, code="defined_in_configuration")

    def _shelf(self, tenant: str) -> DefinitionStore:
        return DefinitionStore(self._database, tenant, "action")


def _warnings_for(action: ActionDefinition) -> list[str]:
    unfilled = [
        f"headers.{name}: only the configuration reads variables, so it is sent as it stands."
        for name, value in action.headers.items()
        if has_variable(value.get_secret_value())
    ]
    return action.url_warnings() + unfilled


def _shown(row: Mapping[Any, Any]) -> Definition:
    return Definition(source="api", definition=codec.loads(row["body"])["spec"], **row)


def _offered(name: str, action: Action) -> Definition:
    is_own = action.spec.kind in ("workspace", "question", "built_in")
    source: Any = "built_in" if is_own else "configuration"
    return Definition(name=name, source=source, definition=action.spec.model_dump())
