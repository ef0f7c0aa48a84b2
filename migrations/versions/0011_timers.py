"""Timers by their execution, so that they leave the queue when it ends."""

from alembic import op

revision = "0011"
down_revision = "0010"

# A timer's payload is `["EXECUTION","TOPIC"]`.
EXECUTION = """split_part(encode(payload, 'escape'), '"', 2)"""
TOPIC = """split_part(encode(payload, 'escape'), '"', 4)"""


def upgrade() -> None:
    op.execute(
        f"""DELETE FROM pgqueuer WHERE entrypoint = 'timer' AND status = 'queued' AND (
                EXISTS (SELECT FROM executions e WHERE e.id = {EXECUTION} AND ended_at IS NOT NULL)
                OR EXISTS (SELECT FROM inbox i WHERE i.id = {TOPIC} AND i.status <> 'pending'))"""
    )
    op.execute(
        f"CREATE INDEX pgqueuer_timers ON pgqueuer (({EXECUTION})) WHERE entrypoint = 'timer'"
    )
