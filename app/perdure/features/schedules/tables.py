"""Cron schedules."""

from sqlalchemy import Boolean, Column, Index, Table, func, text

from perdure.db.tables import KeyText, Payload, Time, metadata

schedules = Table(
    "schedules",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("key_id", KeyText, nullable=False),
    # The admin key from the environment, which `api_keys` does not hold.
    Column("key_is_root", Boolean, nullable=False),
    Column("definition", Payload, nullable=False),
    Column("paused", Boolean, nullable=False),
    # Null while it is paused, and once it has stopped for good.
    Column("next_at", Time),
    # When a worker should look. A claim moves it on, so that a lost firing is taken up again.
    Column("wake_at", Time),
    Column("last_at", Time),
    Column("last_execution_id", KeyText),
    Column("last_error", Payload),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Index("schedules_due", "wake_at", postgresql_where=text("wake_at IS NOT NULL")),
)
