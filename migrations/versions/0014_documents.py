"""Passages' pages and headings, workspaces' languages, and indexes for tags and scopes."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_index("documents_by_tags", "documents", ["tags"], postgresql_using="gin")
    op.create_index("documents_by_scope", "documents", ["scope"], postgresql_using="gin")
    op.add_column(
        "workspaces", sa.Column("languages", sa.ARRAY(sa.Text), nullable=False, server_default="{}")
    )
    op.add_column("passages", sa.Column("place", sa.Text))
