"""A model whose server Perdure starts itself, and which may still be downloading."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from perdure.config.models import ModelConfig
from perdure.providers.provider import Provider, ProviderCall
from perdure.runtime.core.errors import StartupError
from perdure.runtime.models.model import Hear, ModelFault, Receipt, Reply


@dataclass(frozen=True)
class LocalProvider:
    serve: Callable[[], Awaitable[ModelConfig]]
    """Gives the configuration of the server, once that listens."""
    chat: Provider

    async def settle(self, config: ModelConfig, key: str | None) -> ModelConfig:
        try:
            return await self.serve()
        except StartupError as error:
            raise ModelFault(str(error), may_pass=True) from None

    async def complete(self, call: ProviderCall, hear: Hear, receipt: Receipt) -> Reply:
        return await self.chat.complete(replace(call, key=call.config.own_key), hear, receipt)
