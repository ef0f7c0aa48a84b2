"""MCP servers that a tenant defines over the API, beside the configured ones."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from perdure.config.resources import McpServerConfig, McpServerDefinition, McpServerRules
from perdure.config.variables import has_variable
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound, StartupError
from perdure.db.database import Database
from perdure.features.access.caller import Caller
from perdure.features.access.vault import Vault
from perdure.features.catalog.service import Catalog
from perdure.features.definitions.service import Definition
from perdure.features.definitions.store import DefinitionRow, DefinitionStore
from perdure.features.mcp_servers.store import ConsentStore
from perdure.integrations.outbound.egress import EgressDenied
from perdure.integrations.tools.mcp.server import McpServer
from perdure.runtime.actions.action import ResourceUnavailable
from perdure.runtime.actions.context import ActionContext
from perdure.runtime.actions.names import SEPARATOR

log = logging.getLogger(__name__)

MAX_STORED = 100


class StoredServer(McpServer):
    """A stored server. It is read again for each try, so that any change holds at once."""

    find_latest: Callable[[], Awaitable[McpServer]]

    async def select(self, action_context: ActionContext) -> McpServer:
        try:
            latest = await self.find_latest()
        except (NotFound, Invalid) as error:
            raise ResourceUnavailable(error.message, self.remedy) from None
        return await McpServer.select(latest, action_context)


class McpServerService:
    """A tenant's MCP servers.

    A stored body is `{rules}` with `sealed`, or with `address` if that holds no secret.
    """

    def __init__(
        self, database: Database, catalog: Catalog, vault: Vault, public_url: str | None
    ) -> None:
        """Set it up, and let the configured servers keep tokens. Raises StartupError."""
        self._database = database
        self._catalog = catalog
        self._vault = vault
        self.consents = ConsentStore(database, vault, public_url)
        for name, server in catalog.toolbox.servers.items():
            server.consents = self.consents
            try:
                self._check_consent(server.config)
            except Invalid as error:
                raise StartupError(f"mcp_servers.{name}.{error.message}") from None

    async def put(self, caller: Caller, name: str, server: McpServerDefinition) -> Definition:
        tenant = caller.tenant
        self._require_changeable(tenant, name)
        self._check_reachable(server)
        self._check_consent(server)
        await self._require_room(tenant, name)
        body: dict[str, Json] = {"rules": _dump_rules(server)}
        address = server.reveal_address()
        if server.headers or server.oauth or self._vault.has_key:
            body["sealed"] = self._vault.seal(address, tenant, "mcp_server", name)
        else:
            body["address"] = address
        row = await self._get_store(tenant).put(name, codec.dumps(body), caller)
        warnings = [
            f"headers.{header}: only the configuration reads variables, so it is sent as it stands."
            for header, value in server.headers.items()
            if has_variable(value.get_secret_value())
        ]
        return _describe_stored(row).model_copy(update={"warnings": warnings})

    async def get(self, tenant: str, name: str) -> Definition:
        if server := self._list_configured(tenant).get(name):
            return _describe_configured(server)
        return _describe_stored(await self._find_row(tenant, name))

    async def search(self, tenant: str, after: str, limit: int) -> list[Definition]:
        rows = await self._get_store(tenant).list_latest(after, limit)
        found = {row["name"]: _describe_stored(row) for row in rows}
        configured = self._list_configured(tenant)
        found |= {name: _describe_configured(s) for name, s in configured.items() if name > after}
        return [found[name] for name in sorted(found)[:limit]]

    async def retire(self, caller: Caller, name: str) -> Definition:
        tenant = caller.tenant
        self._require_changeable(tenant, name)
        await self._get_store(tenant).retire(name, caller)
        await self.consents.delete_for_server(tenant, name)
        row = await self._get_store(tenant).find(name)
        if row is None:
            raise NotFound(f"There is no MCP server {name!r}.")
        return _describe_stored(row)

    async def find(self, tenant: str, name: str) -> McpServer:
        """Return a configured or stored server. Raises NotFound or Invalid."""
        return self._list_configured(tenant).get(name) or self._build(
            await self._database.retry_on_outage(partial(self._find_row, tenant, name))
        )

    async def list_stored(self, tenant: str) -> dict[str, McpServer]:
        servers = {}
        for row in await self._get_store(tenant).list_latest("", MAX_STORED):
            try:
                servers[row["name"]] = self._build(row)
            except Invalid as error:
                log.warning("The MCP server %s is left out: %s", row["name"], error.message)
        return servers

    def _build(self, row: DefinitionRow) -> McpServer:
        tenant = row["tenant"]
        name = row["name"]
        body = codec.loads(row["body"])
        address = body.get("address") or self._vault.open(
            body["sealed"], tenant, "mcp_server", name
        )
        config = McpServerConfig.model_validate(body["rules"] | address)
        server = StoredServer(name, config, Path(), self._catalog.toolbox.pool)
        server.name = f"{server.name}@{row['revision']}"
        server.remedy = f"Check /v1/mcp-servers/{name}."
        server.egress = self._catalog.egress
        server.consents = self.consents
        server.find_latest = partial(self.find, tenant, name)
        return server

    async def _find_row(self, tenant: str, name: str) -> DefinitionRow:
        row = await self._get_store(tenant).find(name)
        if row is None or row["retired_at"]:
            raise NotFound(f"There is no MCP server {name!r}.")
        return row

    def _check_reachable(self, server: McpServerDefinition) -> None:
        """Refuse early what the guard would refuse of every request."""
        urls = {"url": server.url, "oauth.issuer": server.oauth and server.oauth.issuer}
        for location, url in urls.items():
            try:
                if url:
                    self._catalog.egress.check(url)
            except EgressDenied as denied:
                raise Invalid(f"{location}: {denied}", code="egress_denied") from None

    def _check_consent(self, server: McpServerConfig | McpServerDefinition) -> None:
        if server.oauth and server.oauth.needs_consent:
            self.consents.require_settings()

    def _require_changeable(self, tenant: str, name: str) -> None:
        if name in self._list_configured(tenant):
            message = f"The configuration defines the MCP server {name!r}."
            raise Conflict(message, code="defined_in_configuration")

    async def _require_room(self, tenant: str, name: str) -> None:
        """Raise Conflict if there are too many, or if its tools would hide an action."""
        rows = await self._get_store(tenant).list_latest("", MAX_STORED)
        if len([row for row in rows if row["name"] != name]) >= MAX_STORED:
            message = f"A tenant can store {MAX_STORED} MCP servers."
            raise Conflict(message, code="too_many_mcp_servers")
        prefix = name + SEPARATOR
        stored = await DefinitionStore(self._database, tenant, "action").list_latest(prefix, 1)
        configured = self._catalog.get_tenant_config(tenant).actions.named
        for action in (*configured, *(row["name"] for row in stored)):
            if action.startswith(prefix):
                message = f"The action {action!r} is named like a tool of this server."
                raise Conflict(message, code="name_taken")

    def _list_configured(self, tenant: str) -> dict[str, McpServer]:
        return dict(self._catalog.get_tenant_config(tenant).actions.servers)

    def _get_store(self, tenant: str) -> DefinitionStore:
        return DefinitionStore(self._database, tenant, "mcp_server")


def _dump_rules(server: McpServerRules) -> dict[str, Json]:
    return {n: value for n, value in server.written().items() if n in McpServerRules.model_fields}


def _describe_stored(row: DefinitionRow) -> Definition:
    return Definition(source="api", definition=codec.loads(row["body"])["rules"], **row)


def _describe_configured(server: McpServer) -> Definition:
    rules = _dump_rules(server.config)
    return Definition(name=server.prefix, source="configuration", definition=rules)
