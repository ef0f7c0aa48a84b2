"""Reading one successful HTTP response into a reply."""

import httpx

from perdure.outbound.http import chunks, read_up_to
from perdure.providers.deadlines import Deadlines
from perdure.providers.sse import DONE, EventSplitter
from perdure.providers.thinking import ThinkSplitter
from perdure.providers.wire import Decoder
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.messages import Message
from perdure.runtime.models.model import Hear, ModelFault, Reply

MAX_REPLY_BYTES = 256 << 20
"""On the wire, where each token comes wrapped in about 200 bytes."""


class ReplyReader:
    def __init__(self, decoder: Decoder, hear: Hear, deadlines: Deadlines) -> None:
        self._decoder, self._hear, self._deadlines = decoder, hear, deadlines
        self._think = ThinkSplitter()
        self._text: list[str] = []
        self._reasoning: list[str] = []

    async def read(self, response: httpx.Response) -> None:
        try:
            if response.headers.get("content-type", "").startswith("application/json"):
                await self._read_whole(response)
            else:
                await self._read_stream(response)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            message = (
                f"The reply is not in the provider's format ({type(error).__name__}: {error})."
            )
            raise ModelFault(message, may_pass=True) from None

    async def finish(self, author: str) -> Reply:
        decoder = self._decoder
        await self._pass_on(*self._think.close())
        text, calls = _whole_characters("".join(self._text)), decoder.finished_calls()
        if decoder.finish_reason is None and not (decoder.done and (text or calls)):
            raise ModelFault("The reply ended before it was complete.", may_pass=True)
        message = Message(
            role="assistant", text=text, calls=calls, opaque=decoder.opaque(), author=author
        )
        reasoning = _whole_characters("".join(self._reasoning))
        return Reply(message=message, reasoning=reasoning, cut="model" if decoder.cut else None)

    async def _read_whole(self, response: httpx.Response) -> None:
        body, whole = await read_up_to(response, MAX_REPLY_BYTES)
        if not whole:
            raise _too_large()
        if body.lstrip().startswith((b"data:", b"event:")):  # a stream under the wrong type
            splitter = EventSplitter()
            await self._take(splitter.feed(body) + splitter.close())
            return
        self._deadlines.progress()
        self._decoder.on_whole(codec.loads(body))
        self._decoder.done = True
        await self._take([])

    async def _read_stream(self, response: httpx.Response) -> None:
        splitter, size = EventSplitter(), 0
        async for chunk in chunks(response):
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise _too_large()
            if events := splitter.feed(chunk):  # a keep-alive comment is not progress
                await self._take(events)
            if self._decoder.done:
                return
        await self._take(splitter.close())

    async def _take(self, events: list[Json]) -> None:
        decoder, progress = self._decoder, False
        for event in events:
            if event is DONE:
                decoder.done = True
            elif isinstance(event, dict) and event.get("type") != "ping":
                decoder.on_event(event)
                progress = True
        if progress:
            self._deadlines.progress()
        if decoder.text or decoder.reasoning:
            text, thought = self._think.feed("".join(decoder.text))
            reasoning = "".join(decoder.reasoning) + thought
            decoder.text, decoder.reasoning = [], []
            self._deadlines.paused = True
            await self._pass_on(text, reasoning)
            self._deadlines.progress()

    async def _pass_on(self, text: str, reasoning: str) -> None:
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


def _too_large() -> ModelFault:
    return ModelFault(f"The reply is larger than {MAX_REPLY_BYTES} bytes.", may_pass=False)
