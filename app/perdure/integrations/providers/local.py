"""A model whose server Perdure starts itself, and which may still be downloading."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from perdure.config.models import ModelConfig
from perdure.core.errors import StartupError
from perdure.core.messages import Message
from perdure.integrations.providers.provider import Provider, ProviderCall
from perdure.runtime.models.model import ModelFault, OnDelta, Reply, RequestReport

_INPUT = "[INPUT]\n"
_OUTPUT = "\n\n[OUTPUT]\n"
"""Headings of the question's sections, as `runtime/agent/prompt.py` writes them."""
_PROBE_TOKENS = 2
"""llama.cpp holds back a lone `<`, which may start a call. The next token settles that."""


@dataclass(frozen=True)
class LocalProvider:
    """The Provider for a local model, which starts its server first."""

    serve: Callable[[], Awaitable[ModelConfig]]
    """A function that returns the configuration of the server, once that listens."""
    chat: Provider

    async def resolve_config(self, config: ModelConfig, key: str | None) -> ModelConfig:
        try:
            return await self.serve()
        except StartupError as error:
            raise ModelFault(str(error), retryable=True) from None

    async def complete(self, call: ProviderCall, on_delta: OnDelta, report: RequestReport) -> Reply:
        call = replace(call, key=call.config.own_key)
        is_smollm3 = "smollm3" in (call.config.model or "").lower()
        if is_smollm3 and call.request.tools and call.request.schema:
            return await self._call_or_answer(call, on_delta, report)
        return await self.chat.complete(call, on_delta, report)

    async def _call_or_answer(
        self, call: ProviderCall, on_delta: OnDelta, report: RequestReport
    ) -> Reply:
        """Let the model choose by its first tokens, then ask it for the call or for the answer.

        Shown the tools and the answer's schema at once, SmolLM3 takes the demand for JSON as a
        demand for a call. A call that it writes after prose is usually only an illustration.
        """
        request = call.request
        calling = replace(request, messages=_drop_output_section(request.messages), schema=None)
        probe = replace(call, request=replace(calling, max_output_tokens=_PROBE_TOKENS))
        opening = await self.chat.complete(probe, _ignore, report)
        chosen = replace(request, tools=()) if opening.message.text.strip() else calling
        if cap := request.max_output_tokens:
            chosen = replace(chosen, max_output_tokens=max(1, cap - _PROBE_TOKENS))
        spent = report.usage
        report.usage = None
        try:
            return await self.chat.complete(replace(call, request=chosen), on_delta, report)
        finally:
            if spent and report.usage:
                report.usage += spent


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
