"""One alias: its key, its limits, its price and its options, around any provider."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from perdure.config.models import ModelConfig
from perdure.outbound.secrets import redact
from perdure.providers import prices, prompted
from perdure.providers.keys import KeyPool
from perdure.providers.provider import Provider, ProviderCall
from perdure.providers.throttle import Throttle
from perdure.providers.wire import thinking_tokens
from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import Message
from perdure.runtime.core.records import Usage
from perdure.runtime.models.model import (
    DEFAULT_OUTPUT_TOKENS,
    OUTPUT_CAPS,
    Hear,
    ModelFault,
    ModelRequest,
    Receipt,
    Reply,
    Turn,
    output_cap,
)


class ProvidedModel:
    def __init__(
        self,
        alias: str,
        config: ModelConfig,
        provider: Provider,
        keys: KeyPool,
        throttle: Throttle,
    ) -> None:
        self.alias, self.provider, self.max_attempts = alias, config.provider, config.max_attempts
        self._config, self._provider, self._keys, self._throttle = config, provider, keys, throttle
        self._model_name, self.context_tokens = config.model, config.window

    def wanted_output_tokens(self, request: ModelRequest) -> int:
        config = self._config
        usual = DEFAULT_OUTPUT_TOKENS + thinking_tokens(_options(request, config))
        wanted = request.max_output_tokens or output_cap(config.options) or usual
        return min(wanted, config.max_output_tokens or wanted)

    def cost(self, usage: Usage) -> float | None:
        return prices.cost(self._config, usage)

    async def wait_turn(self, request: ModelRequest) -> Turn | None:
        return await self._throttle.wait_turn(request)

    async def open_receipt(self, keep_key: str | None) -> Receipt:
        return Receipt(model=self._model_name, key_id=await self._keys.choose(keep_key))

    async def complete(self, request: ModelRequest, hear: Hear, receipt: Receipt) -> Reply:
        key = self._keys.key(receipt.key_id)
        try:
            return await self._complete(request, key, hear, receipt)
        except ModelFault as fault:
            fault.args = (redact(str(fault), [key or "", *self._config.secrets])[:1000],)
            fault.spare_keys = await self._keys.refused(receipt.key_id, fault)
            raise

    async def _complete(
        self, request: ModelRequest, key: str | None, hear: Hear, receipt: Receipt
    ) -> Reply:
        config = await self._provider.settle(self._config, key)
        receipt.model = self._model_name = config.model
        author = f"{config.provider}:{config.model}"

        async def ask(request: ModelRequest, hear: Hear) -> Reply:
            call = ProviderCall(_adapt(request, config, author), config, key)
            return await self._provider.complete(call, hear, receipt)

        if config.tool_calls == "native":
            reply = await ask(request, hear)
        else:
            reply = await prompted.complete(ask, request, hear, once=config.tool_calls == "once")
        reply.message.author = author
        return reply


def _adapt(request: ModelRequest, config: ModelConfig, author: str) -> ModelRequest:
    """A fallback gets neither another model's private options nor its opaque data."""
    return replace(
        request,
        messages=_as_read_by(author, request.messages),
        options=_options(request, config),
        schema=request.schema if config.schema_mode else None,
        max_output_tokens=_output_cap(request.max_output_tokens, config),
    )


def _options(request: ModelRequest, config: ModelConfig) -> dict[str, Json]:
    allowed = {name: value for name, value in request.options.items() if config.allows(name)}
    left_out = (*OUTPUT_CAPS, *config.drop_options)
    return {n: v for n, v in (config.options | allowed).items() if n not in left_out}


def _output_cap(asked: int | None, config: ModelConfig) -> int | None:
    wanted = asked or output_cap(config.options)
    return min(filter(None, [wanted, config.max_output_tokens]), default=None)


def _as_read_by(author: str, messages: Sequence[Message]) -> list[Message]:
    """Another model's call ids are replaced: they may repeat, or have a form that is refused."""
    read: list[Message] = []
    ids: dict[str | None, str] = {}
    for index, message in enumerate(messages):
        if message.role == "assistant":
            ids = {}
        if message.author not in (None, author):
            ids = {c.id: _digest(f"{index}/{n}") for n, c in enumerate(message.calls)}
            calls = [c.model_copy(update={"id": ids[c.id], "opaque": None}) for c in message.calls]
            message = Message(role=message.role, text=message.text, calls=tuple(calls))
        elif message.call_id in ids:
            message = message.model_copy(update={"call_id": ids[message.call_id]})
        read.append(message)
    return read


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:9]
