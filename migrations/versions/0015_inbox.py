"""The order in which inbox items were resolved."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("inbox", sa.Column("resolved_position", sa.BigInteger))
    op.create_index(
        "inbox_by_resolution",
        "inbox",
        ["tenant", sa.text("coalesce(resolved_position, position)")],
        postgresql_where=sa.text("status <> 'pending'"),
    )
