"""What stands behind an alias: a server, a local model or a plugin's function."""

from dataclasses import dataclass, field
from typing import Protocol

from perdure.config.models import ModelConfig
from perdure.config.profiles import ModelProfile
from perdure.runtime.models.model import ModelRequest, OnDelta, Reply, RequestReport


@dataclass(frozen=True)
class ProviderCall:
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
    async def settle(self, config: ModelConfig, key: str | None) -> ModelConfig:
        """The configuration with what it left open, such as the model's name."""

    async def complete(self, call: ProviderCall, hear: OnDelta, receipt: RequestReport) -> Reply:
        """Raises ModelFault."""
