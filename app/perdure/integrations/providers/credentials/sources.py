"""Choosing the library that gives an alias's tokens, and the settings that its address implies."""

import importlib.util
import re
from urllib.parse import urlsplit

from perdure.config.credentials import CloudCredentials
from perdure.config.models import ModelConfig
from perdure.core.errors import StartupError
from perdure.integrations.providers.credentials.token import AccessToken, build_refusal_fault

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
AZURE_OPENAI_SCOPE = "https://cognitiveservices.azure.com/.default"
FOUNDRY_SCOPE = "https://ai.azure.com/.default"
_BEDROCK_REGION = re.compile(r"(?:^|\.)bedrock[a-z-]*\.([a-z]+(?:-[a-z]+)+-\d+)\.")
_MODULES_OF_EXTRA = {
    "aws": ("aws_bedrock_token_generator", "botocore"),
    "google": ("google.auth", "requests"),
    "azure": ("azure.identity",),
}


def require_extra(alias: str, cloud: str) -> None:
    """Raise StartupError unless the cloud's library is installed. It is not imported yet."""
    if not all(map(_is_installed, _MODULES_OF_EXTRA[cloud])):
        raise StartupError(
            f"models.{alias}.credentials: {cloud} needs Perdure's extra `{cloud}`. "
            f"From a clone: pip install '.[{cloud}]'"
        )


def with_defaults(credentials: CloudCredentials, config: ModelConfig) -> CloudCredentials:
    """Fill in the region or the scope that suits the alias's server, unless one is given."""
    host = urlsplit(config.base_url or "").hostname or ""
    if credentials.cloud == "aws":
        named = _BEDROCK_REGION.search(host)
        region = credentials.region or (named[1] if named else None)
        return credentials.model_copy(update={"region": region})
    if credentials.cloud == "google":
        scope = GOOGLE_SCOPE
    elif config.provider == "anthropic" or host.endswith(".services.ai.azure.com"):
        scope = FOUNDRY_SCOPE
    else:
        scope = AZURE_OPENAI_SCOPE
    return credentials.model_copy(update={"scope": credentials.scope or scope})


def fetch_token(credentials: CloudCredentials) -> AccessToken:
    """Get a new token, importing the library on first use. It blocks, and raises ModelFault."""
    try:
        match credentials.cloud:
            case "aws":
                from perdure.integrations.providers.credentials.aws import fetch_token as fetch
            case "google":
                from perdure.integrations.providers.credentials.google import fetch_token as fetch
            case "azure":
                from perdure.integrations.providers.credentials.azure import fetch_token as fetch
    except ImportError as error:
        raise build_refusal_fault(
            credentials.cloud, f"its library does not load ({error})."
        ) from None
    token = fetch(credentials)
    if not isinstance(token.value, str) or not re.fullmatch(r"[!-~]+", token.value):
        raise build_refusal_fault(credentials.cloud, "what came cannot be sent in an HTTP header.")
    return token


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # not even its parent package is there
        return False
