"""What tenants define and install."""

from sqlalchemy import (
    Column,
    Integer,
    LargeBinary,
    Table,
    Text,
    func,
)

from perdure.store.tables.columns import Key, Payload, Time, metadata

definitions = Table(
    "definitions",
    metadata,
    Column("tenant", Key, primary_key=True),
    Column("kind", Key, primary_key=True),
    Column("name", Key, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("body", Payload, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("retired_at", Time),
)

# Here and in the next table, a configured source stands as a tenant whose name begins with @.
skills = Table(
    "skills",
    metadata,
    Column("tenant", Key, primary_key=True),
    Column("name", Key, primary_key=True),
    Column("revision", Key, primary_key=True),
    Column("body", Payload, nullable=False),
    Column("installed_at", Time, nullable=False),
    Column("retired_at", Time),
)

skill_files = Table(
    "skill_files",
    metadata,
    Column("tenant", Key, primary_key=True),
    Column("digest", Key, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

skill_trust = Table(
    "skill_trust",
    metadata,
    Column("tenant", Key, primary_key=True),
    Column("revision", Key, primary_key=True),
    Column("trusted_by", Text, nullable=False),
    Column("trusted_at", Time, nullable=False, server_default=func.now()),
)
