"""Tenants: their limits, their queues and their webhooks."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

Key = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    _admission()
    _webhooks()


def _admission() -> None:
    op.add_column(
        "executions", sa.Column("held", sa.Boolean(), nullable=False, server_default="false")
    )
    op.add_column("executions", sa.Column("start_at", Time))
    op.create_index(
        "executions_held", "executions", ["tenant", "id"], postgresql_where=sa.text("held")
    )
    op.drop_index("executions_with_jobs")
    op.create_index(
        "executions_with_jobs",
        "executions",
        ["tenant", "job_id"],
        postgresql_where=sa.text("job_id IS NOT NULL"),
    )
    op.create_table(
        "tenant_limits",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("limits", sa.Text(), nullable=False),
        sa.Column("is_capped", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "spending",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("day", sa.Date(), primary_key=True),
        sa.Column("writer", sa.Integer(), primary_key=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Index("spending_unfolded", "day", postgresql_where=sa.text("writer <> 0")),
    )
    # This month's spending so far, by the day on which each execution was made.
    op.execute(
        """INSERT INTO spending (tenant, day, writer, tokens, cost_usd)
           SELECT tenant, (created_at AT TIME ZONE 'UTC')::date, 0,
               coalesce(sum((spent->>'input_tokens')::int8 + (spent->>'output_tokens')::int8), 0),
               coalesce(sum((spent->>'cost_usd')::float8), 0)
           FROM executions, CAST(usage AS jsonb) AS spent
           WHERE created_at >= date_trunc('month', now(), 'UTC') GROUP BY 1, 2"""
    )


def _webhooks() -> None:
    op.add_column("executions", sa.Column("webhook", sa.Text()))
    op.create_table(
        "webhook_secrets",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("previous", sa.Text()),
        sa.Column("previous_until", Time),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", Key, primary_key=True),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("execution_id", Key, nullable=False, index=True),
        sa.Column("event_id", sa.Integer(), nullable=False),
        sa.Column("event_type", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False, server_default="pending"),
        sa.Column("due_at", Time),
        sa.Column("claims", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("failures", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("attempts", sa.Text(), nullable=False, server_default="[]"),
        sa.Column("created_at", Time, nullable=False),
        sa.Index("deliveries_by_tenant", "tenant", "id"),
        sa.Index("deliveries_by_status", "tenant", "status", "id"),
        sa.Index("deliveries_due", "due_at", postgresql_where=sa.text("due_at IS NOT NULL")),
    )
