"""API keys and browser tokens. Only their digests are stored."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import RowMapping, Select, delete, func, insert, select

from perdure.db.database import Connection, Database
from perdure.features.access.tables import api_keys, stream_tokens


async def insert_key(connection: Connection, **values: object) -> Mapping[str, Any]:
    places = ", ".join(f"${number}" for number in range(1, len(values) + 1))
    sql = f"INSERT INTO api_keys ({', '.join(values)}) VALUES ({places}) RETURNING *"
    [row] = await connection.fetch(sql, *values.values())
    return dict(row)


async def find_key(database: Database, column: str, value: str | bytes) -> RowMapping | None:
    """By its `id` or its `digest`. It is not revoked, but it may have expired."""
    rows = await database.query(_unrevoked().where(api_keys.c[column] == value))
    return rows[0] if rows else None


async def unrevoked_among(database: Database, ids: Collection[str]) -> set[str]:
    async with database.connection() as connection:
        sql = "SELECT id FROM api_keys WHERE id = ANY($1::text[]) AND revoked_at IS NULL"
        return {row["id"] for row in await connection.fetch(sql, list(ids))}


async def list_keys(
    database: Database, tenant: str, after: str, limit: int
) -> Sequence[RowMapping]:
    mine = _unrevoked().where(api_keys.c.tenant == tenant, api_keys.c.id > after)
    return await database.query(mine.order_by(api_keys.c.id).limit(limit))


async def revoke_key(connection: Connection, id: str) -> bool:
    """False if it was revoked already."""
    sql = "UPDATE api_keys SET revoked_at = now() WHERE id = $1 AND revoked_at IS NULL RETURNING 1"
    return bool(await connection.fetchval(sql, id))


async def insert_token(
    database: Database, digest: bytes, tenant: str, execution_id: str, key_id: str, until: datetime
) -> None:
    values = {"tenant": tenant, "execution_id": execution_id, "key_id": key_id}
    await database.query(insert(stream_tokens).values(digest=digest, expires_at=until, **values))


async def find_token(database: Database, digest: bytes) -> RowMapping | None:
    token = stream_tokens.c
    live = select(stream_tokens).where(token.digest == digest, token.expires_at > func.now())
    rows = await database.query(live)
    return rows[0] if rows else None


async def prune_tokens(database: Database) -> None:
    await database.query(delete(stream_tokens).where(stream_tokens.c.expires_at < func.now()))


def _unrevoked() -> Select[*tuple[object, ...]]:
    return select(api_keys).where(api_keys.c.revoked_at.is_(None))
