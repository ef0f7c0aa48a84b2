"""The configuration's `models` and `key_pools`."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self
from urllib.parse import unquote, unquote_plus, urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from perdure.config.credentials import CloudCredentials
from perdure.config.profiles import ModelProfile, Positive
from perdure.core.codec import Json
from perdure.core.models import TEN_YEARS, Name, NestedModel, Seconds, StrictModel
from perdure.runtime.models.model import SAMPLING_OPTIONS, check_options


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// URL")
    return url


def _check_header(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()  # a secret read from a file often ends in a newline
    if not value.isascii() or not value.isprintable():
        raise ValueError("holds a character that an HTTP header cannot carry")
    return SecretStr(value)


Url = Annotated[str, AfterValidator(_check_url)]
HeaderName = Annotated[str, Field(pattern=r"^[\w!#$%&'*+.^`|~-]+$")]
HeaderValue = Annotated[SecretStr, AfterValidator(_check_header)]
PerMillion = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def list_secrets(base_url: str | None, headers: Mapping[str, SecretStr]) -> list[str]:
    url = urlsplit(base_url or "")
    pairs = [pair.partition("=") for pair in url.query.split("&")]
    in_url = [url.password or "", *(value for name, _, value in pairs if name != "api-version")]
    in_headers = [value.get_secret_value() for value in headers.values()]
    return [*in_headers, *in_url, *map(unquote, in_url), *map(unquote_plus, in_url)]


class TenantScoped(NestedModel):
    """Something that the configuration defines for its tenants."""

    tenants: list[Name] | None = None

    def serves(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants


class Timeouts(StrictModel):
    """A reply's time-outs, in seconds."""

    first_event: Seconds = 120
    idle: Seconds = 60
    total: Seconds = 600


class Price(StrictModel):
    """A model's price, in USD per million tokens."""

    input: PerMillion
    output: PerMillion
    cached_input: PerMillion | None = None
    cache_write: PerMillion | None = None


class ModelLimits(StrictModel):
    """How many requests an alias may make, across all processes."""

    concurrency: Positive | None = None
    requests_per_minute: Annotated[float, Field(ge=0.01, allow_inf_nan=False)] | None = None
    tokens_per_minute: Positive | None = None


class KeyPoolConfig(StrictModel):
    """Several keys that aliases may share."""

    strategy: Literal["fixed", "random", "round_robin", "least_used"] = "round_robin"
    keys: dict[Name, HeaderValue] = Field(min_length=1)
    """By id. The id is what records show."""
    failover: list[Annotated[int, Field(ge=400, le=599)]] = Field(default=[429])
    cooldown: Seconds = 30


class ModelConfig(TenantScoped):
    """One alias in `models`."""

    provider: str = "openai"
    base_url: Url | None = None
    model: str | None = None
    """If unset: the first that the server lists, or for `local`, the default model."""
    api_key: HeaderValue | None = None
    key_pool: str | None = None
    credentials: CloudCredentials | None = None
    """In place of a key: the cloud whose credential chain gives tokens."""
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    fallback: list[str] = Field(default_factory=list)
    max_attempts: Positive = 3
    retry_for: Annotated[float, Field(ge=0, le=TEN_YEARS)] | None = None
    """See `outage_seconds`."""
    timeouts: Timeouts = Timeouts()
    limits: ModelLimits = ModelLimits()
    price: Price | None = None
    options: Annotated[dict[str, Json], AfterValidator(check_options)] = Field(default_factory=dict)
    """Sent with every request."""
    allowed_options: list[str] = Field(default_factory=list)
    """What a request may set besides the sampling options."""
    drop_options: list[str] = Field(default_factory=list)
    """What this model refuses, and so is never sent."""
    max_output_tokens: Positive | None = None
    stream: bool = True
    tool_calls: Literal["native", "prompt", "once"] = "native"
    schema_mode: bool = False
    """Whether the provider can hold an answer to a JSON Schema."""
    prefilled_think: bool = False
    """Whether the chat template opens `<think>`, so that a reply only closes it."""
    file: str | None = None
    """For `local`: which of a repository's GGUF files."""
    context_tokens: Positive | None = None
    prompt_cache: bool = True
    max_calls_per_turn: Positive | None = None
    profile: ModelProfile = ModelProfile()
    """Entries that replace those of the model's known profile."""

    @model_validator(mode="before")
    @classmethod
    def _recognize_claude_at_a_cloud(cls, data: object) -> object:
        """Name the provider for an alias that does not, if its address or its model shows it."""
        if not isinstance(data, dict) or not data.get("credentials"):
            return data
        is_claude = str(data.get("model")).startswith("claude")
        if is_claude or re.search(r"[^/]/anthropic(/v1)?/?(\?|$)", str(data.get("base_url"))):
            return {"provider": "anthropic"} | data
        return data

    @model_validator(mode="after")
    def _fits_its_credentials(self) -> Self:
        if self.credentials is None:
            return self
        if self.provider == "local":
            raise ValueError("a local model has no credentials")
        if self.api_key or self.key_pool:
            raise ValueError("give credentials, api_key or key_pool, but only one")
        # With no address of its own, a cloud's token would go to OpenAI or Anthropic.
        if not self.base_url or not self.model:
            raise ValueError("credentials need a base_url and a model")
        if "@" in urlsplit(self.base_url).netloc or "authorization" in map(str.lower, self.headers):
            raise ValueError("an authorization header or a user in base_url would hide credentials")
        if re.fullmatch(r"https://bedrock-runtime\.[^/]+/?", self.base_url):
            raise ValueError(
                "Bedrock's InvokeModel and Converse are not supported; for Claude, "
                "base_url is https://bedrock-mantle.REGION.api.aws/anthropic"
            )
        return self

    @model_validator(mode="after")
    def _fits_its_provider(self) -> Self:
        if self.provider == "local" and (self.base_url or self.api_key or self.key_pool):
            raise ValueError("a local model has no base_url, api_key or key_pool")
        if self.api_key and self.key_pool:
            raise ValueError("give api_key or key_pool, not both")
        return self

    @property
    def window(self) -> int:
        """The context that a local model's server is given."""
        return self.context_tokens or self.profile.context_tokens or 8192

    @property
    def outage_seconds(self) -> float:
        """How long an outage is waited out. Whoever sets only `max_attempts` wants no more."""
        if self.retry_for is not None:
            return self.retry_for
        return 0 if "max_attempts" in self.model_fields_set else 600

    @property
    def own_key(self) -> str | None:
        return self.api_key.get_secret_value() if self.api_key else None

    @property
    def secrets(self) -> list[str]:
        """What may be a credential, besides the key."""
        return list_secrets(self.base_url, self.headers)

    def allows(self, option: str) -> bool:
        return option in SAMPLING_OPTIONS or option in self.allowed_options
