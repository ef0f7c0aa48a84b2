"""Who may call, and what they changed."""

from sqlalchemy import (
    ARRAY,
    Column,
    Index,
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
    Column("expires_at", Time),
    Column("roles", ARRAY(Text), nullable=False, server_default="{}"),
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

audit_log = Table(
    "audit_log",
    metadata,
    Column("tenant", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    Column("at", Time, nullable=False, server_default=func.now()),
    Column("actor", Text, nullable=False),
    Column("actor_id", Key, nullable=False),
    Column("action", Key, nullable=False),
    Column("subject", Key, nullable=False),
    Column("details", Payload, nullable=False),
    Index("audit_log_by_subject", "tenant", "subject", "id"),
)
