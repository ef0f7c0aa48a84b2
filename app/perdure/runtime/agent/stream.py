"""Turning a model's tokens into events, a batch at a time.

Tokens only pile up here. They are parsed and become events when the log is about to commit, so the
cost is per batch and not per token.
"""

from collections.abc import Iterable, Sequence

from perdure.core.events import Event, FieldDelta, FieldDone, ReasoningDelta, StreamReset, TextDelta
from perdure.runtime.agent.hooks import AgentHook
from perdure.runtime.durable.journal import Journal
from perdure.runtime.output.contract import OutputContract
from perdure.runtime.output.fields import (
    FieldPath,
    FieldUpdate,
    OutputReader,
    ParsedAnswer,
    build_updates,
)


class AnswerStream:
    """One model step's text and fields."""

    def __init__(
        self,
        journal: Journal,
        step: str,
        contract: OutputContract | None,
        answer: bool,
        hooks: Sequence[AgentHook],
    ) -> None:
        self.step = step
        self.is_data = contract is not None
        self._journal = journal
        self._contract = contract
        self._answer = answer
        self._hooks = hooks
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reader: OutputReader | None = None
        self._has_shown_text = False
        self._has_reasoned = False
        self._inherited = ""

    async def on_delta(self, text: str, reasoning: str, /) -> None:
        """Buffer the next piece of the reply, for the next commit."""
        if (text or reasoning) and not self._text and not self._reasoning:
            self._journal.before_commit(self.flush)
        if reasoning:
            self._reasoning.append(reasoning)
            self._has_reasoned = True
        if text:
            self._text.append(text)
            if not self._has_shown_text:
                # Waiting here gets the first token out before the rest compete for the CPU.
                self._has_shown_text = True
                await self._journal.commit()

    def flush(self) -> None:
        """Emit the buffered text, and the fields that it adds to."""
        self._flush_reasoning()
        if not self._text:
            return
        text = "".join(self._text)
        self._text = []
        self._send(TextDelta(step=self.step, answer=self._answer, delta=text))
        if self._contract:
            if self._reader is None:
                self._reader = self._contract.reader()
                self._reader.feed(self._inherited)
            self._emit(self._reader.feed(text))

    def emit_text(self, text: str) -> None:
        """Add text, and emit it now."""
        if text:
            self._text.append(text)
            self._has_shown_text = True
        self.flush()

    def resume_after(self, text: str) -> None:
        """Carry on after text that this worker, or an earlier one, has shown."""
        if self._reader is None:
            self._inherited = text
            self._has_shown_text = True

    def discard(self, reason: str, *, inherited: bool = False) -> None:
        """Withdraw what has been shown.

        Only a failed attempt's reasoning is withdrawn, since any other led to a reply.
        """
        self._flush_reasoning()
        if self._has_shown_text or inherited or (self._has_reasoned and reason == "model_failed"):
            self._send(StreamReset(step=self.step, answer=self._answer, reason=reason))
            for hook in self._hooks:
                hook.on_reset()
        self._text = []
        self._reader = None
        self._has_shown_text = False
        self._inherited = ""
        self._has_reasoned = False

    def read(self, text: str) -> list[ParsedAnswer]:
        """Close the reply, whose whole text this is. An earlier worker may have streamed it."""
        assert self._contract
        reader = self._reader
        if reader is None:
            reader = self._contract.reader()
            reader.feed(text)
        self._emit(reader.close())
        return reader.parsed_answers

    def restate(self, text: str, parsed: ParsedAnswer) -> None:
        """Replace the fields shown so far, which came from something else in the same text."""
        self.discard("restated", inherited=True)
        self._send(TextDelta(step=self.step, answer=self._answer, delta=text))
        self._emit(build_updates(parsed.data, FieldPath()))

    def _send(self, event: Event) -> None:
        self._journal.emit(event)

    def _flush_reasoning(self) -> None:
        if self._reasoning:
            self._send(ReasoningDelta(step=self.step, delta="".join(self._reasoning)))
            self._reasoning = []

    def _emit(self, updates: Iterable[FieldUpdate]) -> None:
        emit = self._send
        step = self.step
        answer = self._answer
        for (path, wildcard, segments), done, value in updates:
            where = {"path": path, "wildcard_path": wildcard, "segments": segments}
            if done:
                emit(FieldDone(step=step, answer=answer, value=value, **where))
                for hook in self._hooks:
                    hook.on_field(segments, value)
            else:
                emit(FieldDelta(step=step, answer=answer, delta=value, **where))
