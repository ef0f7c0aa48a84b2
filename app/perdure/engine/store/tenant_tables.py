"""Tenants' limits, what they have spent, and their webhooks."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    Index,
    Integer,
    Table,
    Text,
    text,
)

from perdure.db.tables import KeyText, Payload, Time, metadata

# The row of the tenant `*` holds for every tenant that has none.
tenant_limits = Table(
    "tenant_limits",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("limits", Payload, nullable=False),
    # Whether each of its executions must be let through by a dispatcher.
    Column("is_capped", Boolean, nullable=False),
)

spending = Table(
    "spending",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("day", Date, primary_key=True),
    # The Postgres process that adds to it, so that no commit waits for another. 0 once folded.
    Column("writer", Integer, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Index("spending_unfolded", "day", postgresql_where=text("writer <> 0")),
)

webhook_secrets = Table(
    "webhook_secrets",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("sealed", Text, nullable=False),
    Column("previous", Text),
    Column("previous_until", Time),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("execution_id", KeyText, nullable=False, index=True),
    Column("event_id", Integer, nullable=False),
    Column("event_type", Text, nullable=False),
    Column("url", Text, nullable=False),
    # For an A2A push notification: which of its execution's configurations it is for.
    Column("push_id", KeyText),
    Column("status", Text, nullable=False, server_default="pending"),
    # Null unless it is pending. While an attempt is under way, the end of its sender's lease.
    Column("due_at", Time),
    # Counts the attempts begun and the redeliveries asked for: a sender's fence.
    Column("claims", Integer, nullable=False, server_default="0"),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("attempts", Payload, nullable=False, server_default="[]"),
    Column("created_at", Time, nullable=False),
    Index("deliveries_by_tenant", "tenant", "id"),
    Index("deliveries_by_status", "tenant", "status", "id"),
    Index("deliveries_due", "due_at", postgresql_where=text("due_at IS NOT NULL")),
)
