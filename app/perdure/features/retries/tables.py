"""The recent requests that started an execution which may write."""

from sqlalchemy import Column, Index, LargeBinary, Table, Text

from perdure.db.tables import KeyText, Time, metadata

recent_requests = Table(
    "recent_requests",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    # A hash of the key, the user and all that the request says.
    Column("fingerprint", LargeBinary, nullable=False),
    # `open`, `answered` or `unanswered`. The process that has an open one renews `seen_at`.
    Column("state", Text, nullable=False),
    Column("seen_at", Time, nullable=False),
    Index("recent_requests_by_fingerprint", "fingerprint", "state"),
)
