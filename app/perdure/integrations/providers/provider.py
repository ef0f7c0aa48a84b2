"""What stands behind an alias: a server, a local model or a plugin's function."""

from dataclasses import dataclass, field
from typing import Protocol

from perdure.config.models import ModelConfig
from perdure.config.profiles import ModelProfile
from perdure.runtime.models.model import ModelRequest, OnDelta, Reply, RequestReport


@dataclass(frozen=True)
class ProviderCall:
    """One request to a provider, with all that it needs to send it."""

    request: ModelRequest
    """Fitted to the profile. Its options and its cap on output have the alias's own."""
    config: ModelConfig
    key: str | None = field(repr=False)
    profile: ModelProfile = field(default_factory=ModelProfile)
    protocol: str = "openai"
    """A built-in provider's name. It may differ from the configured one: see `dialect.py`."""

    @property
    def marks_cache(self) -> bool:
        """Whether to say with `cache_control` what is to be cached. An alias's own option wins."""
        is_wanted = self.config.prompt_cache and "cache_control" not in self.request.options
        return is_wanted and self.profile.cache == "cache_control"


class Provider(Protocol):
    """What turns a request into a reply."""

    async def resolve_config(self, config: ModelConfig, key: str | None) -> ModelConfig:
        """Return the configuration with what it left open filled in, such as the model's name."""

    async def complete(self, call: ProviderCall, on_delta: OnDelta, report: RequestReport) -> Reply:
        """Return the reply, and pass its text to `on_delta` as it comes. Raises ModelFault."""
