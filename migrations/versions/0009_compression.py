"""Cheaper commits: lz4 where Postgres has it, and room for a row's next version beside it."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.execute("ALTER TABLE executions SET (fillfactor = 80)")
    op.execute(
        """DO $$ BEGIN
               ALTER TABLE events ALTER batch SET COMPRESSION lz4;
               ALTER TABLE steps ALTER value SET COMPRESSION lz4;
               ALTER TABLE snapshots ALTER snapshot SET COMPRESSION lz4;
               ALTER TABLE executions ALTER plan SET COMPRESSION lz4,
                   ALTER outcome SET COMPRESSION lz4;
           EXCEPTION WHEN feature_not_supported THEN NULL; END $$"""
    )
