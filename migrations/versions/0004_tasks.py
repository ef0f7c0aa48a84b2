"""Tasks: how far one has come, kept where any ending finds it."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("executions", sa.Column("task", sa.Text()))
