"""What stands behind an alias: a server, a local model or a plugin's function."""

from dataclasses import dataclass, field
from typing import Protocol

from perdure.config.models import ModelConfig
from perdure.runtime.models.model import Hear, ModelRequest, Receipt, Reply


@dataclass(frozen=True)
class ProviderCall:
    request: ModelRequest
    """Its options and its cap on output already have the alias's own."""
    config: ModelConfig
    key: str | None = field(repr=False)


class Provider(Protocol):
    async def settle(self, config: ModelConfig, key: str | None) -> ModelConfig:
        """The configuration with what it left open, such as the model's name."""

    async def complete(self, call: ProviderCall, hear: Hear, receipt: Receipt) -> Reply:
        """Raises ModelFault."""
