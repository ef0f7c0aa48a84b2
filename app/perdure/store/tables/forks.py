"""Which execution each fork came from. A row goes with its fork, and outlives the original."""

from sqlalchemy import Column, Index, Table, Text, func

from perdure.store.tables.columns import Key, Time, metadata

forks = Table(
    "forks",
    metadata,
    Column("execution_id", Key, primary_key=True),
    Column("tenant", Key, nullable=False),
    Column("forked_from", Key, nullable=False),
    # Null for a retry.
    Column("from_step", Text),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Index("forks_by_original", "forked_from", "execution_id"),
)
