"""Going on with an answer that the limit on output tokens cut short."""

from collections.abc import Awaitable, Callable, Sequence

from perdure.core.errors import OutputTruncated
from perdure.core.messages import Message
from perdure.runtime.agent import prompt
from perdure.runtime.agent.joiner import ContinuationJoiner
from perdure.runtime.agent.stream import AnswerStream
from perdure.runtime.models.attempt import StreamSink
from perdure.runtime.models.model import Reply

MAX_PARTS = 100
MAX_STALLS = 3
AskForReply = Callable[[str, StreamSink, Sequence[Message]], Awaitable[Reply]]
"""Gets the reply of that name, to the conversation with these messages added."""


async def continue_reply(ask: AskForReply, name: str, reply: Reply, stream: AnswerStream) -> Reply:
    """Ask for the rest of a cut answer, and return it joined.

    Any other reply comes back as it is.
    """
    number = 1
    stalls = 0
    while reply.cut and not reply.message.calls:
        number += 1
        if number > MAX_PARTS or stalls == MAX_STALLS:
            why = "its last parts added nothing" if stalls else f"it has {MAX_PARTS} parts"
            raise OutputTruncated(f"The answer is not complete, and {why}.")
        text = reply.message.text
        added = prompt.build_continuation_request(text) if text.strip() else []
        part = await ask(f"{name}/part/{number}", _ContinuationSink(stream, text), added)
        if part.message.calls:
            return part
        joiner = ContinuationJoiner(text, is_data=stream.is_data)
        new = joiner.feed(part.message.text) + joiner.close()
        stalls = 0 if new.strip() else stalls + 1
        reply = Reply(
            message=Message(role="assistant", text=text + new),
            reasoning=reply.reasoning + part.reasoning,
            cut=part.cut if joiner.has_joined else part.cut or "model",
        )
    return reply


class _ContinuationSink:
    """The `StreamSink` of one continuation. A failed attempt takes back only its own text."""

    def __init__(self, stream: AnswerStream, earlier: str) -> None:
        self.step = stream.step
        self._stream = stream
        self._earlier = earlier
        self._is_data = stream.is_data
        self._joiner = ContinuationJoiner(earlier, is_data=self._is_data)
        self._has_added = False
        stream.resume_after(earlier)

    async def on_delta(self, text: str, reasoning: str, /) -> None:
        new = self._joiner.feed(text)
        self._has_added |= bool(new)
        await self._stream.on_delta(new, reasoning)

    def flush(self) -> None:
        self._stream.emit_text(self._joiner.close())

    def discard(self, reason: str, *, inherited: bool = False) -> None:
        if self._has_added or inherited:
            self._stream.discard(reason, inherited=True)
            self._stream.emit_text(self._earlier)
        self._joiner = ContinuationJoiner(self._earlier, is_data=self._is_data)
        self._has_added = False
