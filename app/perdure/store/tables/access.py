"""Who may call."""

from sqlalchemy import (
    ARRAY,
    Column,
    LargeBinary,
    Table,
    Text,
    func,
)

from perdure.store.tables.columns import Key, Payload, Time, metadata

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Key, primary_key=True),
    Column("tenant", Key, nullable=False, index=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("scopes", ARRAY(Text), nullable=False),
    Column("bounds", Payload),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("revoked_at", Time),
)

stream_tokens = Table(
    "stream_tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("tenant", Key, nullable=False),
    Column("execution_id", Key, nullable=False),
    Column("key_id", Key, nullable=False),
    Column("expires_at", Time, nullable=False, index=True),
)
