"""End users: whose each execution and inbox item is, their tokens, secrets and limits.

Also what conversations need: feedback, titles, attachments, and turns that run alongside.
"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

Key = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("executions", sa.Column("user_id", Key))
    op.add_column("executions", sa.Column("feedback", sa.Text))
    op.add_column("executions", sa.Column("sentiment", sa.Text))
    op.add_column("inbox", sa.Column("user_id", Key))
    op.add_column("sessions", sa.Column("title", sa.Text))
    op.add_column("sessions", sa.Column("metadata", sa.Text, nullable=False, server_default="{}"))
    op.add_column("turns", sa.Column("attachments", sa.Text))
    for table, flag in [
        ("inbox", "for_user"),
        ("turns", "is_alongside"),
        ("turns", "has_private_answer"),
    ]:
        op.add_column(table, sa.Column(flag, sa.Boolean, nullable=False, server_default="false"))
    for name, table, column, order in [
        ("executions_by_user", "executions", "user_id", "id"),
        ("executions_by_sentiment", "executions", "sentiment", "id"),
        ("inbox_by_user", "inbox", "user_id", "position"),
    ]:
        op.create_index(
            name,
            table,
            ["tenant", column, order],
            postgresql_where=sa.text(f"{column} IS NOT NULL"),
        )
    op.create_index("sessions_by_recency", "sessions", ["tenant", "updated_at", "name"])
    op.create_table(
        "user_tokens",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("user_id", Key, nullable=False),
        sa.Column("key_id", Key, nullable=False),
        sa.Column("bounds", sa.Text, nullable=False),
        sa.Column("context", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text),
        sa.Column("expires_at", Time, nullable=False, index=True),
    )
    op.create_index("user_tokens_by_user", "user_tokens", ["tenant", "user_id"])
    op.create_table(
        "user_limits",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("user_id", Key, primary_key=True),
        sa.Column("limits", sa.Text, nullable=False),
    )
    op.create_table(
        "execution_secrets",
        sa.Column("execution_id", Key, primary_key=True),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
    )
