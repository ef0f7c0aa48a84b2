"""The tokens and links of people's sign-ins to MCP servers."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "oauth_values",
        sa.Column("key", sa.Text(collation="C"), primary_key=True),
        sa.Column("tenant", sa.Text(collation="C"), nullable=False),
        sa.Column("user_id", sa.Text(collation="C"), nullable=False),
        sa.Column("server", sa.Text(collation="C"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
    )
    op.create_index("oauth_values_by_user", "oauth_values", ["tenant", "user_id", "server"])
    op.create_index(
        "oauth_values_by_expiry",
        "oauth_values",
        ["expires_at"],
        postgresql_where=sa.text("expires_at IS NOT NULL"),
    )
