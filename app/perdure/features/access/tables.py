"""API keys and browsers' tokens."""

from sqlalchemy import (
    ARRAY,
    Column,
    Index,
    LargeBinary,
    Table,
    Text,
    func,
)

from perdure.db.tables import KeyText, Payload, Time, metadata

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False, index=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("scopes", ARRAY(Text), nullable=False),
    Column("bounds", Payload),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("revoked_at", Time),
    Column("expires_at", Time),
    Column("roles", ARRAY(Text), nullable=False, server_default="{}"),
)

stream_tokens = Table(
    "stream_tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("execution_id", KeyText, nullable=False),
    Column("key_id", KeyText, nullable=False),
    Column("expires_at", Time, nullable=False, index=True),
)

user_tokens = Table(
    "user_tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("user_id", KeyText, nullable=False),
    Column("key_id", KeyText, nullable=False),
    Column("bounds", Payload, nullable=False),
    Column("context", Payload, nullable=False),
    # Its secrets, if it has any.
    Column("sealed", Text),
    Column("expires_at", Time, nullable=False, index=True),
    Index("user_tokens_by_user", "tenant", "user_id"),
)
