"""Flows: their snapshots, their lifecycle, and the idempotency keys of their signals."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.Text(collation="C")


def upgrade() -> None:
    op.add_column("executions", sa.Column("flow", KEY))
    op.add_column("executions", sa.Column("flow_revision", sa.Integer()))
    op.add_column("executions", sa.Column("lifecycle", sa.Text()))
    op.create_index(
        "executions_by_flow",
        "executions",
        ["tenant", "flow", "id"],
        postgresql_where=sa.text("flow IS NOT NULL"),
    )
    op.create_table(
        "snapshots",
        sa.Column("execution_id", KEY, primary_key=True),
        sa.Column("version", sa.Integer(), primary_key=True),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("snapshot", sa.Text(), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False
        ),
    )
    op.create_table(
        "signal_keys",
        sa.Column("execution_id", KEY, primary_key=True),
        sa.Column("key", KEY, primary_key=True),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
    )
