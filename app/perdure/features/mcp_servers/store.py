"""Tokens and sign-in links, sealed for one tenant, user and server."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.db.database import Connection, Database
from perdure.features.access.vault import Vault
from perdure.integrations.tools.mcp.consents import Grantor

_PURPOSE = "oauth"
_IS_LIVE = "(expires_at IS NULL OR expires_at > now())"
_PUT = """INSERT INTO oauth_values (key, tenant, user_id, server, kind, sealed, expires_at)
          VALUES ($1, $2, $3, $4, $5, $6, now() + make_interval(secs => $7))
          ON CONFLICT (key) DO UPDATE SET sealed = $6, expires_at = EXCLUDED.expires_at"""


class Link(NamedTuple):
    """A link at which a person signs in, so that an execution can go on."""

    grantor: Grantor
    url: str
    execution_id: str
    challenge: Json
    """The parameters of the server's `WWW-Authenticate`."""


@dataclass(frozen=True)
class ConsentStore:
    """The `Consents` of MCP servers, in Postgres."""

    database: Database
    vault: Vault
    public_url: str | None

    @property
    def redirect_uri(self) -> str:
        return f"{self.require_settings()}/oauth/{{issuer_hash}}/callback"

    def require_settings(self) -> str:
        """Return the public URL. Raises Invalid if a setting that consent needs is missing."""
        if not (self.public_url and self.vault.has_key):
            raise Invalid("oauth: signing in needs PERDURE_PUBLIC_URL and PERDURE_SECRET_KEY.")
        return self.public_url.rstrip("/")

    async def get(self, grantor: Grantor, key: str) -> str | None:
        async with self.database.connection() as connection:
            return await self._read(connection, _digest(*grantor, key))

    async def compare_and_set(
        self, grantor: Grantor, key: str, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        key = _digest(*grantor, key)
        async with self.database.transaction() as connection:
            await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", key)
            if await self._read(connection, key, "FOR UPDATE") != expected:
                return False
            if value is None:
                await connection.execute("DELETE FROM oauth_values WHERE key = $1", key)
            else:
                await self._write(connection, grantor, key, "value", value, ttl)
        return True

    async def create_link(
        self, grantor: Grantor, execution_id: str, challenge: Json, seconds: float
    ) -> str:
        ticket = secrets.token_urlsafe(32)
        url = f"{self.require_settings()}/oauth/sign-in?ticket={ticket}"
        link = Link(grantor, url, execution_id, challenge)

        async def write() -> None:
            async with self.database.connection() as connection:
                value = [list(grantor), *link[1:]]
                await self._write(connection, grantor, _digest(ticket), "link", value, seconds)

        await self.database.retry_on_outage(write)
        return url

    async def find_link(self, ticket: str) -> Link | None:
        async with self.database.connection() as connection:
            value: Json = await self._read(connection, _digest(ticket))
        return _as_link(value) if value else None

    async def list_links(self, grantor: Grantor) -> list[Link]:
        sql = f"""SELECT key, sealed FROM oauth_values WHERE tenant = $1 AND user_id = $2
                  AND server = $3 AND kind = 'link' AND {_IS_LIVE}"""
        async with self.database.connection() as connection:
            rows = await connection.fetch(sql, grantor.tenant, grantor.user or "", grantor.server)
        return [_as_link(value) for key, sealed in rows if (value := self._open(key, sealed))]

    async def delete_for_server(self, tenant: str, server: str) -> None:
        async with self.database.connection() as connection:
            sql = "DELETE FROM oauth_values WHERE tenant = $1 AND server = $2"
            await connection.execute(sql, tenant, server)

    async def _read(self, connection: Connection, key: str, lock: str = "") -> str | None:
        sql = f"SELECT sealed FROM oauth_values WHERE key = $1 AND {_IS_LIVE} {lock}"
        sealed = await connection.fetchval(sql, key)
        value: str | None = sealed and self._open(key, sealed)
        return value

    def _open(self, key: str, sealed: str) -> Json:
        with suppress(Invalid):  # under another secret key, people sign in again
            return self.vault.open(sealed, _PURPOSE, key)
        return None

    async def _write(
        self,
        connection: Connection,
        grantor: Grantor,
        key: str,
        kind: str,
        value: Json,
        seconds: float | None,
    ) -> None:
        sealed = self.vault.seal(value, _PURPOSE, key)
        owner = grantor.tenant, grantor.user or "", grantor.server
        await connection.execute(_PUT, key, *owner, kind, sealed, seconds)


async def prune(connection: Connection) -> None:
    await connection.execute("DELETE FROM oauth_values WHERE expires_at < now()")


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(codec.encode(parts)).hexdigest()


def _as_link(value: Json) -> Link:
    return Link(Grantor(*value[0]), *value[1:])
