"""Server-sent events. A stream holds no database connection, and closing it cancels nothing."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from typing import Self

from fastapi import Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send

from perdure.api import views
from perdure.api.routing import Lasting
from perdure.api.views import View
from perdure.bus.feeds import Feed
from perdure.runtime.core.errors import Invalid, Unauthenticated
from perdure.runtime.core.events import LAST_EVENTS
from perdure.runtime.core.records import ENDED, Execution
from perdure.services.services import Services
from perdure.store.log import Logged

LastWords = Callable[[str, str], bytes]
"""Makes an error frame of a code and a message, for clients that cannot resume."""


class Stream:
    """Follows an execution's feed from before its row is read, until the response has ended."""

    def __init__(self, services: Services, execution_id: str) -> None:
        self._services, self._held = services, ExitStack()
        self._feed = self._held.enter_context(services.bus.feeds.open(execution_id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def respond(
        self, execution: Execution, after: int, view: View, public: bool = False
    ) -> Response:
        if execution.status in ENDED and after >= execution.last_event_id:
            return Response(status_code=204)  # which stops a browser from reconnecting
        if after > execution.last_event_id:
            raise Invalid(f"There is no event {after}. The latest is {execution.last_event_id}.")
        self._feed.advance(execution.last_event_id)

        def choose(events: list[Logged]) -> list[Logged]:
            events = views.in_view(events, view)
            return views.public(events) if public else events

        return self.send(execution, _frames(_batches(self._feed, after), choose))

    def replay(self) -> AsyncIterator[list[Logged]]:
        """The whole log, for a stream that was opened after the execution's row was read."""
        self._feed.refresh()
        return _batches(self._feed, 0)

    def send(
        self, execution: Execution, frames: AsyncIterator[bytes], if_cut: LastWords | None = None
    ) -> Response:
        """`if_cut` makes the last frame if the server stops, or the key dies, before the end."""
        headers = {"location": f"/v1/executions/{execution.id}"}
        headers["cache-control"] = "no-store, no-transform"  # a proxy that compresses also buffers
        response = _Response(
            frames,
            headers=headers,
            sep="\n",
            ping=self._services.settings.keep_alive_seconds,
            ping_message_factory=lambda: ServerSentEvent(comment="keep-alive", sep="\n"),
        )
        response.held = self._held.pop_all()
        if if_cut:
            response.explain_a_cut(execution.id, frames, if_cut)
        return response


class _Response(EventSourceResponse, Lasting):
    _if_cut: LastWords | None = None
    _execution_id = ""

    def explain_a_cut(self, id: str, frames: AsyncIterator[bytes], if_cut: LastWords) -> None:
        async def to_the_end() -> AsyncIterator[bytes]:
            async for frame in frames:
                yield frame
            self._if_cut = None

        self.body_iterator, self._if_cut, self._execution_id = to_the_end(), if_cut, id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def closing(message: Message) -> None:
            if self._if_cut and message.get("more_body") is False:
                cause = f"The server is stopping. The execution {self._execution_id} goes on."
                message = {**message, "body": self._if_cut("server_stopping", cause)}
            await send(message)

        try:
            with self.held:
                async with self.call.while_valid():
                    await super().__call__(scope, receive, closing if self._if_cut else send)
        except Unauthenticated as error:
            if self.active:  # others reconnect, and are told then
                last = self._if_cut(error.code, error.message) if self._if_cut else b""
                await send({"type": "http.response.body", "body": last, "more_body": False})


async def _batches(feed: Feed, after: int) -> AsyncIterator[list[Logged]]:
    while events := await feed.read(after):
        yield events
        if events[-1].type in LAST_EVENTS:
            return
        after = events[-1].id


async def _frames(
    batches: AsyncIterator[list[Logged]], choose: Callable[[list[Logged]], list[Logged]]
) -> AsyncIterator[bytes]:
    async for events in batches:
        if chosen := choose(events):
            yield b"".join(
                [
                    b"id: %d\nevent: %s\ndata: %s\n\n" % (id, t.encode(), data)
                    for id, t, data in chosen
                ]
            )
