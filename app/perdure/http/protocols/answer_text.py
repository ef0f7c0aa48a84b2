"""Following an answer's text, for a protocol that cannot take text back.

A model's words before a call are not its answer, but nothing tells them apart until the call
comes. Most are short and in its first reply, so the start of that reply is held back for a moment.
Any that were sent all the same end with a `Break`, and the answer begins after it.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from enum import Enum

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import Execution

HELD_SECONDS = 1.0
HELD_CHARS = 240


class Break(Enum):
    """The end of text that has been sent, and is not a part of the answer."""

    ASIDE = "aside"
    """It is whole, and came before a call or new guidance."""
    WITHDRAWN = "withdrawn"
    """It was cut off, and the answer does not go on from it."""


class AnswerText:
    """The text that may be sent, as an execution's events come."""

    def __init__(self, *, is_live: bool, holds_start: bool = False) -> None:
        """If it is not live, all of the answer waits for the end."""
        self._is_live = is_live
        self._is_holding = holds_start
        self._sent: list[str] = []
        self._fresh: list[str] = []
        self._is_stalled = False
        """A try failed after its text was sent. Only the end shows whether the next one agrees."""

    @property
    def holds_text(self) -> bool:
        return bool(self._fresh)

    def read(self, event: Json) -> Iterator[str | Break]:
        """Take in an event. New text waits for `flush`, since a reset may follow in its batch."""
        if event["type"] == "action.finished":
            self._is_holding = False
        elif not (self._is_live and event.get("answer")):
            return
        elif event["type"] == "text.delta" and not self._is_stalled:
            self._fresh.append(event["delta"])
        elif event["type"] == "stream.reset":
            if self._sent and event["reason"] in ("action_calls", "guidance"):
                yield from self.flush()
                yield Break.ASIDE
                self._sent = []
            self._fresh = []
            self._is_stalled = bool(self._sent)

    def flush(self, *, even_if_held: bool = False) -> Iterator[str]:
        """Yield the text that has come, unless it is a start that is still held back."""
        text = "".join(self._fresh)
        if text and (even_if_held or not self._is_holding or len(text) > HELD_CHARS):
            self._is_holding = False
            self._fresh = []
            self._sent.append(text)
            yield text

    def finish(self, answer: str) -> Iterator[str | Break]:
        """Yield what the answer has beyond the text that was sent."""
        sent = "".join(self._sent)
        if not answer.startswith(sent):
            yield Break.WITHDRAWN
            sent = ""
        if answer != sent:
            yield answer[len(sent) :]


async def follow_text(
    batches: AsyncIterator[list[LoggedEvent]], text: AnswerText, *, by_event: bool = False
) -> AsyncGenerator[str | Break | Execution]:
    """Yield the text as it comes, and at last the execution, whose answer `text.finish` takes.

    With `by_event`, the pieces are the same whenever the log is read.
    """
    loop = asyncio.get_running_loop()
    deadline = None
    reading = None
    try:
        while True:
            if text.holds_text:
                deadline = deadline or loop.time() + HELD_SECONDS
                reading = asyncio.ensure_future(anext(batches))
                await asyncio.wait([reading], timeout=deadline - loop.time())
                for piece in () if reading.done() else text.flush(even_if_held=True):
                    yield piece
                batch = await reading
            else:
                deadline = None
                batch = await anext(batches)
            for part in _read_batch(batch, text, by_event):
                yield part
            if batch[-1].type in LAST_EVENTS:
                yield Execution.model_validate(codec.loads(batch[-1].data)["execution"])
                return
    except StopAsyncIteration:  # the execution was deleted
        return
    finally:
        if reading:
            reading.cancel()


def _read_batch(
    batch: list[LoggedEvent], text: AnswerText, by_event: bool
) -> Iterator[str | Break]:
    for event in batch:
        if event.type in ("text.delta", "stream.reset", "action.finished"):
            yield from text.read(codec.loads(event.data))
            if by_event:
                yield from text.flush()
    if batch[-1].type not in LAST_EVENTS:
        yield from text.flush()
