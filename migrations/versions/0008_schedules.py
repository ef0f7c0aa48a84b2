"""Schedules, forks and retention."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

Key = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "forks",
        sa.Column("execution_id", Key, primary_key=True),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("forked_from", Key, nullable=False),
        sa.Column("from_step", sa.Text()),
        sa.Column("requesters", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("created_at", Time, nullable=False, server_default=sa.func.now()),
    )
    op.create_index("forks_by_original", "forks", ["forked_from", "execution_id"])
    op.create_table(
        "retried",
        sa.Column("execution_id", Key, primary_key=True),
        sa.Column("tenant", Key, nullable=False),
    )
    op.create_table(
        "schedules",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("name", Key, primary_key=True),
        sa.Column("key_id", Key, nullable=False),
        sa.Column("key_is_root", sa.Boolean(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("next_at", Time),
        sa.Column("wake_at", Time),
        sa.Column("last_at", Time),
        sa.Column("last_execution_id", Key),
        sa.Column("last_error", sa.Text()),
        sa.Column("created_at", Time, nullable=False, server_default=sa.func.now()),
    )
    op.create_index(
        "schedules_due", "schedules", ["wake_at"], postgresql_where=sa.text("wake_at IS NOT NULL")
    )
    op.create_index("stream_tokens_by_execution", "stream_tokens", ["execution_id"])
    op.create_index("late_results_by_execution", "late_results", ["execution_id"])
    for end in ("source", "target"):
        of_work = sa.text(f"{end} ~ '^(execution|action_call):'")
        op.create_index(f"links_by_{end}_work", "links", [end], postgresql_where=of_work)
