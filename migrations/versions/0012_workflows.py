"""Workflows: which one an execution runs, whether a cancel must wait for it, and missing code."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("executions", sa.Column("workflow", sa.Text(collation="C")))
    op.add_column("executions", sa.Column("workflow_version", sa.Integer))
    op.add_column(
        "executions", sa.Column("defers_cancel", sa.Boolean, nullable=False, server_default="false")
    )
    op.create_index(
        "executions_by_workflow",
        "executions",
        ["tenant", "workflow", "id"],
        postgresql_where=sa.text("workflow IS NOT NULL"),
    )
    op.create_index(
        "executions_waiting_for_code",
        "executions",
        ["id"],
        postgresql_where=sa.text("""waiting_on LIKE '%"kind"_"code"%'"""),
    )
