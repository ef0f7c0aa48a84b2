"""Executions and sessions.

Rows that belong to an execution have no foreign key to it: the check would cost a lookup and a row
lock for each of them on the hot path. They are only ever written while that row is locked.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    func,
    text,
)

from perdure.db.tables import KeyText, Payload, Time, metadata

WAITS_FOR_CODE = """waiting_on LIKE '%"kind"_"code"%'"""
"""The `_` stands for a colon, which SQLAlchemy would take for a parameter."""

executions = Table(
    "executions",
    metadata,
    Column("id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("key_id", KeyText, nullable=False),
    Column("agent", KeyText),
    Column("agent_revision", Integer),
    # For an agent of the configuration, which has no revision: a digest of its definition.
    Column("agent_version", Text),
    Column("flow", KeyText),
    Column("flow_revision", Integer),
    Column("workflow", KeyText),
    Column("workflow_version", Integer),
    # It has writes to undo, so a cancel is a message to it.
    Column("defers_cancel", Boolean, nullable=False, server_default="false"),
    Column("user_id", KeyText),
    # The session's key, which for a user's session holds the user too. See `core/users.py`.
    Column("session", KeyText),
    # Null for a private one, which has the execution's id as its name.
    Column("workspace", KeyText),
    # Null for a single agent. A sealed flow takes no more signals.
    Column("lifecycle", Text),
    Column("idempotency_key", KeyText),
    Column("request_hash", LargeBinary),
    Column("plan", Payload, nullable=False),
    Column("metadata", Payload, nullable=False),
    Column("status", Text, nullable=False),
    # The fence: only the worker that claimed this job may write. Null when suspended or ended.
    Column("job_id", BigInteger),
    Column("claimed", Boolean, nullable=False, server_default="false"),
    # Ready to run, but with no job until a dispatcher lets it through. See `admission.py`.
    Column("held", Boolean, nullable=False, server_default="false"),
    # Workers lost since the last finished step.
    Column("strikes", Integer, nullable=False, server_default="0"),
    # Counts the workers' commits, so that one of unknown fate is safe to repeat.
    Column("version", Integer, nullable=False, server_default="0"),
    Column("last_event_id", Integer, nullable=False),
    Column("mail_count", Integer, nullable=False, server_default="0"),
    Column("usage", Payload, nullable=False, server_default="{}"),
    Column("reserved", Payload, nullable=False, server_default="{}"),
    Column("seconds", Double, nullable=False, server_default="0"),
    # Null unless it has a goal.
    Column("task", Payload),
    Column("waiting_on", Payload),
    Column("outcome", Payload),
    Column("webhook", Payload),
    Column("feedback", Payload),
    # `negative`, `neutral` or `positive`, as the feedback's score is.
    Column("sentiment", Text),
    # Its latest retry, even if that has been deleted.
    Column("retried_by", Text),
    # Search and usage have taken in all that it did. See `features/history/indexing.py`.
    Column("is_indexed", Boolean, nullable=False, server_default="false"),
    # Null unless it has push notifications: whether those of its present state are in the outbox.
    Column("is_pushed", Boolean),
    Column("created_at", Time, nullable=False),
    Column("start_at", Time),
    Column("ended_at", Time),
    Index("executions_by_tenant", "tenant", "id"),
    Index("executions_by_status", "tenant", "status", "id"),
    Index(
        "executions_by_agent", "tenant", "agent", "id", postgresql_where=text("agent IS NOT NULL")
    ),
    Index("executions_by_flow", "tenant", "flow", "id", postgresql_where=text("flow IS NOT NULL")),
    Index(
        "executions_by_session",
        "tenant",
        "session",
        "id",
        postgresql_where=text("session IS NOT NULL"),
    ),
    Index("executions_with_jobs", "tenant", "job_id", postgresql_where=text("job_id IS NOT NULL")),
    Index(
        "executions_by_workflow",
        "tenant",
        "workflow",
        "id",
        postgresql_where=text("workflow IS NOT NULL"),
    ),
    Index(
        "executions_by_user",
        "tenant",
        "user_id",
        "id",
        postgresql_where=text("user_id IS NOT NULL"),
    ),
    Index(
        "executions_by_sentiment",
        "tenant",
        "sentiment",
        "id",
        postgresql_where=text("sentiment IS NOT NULL"),
    ),
    Index("executions_waiting_for_code", "id", postgresql_where=text(WAITS_FOR_CODE)),
    Index("executions_to_index", "tenant", "id", postgresql_where=text("NOT is_indexed")),
    Index("executions_to_push", "id", postgresql_where=text("NOT is_pushed")),
    Index("executions_held", "tenant", "id", postgresql_where=text("held")),
    Index(
        "executions_by_idempotency_key",
        "tenant",
        "idempotency_key",
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
)

events = Table(
    "events",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("last_id", Integer, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    # One commit's events, one to a line.
    Column("batch", Payload, nullable=False),
)

steps = Table(
    "steps",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("position", BigInteger, Identity(), nullable=False),
    Column("kind", Text, nullable=False),
    Column("value", Payload, nullable=False),
)

mail = Table(
    "mail",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("topic", KeyText, nullable=False),
    Column("body", Payload, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("snapshot", Payload, nullable=False),
    Column("created_at", Time, nullable=False, server_default=func.now()),
)

signal_keys = Table(
    "signal_keys",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("key", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("digest", LargeBinary, nullable=False),
)

inbox = Table(
    "inbox",
    metadata,
    Column("id", KeyText, primary_key=True),
    Column("position", BigInteger, Identity(), nullable=False),
    Column("tenant", KeyText, nullable=False),
    Column("execution_id", KeyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("item", Payload, nullable=False),
    Column("user_id", KeyText),
    Column("for_user", Boolean, nullable=False, server_default="false"),
    # From the same sequence as `position`. Null if an earlier release resolved the item.
    Column("resolved_position", BigInteger),
    Index(
        "inbox_by_resolution",
        "tenant",
        text("coalesce(resolved_position, position)"),
        postgresql_where=text("status <> 'pending'"),
    ),
    Index(
        "inbox_by_user",
        "tenant",
        "user_id",
        "position",
        postgresql_where=text("user_id IS NOT NULL"),
    ),
    Index("inbox_by_tenant", "tenant", "position"),
    Index("inbox_by_status", "tenant", "status", "position"),
    Index("inbox_by_execution", "execution_id", "position"),
)

# The one table that a fenced worker may write. Nothing but a person reads it.
late_results = Table(
    "late_results",
    metadata,
    Column("item_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("execution_id", KeyText, nullable=False),
    Column("result", Payload, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("tenant", KeyText, primary_key=True),
    Column("name", KeyText, primary_key=True),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Column("updated_at", Time, nullable=False, server_default=func.now()),
    Column("title", Text),
    Column("metadata", Payload, nullable=False, server_default="{}"),
    Index("sessions_by_recency", "tenant", "updated_at", "name"),
)

turns = Table(
    "turns",
    metadata,
    Column("execution_id", KeyText, primary_key=True),
    Column("tenant", KeyText, nullable=False),
    Column("session", KeyText, nullable=False),
    Column("position", BigInteger, Identity(), nullable=False),
    # The question until its execution ends, and from then on the messages and their size.
    Column("question", Payload),
    Column("messages", Payload),
    Column("chars", Integer),
    # Of the session up to and including this turn, if a later turn compacted it there.
    Column("summary", Payload),
    # One message, which later turns are shown together with the question.
    Column("attachments", Payload),
    Column("is_alongside", Boolean, nullable=False, server_default="false"),
    # Its answer is a flow's undeclared result, which its user may not see.
    Column("has_private_answer", Boolean, nullable=False, server_default="false"),
    Column("created_at", Time, nullable=False, server_default=func.now()),
    Index("turns_in_order", "tenant", "session", "position"),
    Index("turns_open", "tenant", "session", "position", postgresql_where=text("messages IS NULL")),
)
