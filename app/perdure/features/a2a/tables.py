"""Where an A2A client wants to be told of a task's changes."""

from sqlalchemy import Boolean, Column, Table, Text

from perdure.db.tables import KeyText, metadata

push_configs = Table(
    "push_configs",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("url", Text, nullable=False),
    # Its token and its credentials.
    Column("sealed", Text, nullable=False),
    # A user's token made it, so it is sent only what that user may see.
    Column("is_public", Boolean, nullable=False),
)
