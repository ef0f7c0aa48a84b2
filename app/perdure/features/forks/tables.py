"""Which execution each fork came from. A row goes with its fork, and outlives the original."""

from sqlalchemy import ARRAY, Column, Index, Table, Text, func

from perdure.db.tables import KeyText, Time, metadata

forks = Table(
    "forks",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("forked_from", KeyText, nullable=False),
    # Null for a retry.
    Column("from_step", Text),
    # The keys or operators that started its original, and that one's, and so on.
    Column("requesters", ARRAY(Text), nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Index("forks_by_original", "forked_from", "execution_id"),
)

# A row goes with the original, so that deleting a retry does not make way for a second one.
retried = Table(
    "retried",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
)
