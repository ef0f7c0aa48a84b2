"""Microsoft Entra's access tokens, from azure-identity's DefaultAzureCredential."""

import logging
from typing import Any
from urllib.parse import urlsplit

from azure.core.pipeline import PipelineRequest, PipelineResponse
from azure.identity import DefaultAzureCredential, ManagedIdentityCredential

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

for _name in ("azure.identity", "msal"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)  # their logs quote whole replies

_METADATA_PATH = "/metadata/identity/oauth2/token"
_METADATA_IS_UPDATING = 410
_REMEDY = (
    "Give this machine a managed identity, run `az login`, "
    "or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
)


def fetch_token(settings: CloudCredentials) -> AccessToken:
    """Get a token for the identity that is named, or else for the first in the library's chain."""
    last = _LastRequest()
    options: dict[str, Any] = {
        "raw_request_hook": last.note_request,
        "raw_response_hook": last.note_response,
        "connection_timeout": REQUEST_SECONDS,
        "read_timeout": REQUEST_SECONDS,
        "retry_total": 0,  # the alias has retries of its own
    }
    try:
        with (
            ManagedIdentityCredential(client_id=settings.client_id, **options)
            if settings.client_id
            else DefaultAzureCredential(**options)
        ) as chain:
            token = chain.get_token(str(settings.scope))
    except Exception as error:  # a malformed variable or file raises errors of every type
        raise last.explain(str(error)) from None
    return AccessToken(token.token, token.expires_on)


class _LastRequest:
    """The chain's last request, which tells apart the failures that share one error."""

    def __init__(self) -> None:
        self._has_endpoint = False
        self._status: int | None = None

    def note_request(self, sent: PipelineRequest[Any]) -> None:
        # The chain tries the metadata address on every machine, so silence there is no outage.
        self._has_endpoint = urlsplit(sent.http_request.url).path != _METADATA_PATH
        self._status = None

    def note_response(self, answered: PipelineResponse[Any, Any]) -> None:
        self._status = answered.http_response.status_code

    def explain(self, cause: str) -> ModelFault:
        """Return the fault for a chain that failed after this request."""
        status = self._status
        if not self._has_endpoint:
            if status in (_METADATA_IS_UPDATING, 429, 500):  # a proxy's 502 to 504 mean no server
                return build_outage_fault(
                    "Azure", 503 if status == _METADATA_IS_UPDATING else status
                )
            return CredentialsNotFound("Azure", _REMEDY, cause)
        if status is None or is_outage(status):
            return build_outage_fault("Azure", status)
        return build_refusal_fault("Azure", cause)
