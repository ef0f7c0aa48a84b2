"""A model whose server Perdure starts itself, and which may still be downloading."""

from collections.abc import Awaitable, Callable

from perdure.config.models import ModelConfig, Served
from perdure.providers.prompted import PromptedActions
from perdure.runtime.core.errors import StartupError
from perdure.runtime.core.records import Usage
from perdure.runtime.models.model import Hear, Model, ModelFault, ModelRequest, Receipt, Reply


class LocalModel:
    provider = "local"

    def __init__(
        self,
        alias: str,
        config: ModelConfig,
        serve: Callable[[], Awaitable[Served]],
        connect: Callable[[ModelConfig], Model],
    ) -> None:
        self.alias, self.max_attempts = alias, config.max_attempts
        self.max_output_tokens = config.max_output_tokens
        self._serve, self._connect = serve, connect
        self._priced = connect(config)
        self._current: tuple[Served, Model] | None = None

    def cost(self, usage: Usage) -> float | None:
        return self._priced.cost(usage)

    async def complete(self, request: ModelRequest, hear: Hear, receipt: Receipt) -> Reply:
        try:
            served = await self._serve()
        except StartupError as error:
            raise ModelFault(str(error), may_pass=True) from None
        if self._current is None or self._current[0] is not served:
            model = self._connect(served.config)
            self._current = (
                served,
                PromptedActions(model, calls_once=True) if served.calls_once else model,
            )
        return await self._current[1].complete(request, hear, receipt)
