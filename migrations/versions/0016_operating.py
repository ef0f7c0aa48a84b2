"""Operating: the search index, usage totals, labels, configured agents' versions and retries.

Every stored execution starts out as not indexed, so the workers take them in afterwards.
"""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

Key = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)

_TRIGRAM_INDEX = """
DO $$ BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    EXECUTE format(
        'CREATE INDEX execution_index_trigrams ON execution_index '
        'USING gin (words %s.gin_trgm_ops)',
        (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm'));
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR undefined_file THEN
    RAISE WARNING 'pg_trgm is not available, so searching executions reads them all';
END $$"""


def _keys(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, Key, primary_key=True) for name in names]


def upgrade() -> None:
    op.add_column("executions", sa.Column("agent_version", sa.Text))
    op.add_column("executions", sa.Column("retried_by", sa.Text))
    op.add_column(
        "executions", sa.Column("is_indexed", sa.Boolean, nullable=False, server_default="false")
    )
    op.create_index(
        "executions_to_index",
        "executions",
        ["tenant", "id"],
        postgresql_where=sa.text("NOT is_indexed"),
    )
    op.execute(
        """UPDATE executions SET retried_by = retry FROM (
               SELECT forked_from, max(execution_id) AS retry FROM forks
               WHERE from_step IS NULL GROUP BY forked_from) AS retries
           WHERE id = forked_from"""
    )
    op.create_table(
        "execution_index",
        *_keys("execution_id"),
        sa.Column("tenant", Key, nullable=False),
        sa.Column("last_event_id", sa.Integer, nullable=False),
        sa.Column("tally", sa.Text, nullable=False),
        sa.Column("words", sa.Text, nullable=False),
    )
    op.execute(_TRIGRAM_INDEX)
    counts = ["executions", "model_executions", "model_requests", "input_tokens", "output_tokens"]
    op.create_table(
        "usage_totals",
        *_keys("tenant"),
        sa.Column("start", Time, primary_key=True),
        *_keys("agent", "model", "route", "user_id"),
        sa.Column("writer", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        sa.Column("cost_usd", sa.Double),
    )
    op.create_index(
        "usage_totals_by_user",
        "usage_totals",
        ["tenant", "user_id"],
        postgresql_where=sa.text("user_id <> ''"),
    )
    op.create_table(
        "definition_labels",
        *_keys("tenant", "kind", "name", "label"),
        sa.Column("revision", sa.Integer, nullable=False),
    )
    op.create_table(
        "configured_versions",
        *_keys("tenant", "kind", "name", "version"),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", Time, nullable=False, server_default=sa.func.now()),
    )
