"""A2A: the configurations of push notifications, and their deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

Key = sa.Text(collation="C")


def upgrade() -> None:
    op.add_column("executions", sa.Column("is_pushed", sa.Boolean))
    op.create_index(
        "executions_to_push", "executions", ["id"], postgresql_where=sa.text("NOT is_pushed")
    )
    op.add_column("deliveries", sa.Column("push_id", Key))
    op.create_table(
        "push_configs",
        sa.Column("execution_id", Key, primary_key=True),
        sa.Column("id", Key, primary_key=True),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("is_public", sa.Boolean, nullable=False),
    )
