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
    """The reader of one draft, from its first event to a checked reply."""

    def __init__(self, draft: ReplyDraft, on_delta: OnDelta, config: ModelConfig) -> None:
        timeouts = config.timeouts
        if not config.stream:  # its first event is the whole reply
            timeouts = timeouts.model_copy(update={"first_event": 2 * timeouts.total})
        self._draft = draft
        self._on_delta = on_delta
        self._deadlines = Deadlines(timeouts)
        self._think = ThinkSplitter(config.prefilled_think)
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @asynccontextmanager
    async def enforce_deadlines(self, report: RequestReport) -> AsyncIterator[None]:
        """Enforce the deadlines within, and then fill in the report."""
        try:
            async with self._deadlines.enforce():
                yield
        finally:
            usage = self._draft.usage
            report.usage = usage if usage and usage.tokens else None  # zeros are a stand-in
            report.finish_reason = self._draft.finish_reason
            report.first_event_seconds = self._deadlines.first_event_seconds

    def keep_alive(self) -> None:
        """Take it that the model is at work, though the draft has not grown."""
        if not self._draft.finish_reason:
            self._deadlines.note_alive()

    async def forward(self) -> None:
        """Note that the draft has made progress, and forward its new text."""
        draft = self._draft
        self._deadlines.note_progress()
        if draft.text or draft.reasoning:
            text, thought = self._think.feed("".join(draft.text))
            reasoning = "".join(draft.reasoning) + thought
            draft.text = []
            draft.reasoning = []
            self._deadlines.paused = True
            await self._emit(text, reasoning)
            self._deadlines.note_progress()
        if draft.finish_reason:
            self._deadlines.note_whole()

    async def finish(self) -> Reply:
        draft = self._draft
        draft.finish()
        await self._emit(*self._think.close())
        text = _rejoin_surrogates("".join(self._text))
        calls = draft.build_calls()
        reasoning = _rejoin_surrogates("".join(self._reasoning))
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

    async def _emit(self, text: str, reasoning: str) -> None:
        if text:
            self._text.append(text)
        if reasoning:
            self._reasoning.append(reasoning)
        if text or reasoning:
            await self._on_delta(text, reasoning)


def _rejoin_surrogates(text: str) -> str:
    """Rejoin any surrogate pair that was split between two deltas."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
