"""API keys and browser tokens. Only their digests are stored."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import TypedDict, cast

from sqlalchemy import Select, delete, func, insert, select

from perdure.db.database import Connection, Database
from perdure.features.access.tables import api_keys, stream_tokens, user_tokens
from perdure.features.users.store import limits_sql

_FIND_USER_TOKEN = f"""
    SELECT t.*, coalesce(limits, '{{}}') AS limits,
        EXISTS (SELECT FROM api_keys WHERE id = key_id AND revoked_at IS NULL) AS has_live_key
    FROM user_tokens t LEFT JOIN LATERAL ({limits_sql("t.tenant", "t.user_id")}) AS own ON true
    WHERE digest = $1 AND expires_at > now()"""


class ApiKeyRow(TypedDict):
    """A row of `api_keys`."""

    id: str
    tenant: str
    digest: bytes
    name: str
    scopes: list[str]
    bounds: str | None
    created_at: datetime
    revoked_at: datetime | None
    expires_at: datetime | None
    roles: list[str]


class TokenRow(TypedDict):
    """A row of `stream_tokens`."""

    digest: bytes
    tenant: str
    execution_id: str
    key_id: str
    expires_at: datetime


class UserTokenRow(TypedDict):
    """A row of `user_tokens`."""

    digest: bytes
    tenant: str
    user_id: str
    key_id: str
    bounds: str
    context: str
    sealed: str | None
    expires_at: datetime


class FoundUserToken(UserTokenRow):
    """A user's token, with what a request needs to know of its key and its user."""

    has_live_key: bool
    limits: str


async def insert_key(connection: Connection, **values: object) -> ApiKeyRow:
    placeholders = ", ".join(f"${number}" for number in range(1, len(values) + 1))
    sql = f"INSERT INTO api_keys ({', '.join(values)}) VALUES ({placeholders}) RETURNING *"
    [row] = await connection.fetch(sql, *values.values())
    return cast(ApiKeyRow, dict(row))


async def find_key(database: Database, column: str, value: str | bytes) -> ApiKeyRow | None:
    """Return an unrevoked key by its `id` or its `digest`. It may have expired."""
    rows = await database.query(_select_unrevoked().where(api_keys.c[column] == value))
    return cast(ApiKeyRow, rows[0]) if rows else None


async def filter_unrevoked(database: Database, ids: Collection[str]) -> set[str]:
    async with database.connection() as connection:
        sql = "SELECT id FROM api_keys WHERE id = ANY($1::text[]) AND revoked_at IS NULL"
        return {row["id"] for row in await connection.fetch(sql, list(ids))}


async def list_keys(database: Database, tenant: str, after: str, limit: int) -> Sequence[ApiKeyRow]:
    mine = _select_unrevoked().where(api_keys.c.tenant == tenant, api_keys.c.id > after)
    rows = await database.query(mine.order_by(api_keys.c.id).limit(limit))
    return cast(Sequence[ApiKeyRow], rows)


async def revoke_key(connection: Connection, id: str) -> bool:
    """Revoke a key, or return False if it was revoked already."""
    sql = "UPDATE api_keys SET revoked_at = now() WHERE id = $1 AND revoked_at IS NULL RETURNING 1"
    return bool(await connection.fetchval(sql, id))


async def insert_token(
    database: Database, digest: bytes, tenant: str, execution_id: str, key_id: str, until: datetime
) -> None:
    values = {"tenant": tenant, "execution_id": execution_id, "key_id": key_id}
    await database.query(insert(stream_tokens).values(digest=digest, expires_at=until, **values))


async def find_token(database: Database, digest: bytes) -> TokenRow | None:
    token = stream_tokens.c
    live = select(stream_tokens).where(token.digest == digest, token.expires_at > func.now())
    rows = await database.query(live)
    return cast(TokenRow, rows[0]) if rows else None


async def insert_user_token(database: Database, row: UserTokenRow) -> None:
    await database.query(insert(user_tokens).values(**row))


async def find_user_token(database: Database, digest: bytes) -> FoundUserToken | None:
    async with database.connection() as connection:
        row = await connection.fetchrow(_FIND_USER_TOKEN, digest)
    return cast(FoundUserToken, dict(row)) if row else None


async def prune_tokens(database: Database) -> None:
    for table in (stream_tokens, user_tokens):
        await database.query(delete(table).where(table.c.expires_at < func.now()))


def _select_unrevoked() -> Select[*tuple[object, ...]]:
    return select(api_keys).where(api_keys.c.revoked_at.is_(None))
