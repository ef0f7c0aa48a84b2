"""The agents, flows and actions that tenants store."""

from sqlalchemy import (
    Column,
    Integer,
    Table,
    func,
)

from perdure.db.tables import KeyText, Payload, Time, metadata

definitions = Table(
    "definitions",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("kind", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("body", Payload, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("retired_at", Time),
)

labels = Table(
    "definition_labels",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("kind", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("label", KeyText, primary_key=True),
    Column("revision", Integer, nullable=False),
)

# What the configuration said of an agent when executions used it. Nothing can be started from it.
configured_versions = Table(
    "configured_versions",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("kind", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("version", KeyText, primary_key=True),
    Column("body", Payload, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
)
