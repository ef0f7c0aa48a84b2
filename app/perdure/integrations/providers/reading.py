"""Passing a draft on as it grows, within its deadlines, and judging whether it is a reply."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.config.models import ModelConfig
from perdure.core.messages import Message
from perdure.integrations.providers import endings
from perdure.integrations.providers.deadlines import Deadlines
from perdure.integrations.providers.draft import ReplyDraft
from perdure.integrations.providers.thinking import ThinkSplitter
from perdure.runtime.models.model import ModelFault, OnDelta, Reply, RequestReport


class ReplyReader:
    def __init__(self, draft: ReplyDraft, hear: OnDelta, config: ModelConfig) -> None:
        timeouts = config.timeouts
        if not config.stream:  # its first event is the whole reply
            timeouts = timeouts.model_copy(update={"first_event": 2 * timeouts.total})
        self._draft = draft
        self._hear = hear
        self._deadlines = Deadlines(timeouts)
        self._think = ThinkSplitter(config.prefilled_think)
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @asynccontextmanager
    async def reading(self, receipt: RequestReport) -> AsyncIterator[None]:
        try:
            async with self._deadlines.enforced():
                yield
        finally:
            usage = self._draft.usage
            receipt.usage = usage if usage and usage.tokens else None  # zeros are a stand-in
            receipt.finish_reason = self._draft.finish_reason
            receipt.first_event_seconds = self._deadlines.first_event_seconds

    def keep_alive(self) -> None:
        """Take it that the model is at work, though the draft has not grown."""
        if not self._draft.finish_reason:
            self._deadlines.alive()

    async def pass_on(self) -> None:
        """The draft has made progress."""
        draft = self._draft
        self._deadlines.progress()
        if draft.text or draft.reasoning:
            text, thought = self._think.feed("".join(draft.text))
            reasoning = "".join(draft.reasoning) + thought
            draft.text = []
            draft.reasoning = []
            self._deadlines.paused = True
            await self._say(text, reasoning)
            self._deadlines.progress()
        if draft.finish_reason:
            self._deadlines.whole()

    async def finish(self) -> Reply:
        draft = self._draft
        draft.finish()
        await self._say(*self._think.close())
        text = _whole_characters("".join(self._text))
        calls = draft.finished_calls()
        reasoning = _whole_characters("".join(self._reasoning))
        reason = draft.finish_reason or ""
        endings.check_reason(reason, draft.refusal)
        if not reason and not (draft.done and (text.strip() or calls)):
            raise ModelFault("The reply ended before it was complete.", retryable=True)
        is_cut = draft.cut or endings.is_cut(reason)
        if not (calls or is_cut):
            if self._think.is_open:
                raise ModelFault("The reply ended inside its <think> block.", retryable=True)
            endings.check_answer(reason, text, reasoning)
        return Reply(
            message=Message(role="assistant", text=text, calls=calls, opaque=draft.opaque),
            reasoning=reasoning,
            cut="model" if is_cut else None,
        )

    async def _say(self, text: str, reasoning: str) -> None:
        if text:
            self._text.append(text)
        if reasoning:
            self._reasoning.append(reasoning)
        if text or reasoning:
            await self._hear(text, reasoning)


def _whole_characters(text: str) -> str:
    """Rejoin any surrogate pair that was split between two deltas."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
