"""A plugin's provider: an async generator that yields the parts of one reply."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from perdure.config.models import ModelConfig
from perdure.core.codec import Json
from perdure.core.messages import ToolCall
from perdure.core.records import Usage
from perdure.integrations.providers.draft import DraftCall, ReplyDraft
from perdure.integrations.providers.provider import ProviderCall
from perdure.integrations.providers.reading import ReplyReader
from perdure.runtime.models.model import ModelFault, OnDelta, Reply, RequestReport

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reasoning:
    """A piece of the model's reasoning."""

    text: str


@dataclass(frozen=True)
class Finish:
    """How a reply ended. Optional: a generator that returns has finished its reply."""

    reason: str = "stop"
    cut: bool = False
    """Whether the limit on output tokens cut it short."""
    opaque: Json = None
    """Comes back on the next turn, as this message's `opaque`."""


ReplyPart = str | Reasoning | ToolCall | Usage | Finish
Generate = Callable[[ProviderCall], AsyncGenerator[ReplyPart, None]]


@dataclass(frozen=True)
class FunctionProvider:
    """The Provider around a plugin's generator."""

    generate: Generate

    async def resolve_config(self, config: ModelConfig, key: str | None) -> ModelConfig:
        return config

    async def complete(self, call: ProviderCall, on_delta: OnDelta, report: RequestReport) -> Reply:
        draft = ReplyDraft()
        report.billable = True
        reader = ReplyReader(draft, on_delta, call.config)
        async with reader.enforce_deadlines(report), aclosing(self.generate(call)) as parts:
            try:
                async for part in parts:
                    _add(draft, part)
                    await reader.forward()
            except ModelFault as fault:
                report.billable = fault.status is None
                raise
            except Exception as error:
                log.warning("The provider %s raised %s", call.config.provider, type(error).__name__)
                message = f"The provider raised {type(error).__name__}: {error}"
                raise ModelFault(message, retryable=True) from None
            draft.finish_reason = draft.finish_reason or "stop"
        return await reader.finish()


def _add(draft: ReplyDraft, part: object) -> None:
    match part:
        case str():
            draft.text.append(part)
        case Reasoning(str() as text):
            draft.reasoning.append(text)
        case ToolCall():
            draft.calls.append(DraftCall(part.id, part.name, [part.arguments], part.opaque))
        case Usage():
            draft.usage = part.model_copy(update={"model_requests": 0})
        case Finish():
            draft.finish_reason = part.reason
            draft.cut = part.cut
            draft.opaque = part.opaque
        case _:
            message = f"The provider yielded a {type(part).__name__}, which is no part of a reply."
            raise ModelFault(message, retryable=False)
