"""The audit log."""

from sqlalchemy import (
    Column,
    Index,
    Table,
    Text,
    func,
)

from perdure.db.tables import KeyText, Payload, Time, metadata

audit_log = Table(
    "audit_log",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("id", KeyText, primary_key=True),
    Column("at", Time, nullable=False, server_default=func.now()),
    Column("actor", Text, nullable=False),
    Column("actor_id", KeyText, nullable=False),
    Column("action", KeyText, nullable=False),
    Column("subject", KeyText, nullable=False),
    Column("details", Payload, nullable=False),
    Index("audit_log_by_subject", "tenant", "subject", "id"),
)
