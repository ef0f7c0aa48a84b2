"""Google's access tokens, from google-auth's Application Default Credentials."""

import logging
import time
from datetime import UTC
from typing import Any

import google.auth
import requests
from google.auth.exceptions import DefaultCredentialsError, TransportError
from google.auth.transport.requests import Request

from perdure.config.credentials import CloudCredentials
from perdure.integrations.providers.credentials.token import (
    REQUEST_SECONDS,
    AccessToken,
    CredentialsNotFound,
    build_outage_fault,
    build_refusal_fault,
    is_outage,
)
from perdure.runtime.models.model import ModelFault

logging.getLogger("google.auth").setLevel(logging.CRITICAL)  # its log quotes whole replies

ASSUMED_SECONDS = 3600
"""The life of a token that came without one."""
_REMEDY = (
    "Attach a service account, set GOOGLE_APPLICATION_CREDENTIALS, "
    "or run `gcloud auth application-default login`."
)


def fetch_token(settings: CloudCredentials) -> AccessToken:
    """Get a token for the first credentials in google-auth's chain."""
    with requests.Session() as session:
        request = _WatchedRequest(session)
        try:
            credentials, _ = google.auth.default([str(settings.scope)], request)
            credentials.refresh(request)  # type: ignore[no-untyped-call]
        except DefaultCredentialsError as error:
            raise CredentialsNotFound("Google", _REMEDY, _describe(error)) from None
        except Exception as error:  # a malformed file or reply raises errors of every type
            raise request.outage or build_refusal_fault("Google", _describe(error)) from None
    if credentials.expiry is None:
        return AccessToken(credentials.token or "", time.time() + ASSUMED_SECONDS)
    return AccessToken(credentials.token or "", credentials.expiry.replace(tzinfo=UTC).timestamp())


class _WatchedRequest(Request):
    """A request that notes whether it met an outage, which google-auth's errors do not all say."""

    outage: ModelFault | None = None

    def __call__(self, *args: Any, **options: Any) -> Any:
        options.setdefault("timeout", REQUEST_SECONDS)
        self.outage = build_outage_fault("Google")  # unless an answer comes
        response = super().__call__(*args, **options)  # type: ignore[no-untyped-call]
        if is_outage(response.status):
            self.outage = build_outage_fault("Google", response.status)
            # Spares google-auth's retries, since the alias has its own.
            raise TransportError(str(self.outage))  # type: ignore[no-untyped-call]
        self.outage = None
        return response


def _describe(error: Exception) -> str:
    """Return the message alone. An error's other arguments hold the endpoint's whole reply."""
    return str(error.args[0]) if error.args else type(error).__name__
