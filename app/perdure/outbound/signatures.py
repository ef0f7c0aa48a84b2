"""Signing a request as Standard Webhooks describes."""

from standardwebhooks import Webhook

from perdure.runtime.core import clock


def signed(secret: str, id: str, body: bytes) -> dict[str, str]:
    """The headers to add."""
    now = clock.now()
    return {
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(id, now, body.decode()),
    }
