"""What search and the usage report read in place of the executions themselves."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text, text

from perdure.db.tables import KeyText, Payload, Time, metadata

# Where Postgres has pg_trgm, the migration also gives `words` the index `execution_index_trigrams`.
execution_index = Table(
    "execution_index",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    # The last event that `words`, `tally` and the usage totals have taken in.
    Column("last_event_id", Integer, nullable=False),
    Column("tally", Payload, nullable=False),
    Column("words", Text, nullable=False),
)

# Its rows outlive their executions. A name that is absent is an empty string.
usage_totals = Table(
    "usage_totals",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    # Of a quarter of an hour, so that they add up to days in every time zone.
    Column("start", Time, primary_key=True),
    Column("agent", KeyText, primary_key=True),
    Column("model", KeyText, primary_key=True),
    Column("route", KeyText, primary_key=True),
    Column("user_id", KeyText, primary_key=True),
    # The Postgres process that adds to it, so that no commit waits for another.
    Column("writer", Integer, primary_key=True),
    # Those that began, each in one row only.
    Column("executions", BigInteger, nullable=False),
    # Those that first asked this model.
    Column("model_executions", BigInteger, nullable=False),
    Column("model_requests", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost_usd", Double),
    Index("usage_totals_by_user", "tenant", "user_id", postgresql_where=text("user_id <> ''")),
)
