"""Workspaces with their search index, and sessions."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"

KEY = sa.Text(collation="C")


def _now(name: str) -> sa.Column:
    return sa.Column(name, sa.DateTime(timezone=True), server_default=sa.func.now(), nullable=False)


def upgrade() -> None:
    op.create_table(
        "blob_parts",
        sa.Column("blob", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("blob", "number"),
    )
    op.create_table(
        "blobs",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("workspace", sa.BigInteger()),
        sa.Column("sha256", KEY),
        _now("touched_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("blobs_by_content", "blobs", ["workspace", "sha256"], unique=True)
    op.create_index(
        "blobs_unclaimed", "blobs", ["touched_at"], postgresql_where=sa.text("workspace IS NULL")
    )
    op.create_table(
        "checkpoints",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("scope", postgresql.JSONB(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        _now("updated_at"),
        sa.PrimaryKeyConstraint("workspace", "name"),
    )
    op.create_table(
        "documents",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("collection", KEY),
        sa.Column("kind", KEY),
        sa.Column("tags", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("scope", postgresql.JSONB(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("sha256", KEY, nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("text_bytes", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), server_default="1", nullable=False),
        _now("created_at"),
        _now("updated_at"),
        sa.PrimaryKeyConstraint("workspace", "key"),
    )
    op.create_index("documents_by_collection", "documents", ["workspace", "collection", "key"])
    op.create_index("documents_by_name", "documents", ["workspace", "type", "name"], unique=True)
    op.create_table(
        "dropped_passages",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.PrimaryKeyConstraint("workspace", "number"),
    )
    op.create_table(
        "file_versions",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("document", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("blob", sa.BigInteger(), nullable=False),
        sa.Column("sha256", KEY, nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        _now("created_at"),
        sa.PrimaryKeyConstraint("workspace", "document", "version"),
    )
    op.create_index(op.f("ix_file_versions_blob"), "file_versions", ["blob"])
    op.create_table(
        "leases",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("fence", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "name"),
    )
    op.create_table(
        "links",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("source", KEY, nullable=False),
        sa.Column("relation", KEY, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("link", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "id"),
    )
    op.create_index("links_by_source", "links", ["workspace", "source", "id"])
    op.create_index("links_by_target", "links", ["workspace", "target", "id"])
    op.create_table(
        "passages",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("document", sa.BigInteger(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("terms", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("counts", sa.ARRAY(sa.SmallInteger()), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "number"),
    )
    op.create_index("passages_by_document", "passages", ["document"])
    op.create_table(
        "pins",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("target", KEY, nullable=False),
        sa.Column("pin", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "id"),
    )
    op.create_index("pins_by_target", "pins", ["target", "workspace"])
    op.create_table(
        "postings",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("term", sa.BigInteger(), nullable=False),
        sa.Column("impact", sa.SmallInteger(), nullable=False),
        sa.Column("passage", sa.BigInteger(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.PrimaryKeyConstraint("workspace", "term", "impact", "passage"),
    )
    op.create_table(
        "sessions",
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        _now("created_at"),
        _now("updated_at"),
        sa.PrimaryKeyConstraint("tenant", "name"),
    )
    op.create_table(
        "terms",
        sa.Column("workspace", sa.BigInteger(), nullable=False),
        sa.Column("term", sa.BigInteger(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("passages", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("workspace", "term"),
    )
    op.create_table(
        "turns",
        sa.Column("execution_id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("session", KEY, nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("question", sa.Text()),
        sa.Column("messages", sa.Text()),
        sa.Column("chars", sa.Integer()),
        _now("created_at"),
        sa.PrimaryKeyConstraint("execution_id"),
    )
    op.create_index("turns_in_order", "turns", ["tenant", "session", "position"])
    op.create_index(
        "turns_open",
        "turns",
        ["tenant", "session", "position"],
        postgresql_where=sa.text("messages IS NULL"),
    )
    op.create_table(
        "workspaces",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("name", KEY),
        sa.Column("passages", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("total_length", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("last_passage", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("space", KEY, server_default="", nullable=False),
        sa.Column("embedded", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("needs_upkeep", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("job_id", sa.BigInteger()),
        sa.Column("failures", sa.Integer(), server_default="0", nullable=False),
        sa.Column("last_failure", sa.Text()),
        _now("created_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("workspaces_by_name", "workspaces", ["tenant", "name"], unique=True)
    op.create_index("workspaces_by_space", "workspaces", ["space"])
    op.create_index(
        "workspaces_deleted", "workspaces", ["id"], postgresql_where=sa.text("name IS NULL")
    )
    op.create_index(
        "workspaces_needing_upkeep", "workspaces", ["id"], postgresql_where=sa.text("needs_upkeep")
    )
    op.add_column("executions", sa.Column("session", KEY))
    op.add_column("executions", sa.Column("workspace", KEY))
    op.create_index(
        "executions_by_session",
        "executions",
        ["tenant", "session", "id"],
        postgresql_where=sa.text("session IS NOT NULL"),
    )
    # Uncompressed, so that a range is read without the rest of its part.
    op.execute("ALTER TABLE blob_parts ALTER COLUMN data SET STORAGE EXTERNAL")
