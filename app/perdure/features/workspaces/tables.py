"""The workspaces' part of the schema. pgvector is optional, so its store makes its own tables."""

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    Identity,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from perdure.db.tables import KeyText, Payload, Time, metadata

workspaces = Table(
    "workspaces",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("tenant", KeyText, nullable=False),
    # Null once it is deleted, until its rows are gone.
    Column("name", KeyText),
    Column("passages", BigInteger, nullable=False, server_default="0"),
    Column("total_length", BigInteger, nullable=False, server_default="0"),
    Column("last_passage", BigInteger, nullable=False, server_default="0"),
    # Passages up to `embedded` have vectors, of the model that `space` stands for.
    Column("space", KeyText, nullable=False, server_default=""),
    Column("embedded", BigInteger, nullable=False, server_default="0"),
    Column("needs_upkeep", Boolean, nullable=False, server_default="false"),
    Column("job_id", BigInteger),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("last_failure", Text),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    # Those besides English in which a passage has been stemmed.
    Column("languages", ARRAY(Text), nullable=False, server_default="{}"),
    Index("workspaces_by_name", "tenant", "name", unique=True),
    Index("workspaces_by_space", "space"),
    Index("workspaces_needing_upkeep", "id", postgresql_where=text("needs_upkeep")),
    Index("workspaces_deleted", "id", postgresql_where=text("name IS NULL")),
)

# A record, named by its id, or the latest version of a file, named by its path.
documents = Table(
    "documents",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("key", BigInteger, Identity(), primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("type", Text, nullable=False),
    Column("name", KeyText, nullable=False),
    Column("collection", KeyText),
    Column("kind", KeyText),
    Column("tags", ARRAY(Text), nullable=False),
    Column("scope", JSONB, nullable=False),
    Column("source", Payload, nullable=False),
    # A record's content; a file's media type and extraction.
    Column("body", Payload, nullable=False),
    Column("sha256", KeyText, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("text_bytes", Integer, nullable=False),
    Column("version", Integer, nullable=False, server_default="1"),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("updated_at", Time, nullable=False, server_default=func.now()),
    Index("documents_by_name", "workspace", "type", "name", unique=True),
    Index("documents_by_collection", "workspace", "collection", "key"),
    Index("documents_by_tags", "tags", postgresql_using="gin"),
    Index("documents_by_scope", "scope", postgresql_using="gin"),
)

passages = Table(
    "passages",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("document", BigInteger, nullable=False),
    Column("line", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    Column("terms", ARRAY(BigInteger), nullable=False),
    Column("counts", ARRAY(SmallInteger), nullable=False),
    Column("text", Text, nullable=False),
    # Its page, sheet or slide, its headings and its table's header, if it has any.
    Column("place", Payload),
    Index("passages_by_document", "document"),
)

terms = Table(
    "terms",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("term", BigInteger, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("passages", BigInteger, nullable=False),
)

postings = Table(
    "postings",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("term", BigInteger, primary_key=True),
    Column("impact", SmallInteger, primary_key=True),
    Column("passage", BigInteger, primary_key=True),
    Column("tenant", KeyText, nullable=False),
)

# Passages that are gone, and whose vectors the store may still hold.
dropped_passages = Table(
    "dropped_passages",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("tenant", KeyText, nullable=False),
)

file_versions = Table(
    "file_versions",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("document", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("blob", BigInteger, nullable=False, index=True),
    Column("sha256", KeyText, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("media_type", Text, nullable=False),
    Column("source", Payload, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
)

blobs = Table(
    "blobs",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("tenant", KeyText, nullable=False),
    # Both null while it is being uploaded, and once no file has it.
    Column("workspace", BigInteger),
    Column("sha256", KeyText),
    Column("touched_at", Time, nullable=False, server_default=func.now()),
    Index("blobs_by_content", "workspace", "sha256", unique=True),
    Index("blobs_unclaimed", "touched_at", postgresql_where=text("workspace IS NULL")),
)

blob_parts = Table(
    "blob_parts",
    metadata,
    Column("blob", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# `source` and `target` are `TYPE:ID`, as is a pin's `target`.
links = Table(
    "links",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("source", KeyText, nullable=False),
    Column("relation", KeyText, nullable=False),
    Column("target", KeyText, nullable=False),
    Column("link", Payload, nullable=False),
    Index("links_by_source", "workspace", "source", "id"),
    Index("links_by_target", "workspace", "target", "id"),
)

pins = Table(
    "pins",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("target", KeyText, nullable=False),
    Column("pin", Payload, nullable=False),
    Index("pins_by_target", "target", "workspace"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("scope", JSONB, nullable=False),
    Column("state", Payload, nullable=False),
    Column("updated_at", Time, nullable=False, server_default=func.now()),
)

leases = Table(
    "leases",
    metadata,
    Column("workspace", BigInteger, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("owner", Text, nullable=False),
    Column("digest", LargeBinary, nullable=False),
    Column("fence", BigInteger, nullable=False),
    Column("expires_at", Time, nullable=False),
)
