"""Keeping credentials out of text that a peer wrote, since peers like to echo them."""

from collections.abc import Iterable

MIN_LENGTH = 6


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        # With its scheme and without: `Bearer abc` is often echoed as `abc`.
        for part in (secret, secret.rpartition(" ")[2]):
            if len(part) >= MIN_LENGTH:
                text = text.replace(part, "[redacted]")
    return text
