"""Keys that expire, roles, and the audit log."""

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    pass
