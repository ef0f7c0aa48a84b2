"""What people's sign-ins to MCP servers leave behind."""

from sqlalchemy import Column, Index, Table, Text, text

from perdure.db.tables import KeyText, Time, metadata

# Tokens, sign-ins under way, and the links that start them. `user_id` is empty for no user.
oauth_values = Table(
    "oauth_values",
    metadata,
    Column("key", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("user_id", KeyText, nullable=False),
    Column("server", KeyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("sealed", Text, nullable=False),
    Column("expires_at", Time),
    Index("oauth_values_by_user", "tenant", "user_id", "server"),
    Index("oauth_values_by_expiry", "expires_at", postgresql_where=text("expires_at IS NOT NULL")),
)
