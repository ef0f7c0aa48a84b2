"""Passing a draft on as it grows, within its deadlines, and judging whether it is a reply."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.config.models import Timeouts
from perdure.providers.deadlines import Deadlines
from perdure.providers.draft import Draft
from perdure.providers.thinking import ThinkSplitter
from perdure.runtime.core.messages import Message
from perdure.runtime.models.model import Hear, ModelFault, Receipt, Reply

_STOPPED = frozenset({"stop", "end_turn", "stop_sequence", "completed", "eos", "eos_token"})
_CALLING = frozenset({"tool_calls", "tool_use", "function_call"})


class ReplyReader:
    def __init__(self, draft: Draft, hear: Hear, timeouts: Timeouts) -> None:
        self._draft, self._hear, self._deadlines = draft, hear, Deadlines(timeouts)
        self._think = ThinkSplitter()
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @asynccontextmanager
    async def reading(self, receipt: Receipt) -> AsyncIterator[None]:
        try:
            async with self._deadlines.enforced():
                yield
        finally:
            receipt.usage, receipt.finish_reason = self._draft.usage, self._draft.finish_reason
            receipt.first_event_seconds = self._deadlines.first_event_seconds

    async def pass_on(self) -> None:
        """The draft has made progress."""
        draft = self._draft
        self._deadlines.progress()
        if draft.text or draft.reasoning:
            text, thought = self._think.feed("".join(draft.text))
            reasoning = "".join(draft.reasoning) + thought
            draft.text, draft.reasoning = [], []
            self._deadlines.paused = True
            await self._say(text, reasoning)
            self._deadlines.progress()

    async def finish(self) -> Reply:
        draft = self._draft
        draft.finish()
        await self._say(*self._think.close())
        text, calls = _whole_characters("".join(self._text)), draft.finished_calls()
        reason = (draft.finish_reason or "").lower()
        if not reason and not (draft.done and (text or calls)):
            raise ModelFault("The reply ended before it was complete.", may_pass=True)
        if not (calls or draft.cut or reason in _STOPPED) and (reason in _CALLING or not text):
            lacks = "no call" if text else "nothing"
            raise ModelFault(f"The reply finished as {reason!r} with {lacks} in it.", may_pass=True)
        return Reply(
            message=Message(role="assistant", text=text, calls=calls, opaque=draft.opaque),
            reasoning=_whole_characters("".join(self._reasoning)),
            cut="model" if draft.cut else None,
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
