"""Server-sent events. A stream holds no database connection, and closing it cancels nothing."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Self

from fastapi import Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Receive, Scope, Send

from perdure.core.errors import Invalid, Unauthenticated
from perdure.core.events import LAST_EVENTS, LoggedEvent
from perdure.core.records import ENDED, Execution
from perdure.engine.bus.buffers import SMALL_BYTES, ReaderBuffer
from perdure.engine.bus.feeds import Stopping
from perdure.http import views
from perdure.http.routing import LongLivedResponse
from perdure.http.views import Audience, View
from perdure.services import Services

EncodeError = Callable[[str, str], bytes]
"""A function that makes an error frame of a code and a message, for clients that cannot resume."""
OnLeave = Callable[[], Awaitable[object]]
_KEEP_ALIVE = ServerSentEvent(comment="keep-alive", sep="\n").encode()


class Stream:
    """One reader of an execution's feed, from before its row is read until the response ends."""

    def __init__(self, services: Services, execution_id: str) -> None:
        self._services = services
        self._execution_id = execution_id
        self._held = ExitStack()
        self._feed = self._held.enter_context(services.bus.feeds.open(execution_id))
        self._reader = ReaderBuffer(services.bus.feeds.buffers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def call_at_end(self, callback: Callable[[], object]) -> None:
        """Call this when the stream has ended, however that came about."""
        self._held.callback(callback)

    def respond(self, execution: Execution, after: int, view: View, audience: Audience) -> Response:
        """Respond with the events after that id, as server-sent events."""
        if execution.status in ENDED and after >= execution.last_event_id:
            return Response(status_code=204)  # which stops a browser from reconnecting
        if after > execution.last_event_id:
            raise Invalid(f"There is no event {after}. The latest is {execution.last_event_id}.")
        self._feed.advance(execution.last_event_id)

        def choose(events: list[LoggedEvent]) -> list[LoggedEvent]:
            return views.select_visible(views.select_view(events, view), audience)

        return self.send(execution, _encode_frames(self._read_batches(after), choose))

    def replay(self) -> AsyncIterator[list[LoggedEvent]]:
        """Read the whole log, for a stream that was opened after the execution's row was read."""
        self._services.bus.feeds.refresh(self._execution_id)
        return self._read_batches(0)

    async def _read_batches(self, after: int) -> AsyncIterator[list[LoggedEvent]]:
        while events := await self._feed.read(after, self._reader):
            after = events[-1].id
            is_last = events[-1].type in LAST_EVENTS
            yield events
            events.clear()  # whoever still refers to it must not keep a large batch in memory
            self._reader.release()
            if is_last:
                return

    def send(
        self,
        execution: Execution,
        frames: AsyncGenerator[bytes],
        encode_error: EncodeError | None = None,
        on_leave: OnLeave | None = None,
    ) -> Response:
        """Respond with these frames.

        `encode_error` makes the last one if the server stops, or the key dies, before the end.
        `on_leave` is awaited if the client closes the connection first.
        """
        headers = {"location": f"/v1/executions/{execution.id}"}
        headers["cache-control"] = "no-store, no-transform"  # a proxy that compresses also buffers
        response = _StreamResponse(
            frames, headers=headers, ping=self._services.settings.keep_alive_seconds
        )
        response.held = self._held.pop_all()
        response.frames = frames
        response.reader = self._reader
        response.execution_id = execution.id
        response.encode_error = encode_error
        response.on_leave = on_leave
        return response


def send_frames(services: Services, frames: AsyncGenerator[bytes]) -> Response:
    """Respond with server-sent events that belong to no execution."""
    headers = {"cache-control": "no-store, no-transform"}
    response = _StreamResponse(frames, headers=headers, ping=services.settings.keep_alive_seconds)
    response.held = ExitStack()
    response.frames = frames
    response.reader = ReaderBuffer(services.bus.feeds.buffers)
    response.encode_error = None
    return response


class _StreamResponse(EventSourceResponse, LongLivedResponse):
    """A response that sends by itself.

    The library's four tasks and their scopes take 25 KB a stream.
    """

    frames: AsyncGenerator[bytes]
    reader: ReaderBuffer
    execution_id: str
    encode_error: EncodeError | None
    on_leave: OnLeave | None = None
    _is_mid_frame = False
    _has_left = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.held:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            last = b""
            try:
                await self._send_frames(receive, send)
            except Stopping:
                cause = f"The server is stopping. The execution {self.execution_id} goes on."
                last = self.encode_error("server_stopping", cause) if self.encode_error else b""
            except Unauthenticated as error:  # others reconnect, and are told then
                last = self.encode_error(error.code, error.message) if self.encode_error else b""
            # A client discards a frame that the stream ends in, and resumes from the one before.
            await send({"type": "http.response.body", "body": b"" if self._is_mid_frame else last})

    async def _send_frames(self, receive: Receive, send: Send) -> None:
        """Send the frames until they end, or the client goes."""
        try:
            async with self.request.while_valid(), asyncio.timeout(None) as gone:
                watching = asyncio.create_task(self._watch(receive, send, gone))
                self.reader.drop = partial(_expire, gone)
                try:
                    async for frame in self.frames:
                        await self._send_frame(frame, send)
                        del frame
                finally:
                    self.reader.release()
                    watching.cancel()
                    await self.frames.aclose()
        except TimeoutError:
            if not gone.expired():
                raise
            if self._has_left and self.on_leave:
                await self.on_leave()

    async def _send_frame(self, frame: bytes, send: Send) -> None:
        """Send it in slices, since the transport would buffer all that it is given."""
        self._is_mid_frame = True
        for start in range(0, len(frame), SMALL_BYTES):
            part = frame[start : start + SMALL_BYTES]
            await send({"type": "http.response.body", "body": part, "more_body": True})
            self.reader.note_sent(len(part))
        self._is_mid_frame = False

    async def _watch(self, receive: Receive, send: Send, gone: asyncio.Timeout) -> None:
        while True:
            try:
                async with asyncio.timeout(self.ping_interval):
                    if (await receive())["type"] == "http.disconnect":
                        self._has_left = True
                        return _expire(gone)
            except TimeoutError:
                if not self._is_mid_frame:
                    await send(
                        {"type": "http.response.body", "body": _KEEP_ALIVE, "more_body": True}
                    )


def _expire(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)


async def _encode_frames(
    batches: AsyncIterator[list[LoggedEvent]],
    choose: Callable[[list[LoggedEvent]], list[LoggedEvent]],
) -> AsyncGenerator[bytes]:
    async for events in batches:
        if chosen := choose(events):
            yield b"".join(
                [
                    b"id: %d\nevent: %s\ndata: %s\n\n" % (id, t.encode(), data)
                    for id, t, data in chosen
                ]
            )
            chosen.clear()
