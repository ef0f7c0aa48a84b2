"""Users' limits, and executions' secrets."""

from sqlalchemy import Column, Table, Text

from perdure.db.tables import KeyText, Payload, metadata

# The row of the user `*` holds for every user of the tenant who has none.
user_limits = Table(
    "user_limits",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("user_id", KeyText, primary_key=True),
    Column("limits", Payload, nullable=False),
)

execution_secrets = Table(
    "execution_secrets",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("sealed", Text, nullable=False),
)
