"""A model whose server Perdure starts itself, and which may still be downloading."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from perdure.config.models import ModelConfig
from perdure.providers.provider import Provider, ProviderCall
from perdure.runtime.core.errors import StartupError
from perdure.runtime.core.messages import Message
from perdure.runtime.models.model import Hear, ModelFault, Receipt, Reply

_INPUT, _OUTPUT = "[INPUT]\n", "\n\n[OUTPUT]\n"
"""Headings of the question's sections, as `runtime/agent/prompt.py` writes them."""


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
        call = replace(call, key=call.config.own_key)
        is_smollm3 = "smollm3" in (call.config.model or "").lower()
        if is_smollm3 and call.request.tools and call.request.schema:
            return await self._choose_then_answer(call, hear, receipt)
        return await self.chat.complete(call, hear, receipt)

    async def _choose_then_answer(self, call: ProviderCall, hear: Hear, receipt: Receipt) -> Reply:
        """Offer the tools without the answer's schema, and if none is called, the reverse.

        Shown both at once, SmolLM3 takes the demand for JSON as a demand for a call.
        """
        request = call.request
        choosing = replace(request, messages=_drop_output_section(request.messages), schema=None)
        choice = await self.chat.complete(replace(call, request=choosing), _ignore, receipt)
        spent = receipt.usage
        left = request.max_output_tokens
        if left and spent:
            left -= spent.output_tokens
        if choice.message.calls or choice.cut or (left is not None and left < 1):
            cut = choice.cut if choice.message.calls else "model"
            return Reply(message=choice.message.model_copy(update={"text": ""}), cut=cut)
        answering = replace(request, tools=(), max_output_tokens=left)
        receipt.usage = None
        try:
            return await self.chat.complete(replace(call, request=answering), hear, receipt)
        finally:
            receipt.usage = spent + receipt.usage if spent and receipt.usage else spent


def _drop_output_section(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with the question as it would be if no output were declared."""
    kept = list(messages)
    for index, message in reversed(list(enumerate(messages))):
        if message.role == "user" and _OUTPUT in message.text:
            question = message.text.rpartition(_OUTPUT)[0].removeprefix(_INPUT)
            kept[index] = message.model_copy(update={"text": question})
            break
    return kept


async def _ignore(text: str, reasoning: str, /) -> None:
    """Take the text of a reply that is not the answer."""
