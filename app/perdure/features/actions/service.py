"""Actions that a tenant defines over the API, beside the built-in and configured ones."""

from collections.abc import Collection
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
from perdure.features.catalog.service import Catalog, TenantActions, TenantConfig
from perdure.features.definitions.service import Definition
from perdure.features.definitions.store import DefinitionRow, DefinitionStore
from perdure.features.mcp_servers.service import McpServerService
from perdure.integrations.outbound.egress import EgressDenied
from perdure.integrations.tools.http import HttpEndpoint
from perdure.integrations.tools.mcp.server import McpServer
from perdure.runtime.actions.action import Action, ActionFailed, ActionSpec, CallContext, NotSent
from perdure.runtime.actions.names import SEPARATOR, get_server_name

MAX_STORED = 1000


class ActionService:
    """A tenant's stored actions.

    A stored body is `{spec}` with `sealed`, or with `address` if that holds no secret.
    """

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        vault: Vault,
        servers: McpServerService | None = None,
    ) -> None:
        self._servers = servers
        self._database = database
        self._catalog = catalog
        self._vault = vault

    async def put(self, caller: Caller, name: str, action: ActionDefinition) -> Definition:
        tenant = caller.tenant
        self._require_changeable(tenant, name)
        if SEPARATOR in name and get_server_name(name) in await self._list_servers(tenant):
            raise Conflict(f"{name!r} is named like a tool of an MCP server.", code="name_taken")
        body: dict[str, Json] = {"spec": action.build_spec().model_dump()}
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
            row
            for row in await self._get_store(tenant).list_latest("", MAX_STORED)
            if row["name"] != name
        ]
        if len(others) >= MAX_STORED:
            raise Conflict(f"A tenant can store {MAX_STORED} actions.", code="too_many_actions")
        stored = _describe_stored(
            await self._get_store(tenant).put(name, codec.dumps(body), caller)
        )
        return stored.model_copy(update={"warnings": _list_warnings(action)})

    async def get(self, tenant: str, name: str) -> Definition:
        if action := self._catalog.get_tenant_config(tenant).actions.named.get(name):
            return _describe_configured(name, action)
        row = await self._get_store(tenant).find(name)
        if row is None or row["retired_at"]:
            raise NotFound(f"There is no action {name!r}.")
        return _describe_stored(row)

    async def search(self, tenant: str, after: str, limit: int) -> list[Definition]:
        found = {
            row["name"]: _describe_stored(row)
            for row in await self._get_store(tenant).list_latest(after, limit)
        }
        tenant_config = self._catalog.get_tenant_config(tenant)
        every_tool = {
            f"{name}__*": server.build_action(f"{name}__*")
            for name, server in (await self._list_servers(tenant)).items()
        }
        configured = {**tenant_config.actions.named, **every_tool}
        found |= {
            name: _describe_configured(name, action)
            for name, action in configured.items()
            if name > after
        }
        return [found[name] for name in sorted(found)[:limit]]

    async def retire(self, caller: Caller, name: str) -> Definition:
        tenant = caller.tenant
        self._require_changeable(tenant, name)
        await self._get_store(tenant).retire(name, caller)
        row = await self._get_store(tenant).find(name)
        if row is None:
            raise NotFound(f"There is no action {name!r}.")
        return _describe_stored(row)

    async def load_tenant_config(
        self, tenant: str, needed: Collection[str] | None = None
    ) -> TenantConfig:
        """Return the configuration with the tenant's stored actions and MCP servers added.

        They are not looked up if all that is `needed` is there anyway.
        """
        tenant_config = self._catalog.get_tenant_config(tenant)
        if needed is not None and all(name in tenant_config.actions for name in needed):
            return tenant_config
        stored = {}
        for row in await self._get_store(tenant).list_latest("", MAX_STORED):
            spec = ActionSpec.model_validate(codec.loads(row["body"])["spec"])
            stored[row["name"]] = Action(
                spec, partial(self._call, row["name"]) if spec.kind == "http" else None
            )
        named = stored | dict(tenant_config.actions.named)
        return replace(
            tenant_config, actions=TenantActions(named, await self._list_servers(tenant))
        )

    async def _list_servers(self, tenant: str) -> dict[str, McpServer]:
        stored = await self._servers.list_stored(tenant) if self._servers else {}
        return stored | dict(self._catalog.get_tenant_config(tenant).actions.servers)

    async def _call(self, name: str, arguments: dict[str, Json], call: CallContext) -> Json:
        """Call a stored action. Its address and its secrets are read for each try."""
        try:
            row = await self._get_store(call.tenant).find(name)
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
            bind=body["spec"].get("bind", {}),
        )
        endpoint = HttpEndpoint(self._catalog.egress, action, self._catalog.readers)
        return await endpoint(arguments, call)

    def _require_changeable(self, tenant: str, name: str) -> None:
        if name in self._catalog.get_tenant_config(tenant).actions:
            message = f"The action {name!r} is built in, or the configuration defines it."
            raise Conflict(message, code="defined_in_configuration")

    def _get_store(self, tenant: str) -> DefinitionStore:
        return DefinitionStore(self._database, tenant, "action")


def _list_warnings(action: ActionDefinition) -> list[str]:
    unfilled = [
        f"headers.{name}: only the configuration reads variables, so it is sent as it stands."
        for name, value in action.headers.items()
        if has_variable(value.get_secret_value())
    ]
    return action.list_url_warnings() + unfilled


def _describe_stored(row: DefinitionRow) -> Definition:
    return Definition(source="api", definition=codec.loads(row["body"])["spec"], **row)


def _describe_configured(name: str, action: Action) -> Definition:
    is_own = action.spec.kind in ("workspace", "question", "built_in")
    source: Any = "built_in" if is_own else "configuration"
    return Definition(name=name, source=source, definition=action.spec.model_dump())
