"""Signing a request as Standard Webhooks describes."""

from collections.abc import Sequence

from standardwebhooks import Webhook

from perdure.core import clock


def build_signature_headers(secrets: Sequence[str], id: str, body: bytes) -> dict[str, str]:
    """Return the headers to add. Whoever has one of the secrets can verify them."""
    now = clock.now()
    return {
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Webhook(s).sign(id, now, body.decode()) for s in secrets),
    }
