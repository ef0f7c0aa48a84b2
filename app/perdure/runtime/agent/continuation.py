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
Ask = Callable[[str, StreamSink, Sequence[Message]], Awaitable[Reply]]
"""Gets the reply of that name, to the conversation with these messages added."""


async def continued(ask: Ask, name: str, reply: Reply, stream: AnswerStream) -> Reply:
    """The reply with all its parts. One that is not a cut answer comes back as it is."""
    number = 1
    stalls = 0
    while reply.cut and not reply.message.calls:
        if (number := number + 1) > MAX_PARTS or stalls == MAX_STALLS:
            why = "its last parts added nothing" if stalls else f"it has {MAX_PARTS} parts"
            raise OutputTruncated(f"The answer is not complete, and {why}.")
        text = reply.message.text
        added = prompt.going_on(text) if text.strip() else []
        part = await ask(f"{name}/part/{number}", _Continuation(stream, text), added)
        if part.message.calls:
            return part
        seam = ContinuationJoiner(text, is_data=stream.is_data)
        new = seam.feed(part.message.text) + seam.close()
        stalls = 0 if new.strip() else stalls + 1
        reply = Reply(
            message=Message(role="assistant", text=text + new),
            reasoning=reply.reasoning + part.reasoning,
            cut=part.cut if seam.has_joined else part.cut or "model",
        )
    return reply


class _Continuation:
    """The audience of one continuation. A failed attempt takes back only its own text."""

    def __init__(self, stream: AnswerStream, earlier: str) -> None:
        self.step = stream.step
        self._stream = stream
        self._earlier = earlier
        self._is_data = stream.is_data
        self._seam = ContinuationJoiner(earlier, is_data=self._is_data)
        self._has_added = False
        stream.go_on_from(earlier)

    async def hear(self, text: str, reasoning: str, /) -> None:
        new = self._seam.feed(text)
        self._has_added |= bool(new)
        await self._stream.hear(new, reasoning)

    def flush(self) -> None:
        self._stream.say(self._seam.close())

    def discard(self, reason: str, *, inherited: bool = False) -> None:
        if self._has_added or inherited:
            self._stream.discard(reason, inherited=True)
            self._stream.say(self._earlier)
        self._seam = ContinuationJoiner(self._earlier, is_data=self._is_data)
        self._has_added = False
