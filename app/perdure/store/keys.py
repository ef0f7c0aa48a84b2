"""API keys and browser tokens. Only their digests are stored."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import RowMapping, Select, delete, func, insert, select, update

from perdure.store.database import Database
from perdure.store.tables.access import api_keys, stream_tokens


async def insert_key(database: Database, **values: object) -> RowMapping:
    [row] = await database.query(insert(api_keys).values(values).returning(api_keys))
    return row


async def find_key(database: Database, column: str, value: str | bytes) -> RowMapping | None:
    """A live key, by its `id` or its `digest`."""
    rows = await database.query(_live_keys().where(api_keys.c[column] == value))
    return rows[0] if rows else None


async def list_keys(
    database: Database, tenant: str, after: str, limit: int
) -> Sequence[RowMapping]:
    mine = _live_keys().where(api_keys.c.tenant == tenant, api_keys.c.id > after)
    return await database.query(mine.order_by(api_keys.c.id).limit(limit))


async def revoke_key(database: Database, id: str) -> None:
    await database.query(update(api_keys).where(api_keys.c.id == id).values(revoked_at=func.now()))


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


def _live_keys() -> Select[*tuple[object, ...]]:
    return select(api_keys).where(api_keys.c.revoked_at.is_(None))
