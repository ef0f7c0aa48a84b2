"""Installed skills, their files, and who trusts them."""

from sqlalchemy import (
    Column,
    LargeBinary,
    Table,
    Text,
    func,
)

from perdure.db.tables import KeyText, Payload, Time, metadata

# Here and in the next table, a configured source stands as a tenant whose name begins with @.
skills = Table(
    "skills",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("revision", KeyText, primary_key=True),
    Column("body", Payload, nullable=False),
    Column("installed_at", Time, nullable=False),
    Column("retired_at", Time),
)

skill_files = Table(
    "skill_files",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("digest", KeyText, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

skill_trust = Table(
    "skill_trust",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("revision", KeyText, primary_key=True),
    Column("trusted_by", Text, nullable=False),
    Column("trusted_at", Time, nullable=False, server_default=func.now()),
)
