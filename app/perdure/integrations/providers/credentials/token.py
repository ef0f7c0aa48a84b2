"""A token, and the faults that say why none could be had."""

import os
import re
from dataclasses import dataclass, field

from perdure.integrations.outbound.secrets import redact
from perdure.runtime.models.model import ModelFault

REQUEST_SECONDS = 10
"""For each request that a library makes."""
_SECRET_VARIABLE = re.compile(
    r"(AWS|AZURE|MSI)_.*(SECRET|PASSWORD|_TOKEN$)|IDENTITY_HEADER$|MSI_SECRET$"
)
_LIKE_A_TOKEN = re.compile(r"[\w+=~-]{40,}")


@dataclass(frozen=True)
class AccessToken:
    """A cloud's short-lived token."""

    value: str = field(repr=False)
    expires_at: float
    """In seconds since the epoch."""
    embedded_secrets: tuple[str, ...] = field(default=(), repr=False)
    """What a server can decode from it, and so may echo."""


class CredentialsNotFound(ModelFault):
    """The chain has no credentials."""

    def __init__(self, cloud: str, remedy: str, cause: str = "") -> None:
        message = f"No {cloud} credentials were found. {remedy} {_without_secrets(cause)}"
        super().__init__(message.strip(), retryable=False)


def is_outage(status: int) -> bool:
    """Tell whether a token endpoint that answered with this status may soon do better."""
    return status in (408, 429) or status >= 500


def build_refusal_fault(cloud: str, cause: str) -> ModelFault:
    """Return the fault for credentials that are malformed, or that the cloud refuses."""
    message = f"The {cloud} credentials gave no token: {_without_secrets(cause)}"
    return ModelFault(message, retryable=False)


def build_outage_fault(cloud: str, status: int | None = None) -> ModelFault:
    """Return the fault for a token endpoint that failed with a status, or did not answer."""
    if status is None:
        return ModelFault(f"The {cloud} token endpoint cannot be reached.", kind="unreachable")
    return ModelFault(f"The {cloud} token endpoint answered {status}.", status=status)


def _without_secrets(cause: str) -> str:
    """Redact a library's message, which may quote a token endpoint's whole reply."""
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.match(name)]
    return _LIKE_A_TOKEN.sub("[redacted]", " ".join(redact(cause, secrets).split()))
