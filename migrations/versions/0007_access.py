"""Keys that expire, roles, and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

Key = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("expires_at", Time))
    op.add_column(
        "api_keys", sa.Column("roles", sa.ARRAY(sa.Text()), nullable=False, server_default="{}")
    )
    op.create_table(
        "audit_log",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("id", Key, primary_key=True),
        sa.Column("at", Time, nullable=False, server_default=sa.func.now()),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("actor_id", Key, nullable=False),
        sa.Column("action", Key, nullable=False),
        sa.Column("subject", Key, nullable=False),
        sa.Column("details", sa.Text(), nullable=False),
    )
    op.create_index("audit_log_by_subject", "audit_log", ["tenant", "subject", "id"])
