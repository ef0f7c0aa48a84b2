"""A person's sign-in to an MCP server, from the link in an inbox item to that item's answer."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from perdure.core.errors import Conflict, Forbidden, NotFound
from perdure.db.database import Database
from perdure.engine.store import inbox
from perdure.features.access.caller import Caller
from perdure.features.audit import store as audit_store
from perdure.features.inbox.service import InboxAnswer, InboxService
from perdure.features.mcp_servers.service import McpServerService
from perdure.features.mcp_servers.store import Link
from perdure.integrations.tools.mcp.consents import Grantor


class StartedSignIn(NamedTuple):
    """Where to send a browser, and what to tell its person first."""

    grantor: Grantor
    server_host: str
    url: str
    state: str


@dataclass(frozen=True)
class SignInService:
    """Both halves of the authorization code flow. Any process can serve either."""

    database: Database
    servers: McpServerService
    inbox: InboxService

    async def start(self, ticket: str, session: str) -> StartedSignIn:
        """Begin a sign-in for a browser's session. Raises a Refusal, or Unavailable."""
        link = await self._find_open_link(ticket)
        server = await self.servers.find(link.grantor.tenant, link.grantor.server)
        authorization = await server.authorize(link.grantor, link.execution_id)
        request = await authorization.start(link.challenge, session)
        host = urlsplit(server.config.url or "").hostname or ""
        return StartedSignIn(link.grantor, host, request.url, request.state)

    async def finish(self, ticket: str, session: str, callback_url: str) -> Grantor:
        """Keep the tokens, and let every execution go on that waits for them. Raises a Refusal."""
        link = await self._find_open_link(ticket)
        grantor = link.grantor
        caller = Caller("oauth", "a sign-in", grantor.tenant, frozenset({"run"}))
        server = await self.servers.find(grantor.tenant, grantor.server)
        authorization = await server.authorize(grantor, link.execution_id)
        try:
            await authorization.finish(callback_url, session)
        except Forbidden:
            await self._answer(caller, link, InboxAnswer("denied"))
            raise
        async with self.database.transaction() as connection:
            await audit_store.record(
                connection,
                grantor.tenant,
                caller,
                "mcp_server.signed_in",
                grantor.server,
                execution_id=link.execution_id,
            )
        for waiting in await self.servers.consents.list_links(grantor):
            await self._answer(caller, waiting, InboxAnswer("answered", True))
        return grantor

    async def _find_open_link(self, ticket: str) -> Link:
        link = await self.servers.consents.find_link(ticket)
        if link is None or await self._find_pending_item(link) is None:
            raise NotFound("This link has been used, or nothing waits for it any more.")
        return link

    async def _find_pending_item(self, link: Link) -> str | None:
        async with self.database.connection() as connection:
            items = await inbox.list_for_execution(connection, link.execution_id)
        return next((i.id for i in items if i.url == link.url and i.status == "pending"), None)

    async def _answer(self, caller: Caller, link: Link, answer: InboxAnswer) -> None:
        if id := await self._find_pending_item(link):
            with suppress(Conflict, NotFound):  # somebody was first
                await self.inbox.resolve(caller, id, answer)
