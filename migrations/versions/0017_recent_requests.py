"""The recent requests whose retries must not start another execution."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "recent_requests",
        sa.Column("execution_id", sa.Text(collation="C"), primary_key=True),
        sa.Column("tenant", sa.Text(collation="C"), nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("recent_requests_by_fingerprint", "recent_requests", ["fingerprint", "state"])
