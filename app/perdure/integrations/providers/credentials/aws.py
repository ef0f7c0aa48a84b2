"""Bedrock's short-term API keys, which AWS's token generator signs with botocore's credentials."""

import logging
import os
import re
import time
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import quote

from aws_bedrock_token_generator import provide_token
from botocore import exceptions
from botocore.config import Config
from botocore.credentials import Credentials, RefreshableCredentials
from botocore.session import Session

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

logging.getLogger("botocore").setLevel(logging.CRITICAL)  # its log quotes whole replies

TOKEN_SECONDS = 3600
_REMEDY = (
    "Give this machine or container a role, name a `profile`, "
    "or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)


def fetch_token(settings: CloudCredentials) -> AccessToken:
    """Sign a token with the first credentials in botocore's chain."""
    try:
        return _sign_token(settings)
    except ModelFault:
        raise
    except Exception as error:  # a malformed file or reply raises errors of every type
        raise _read_error(error) from None


def _sign_token(settings: CloudCredentials) -> AccessToken:
    session = Session(profile=settings.profile)
    region = (
        settings.region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
    )
    if not region:
        raise build_refusal_fault("AWS", "no region is known. Set `region` in `credentials`.")
    session.set_config_variable("region", region)
    session.set_default_client_config(
        Config(
            connect_timeout=REQUEST_SECONDS,
            read_timeout=REQUEST_SECONDS,
            retries={"total_max_attempts": 1},  # the alias has retries of its own
        )
    )
    credentials = session.get_credentials()
    if credentials is None:
        raise CredentialsNotFound("AWS", _REMEDY)
    frozen = credentials.get_frozen_credentials()
    expires_at = time.time() + _count_seconds_left(credentials)
    provider = SimpleNamespace(load=lambda: frozen)
    value = provide_token(region, provider, timedelta(seconds=TOKEN_SECONDS))
    session_token = frozen.token or ""
    return AccessToken(value, expires_at, (session_token, quote(session_token, safe="")))


def _count_seconds_left(credentials: Credentials) -> int:
    """Return how long a token can last.

    A token ends with its credentials. botocore says only whether they last a given time.
    """
    seconds = TOKEN_SECONDS
    if isinstance(credentials, RefreshableCredentials):
        while seconds and credentials.refresh_needed(seconds):
            seconds = seconds * 9 // 10
    return seconds


def _read_error(error: Exception) -> ModelFault:
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return build_outage_fault("AWS")
    status = 0
    if isinstance(error, exceptions.ClientError):  # from STS or IAM Identity Center
        is_throttled = "Throttl" in str(error.response.get("Error", {}).get("Code"))
        answered = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        status = 429 if is_throttled else answered
    elif isinstance(error, exceptions.CredentialRetrievalError):
        # Of a container's endpoint, botocore keeps nothing but this text.
        if "attempting to retrieve container metadata" in str(error):
            return build_outage_fault("AWS")
        if named := re.search(r"non 200 response (\d{3})", str(error)):
            status = int(named[1])
    if is_outage(status):
        return build_outage_fault("AWS", status)
    return build_refusal_fault("AWS", str(error) or type(error).__name__)
