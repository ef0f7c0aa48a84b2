"""Skills: their revisions, their files, and who trusts them."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

Key = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "skills",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("name", Key, primary_key=True),
        sa.Column("revision", Key, primary_key=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("installed_at", Time, nullable=False),
        sa.Column("retired_at", Time),
    )
    op.create_table(
        "skill_files",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("digest", Key, primary_key=True),
        sa.Column("content", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "skill_trust",
        sa.Column("tenant", Key, primary_key=True),
        sa.Column("revision", Key, primary_key=True),
        sa.Column("trusted_by", sa.Text(), nullable=False),
        sa.Column("trusted_at", Time, nullable=False, server_default=sa.func.now()),
    )
