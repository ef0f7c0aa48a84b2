"""Tenants: their limits, their queues and their webhooks."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
