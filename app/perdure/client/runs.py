"""Following and steering one execution."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Generic, Literal, TypeVar, cast
from uuid import uuid4

from pydantic import TypeAdapter

from perdure.client.answer import Answer, Update
from perdure.client.connection import Connection, build_path, drop_none
from perdure.client.errors import ExecutionCancelled, ExecutionFailed, TimedOut
from perdure.client.functions import LocalAction
from perdure.client.records import Event, Execution, HeldSecrets, InboxItem, ModelRequest, Token
from perdure.client.resources import AsyncInbox
from perdure.client.serving import serve

T = TypeVar("T")
View = Literal["all", "delta", "instant"]


class AsyncRun(Generic[T]):
    """A handle on one execution. Dropping it, or a time-out, never cancels the execution."""

    def __init__(
        self,
        connection: Connection,
        id: str,
        shape: TypeAdapter[T] | None,
        served: Iterable[LocalAction],
    ) -> None:
        self.id = id
        self._connection = connection
        self._shape = shape
        self._served = {action.name: action for action in served}
        self._inbox = AsyncInbox(connection)
        self._called_items: set[str] = set()

    async def get(self) -> Execution:
        return await self._send("GET")

    async def stream(
        self, *, type: View = "all", until_waiting: bool = False
    ) -> AsyncGenerator[Update]:
        """Yield updates from the first event to the last, or until only others can move it on.

        The `type` `delta` has only the text, and `instant` has the fields and the progress.
        """
        if type == "delta" and self._served:
            raise ValueError("The type delta has no calls, so it cannot serve functions.")
        # A call in the past may be answered further on, so none is served before the present.
        present_id = (await self.get()).last_event_id if self._served or until_waiting else 0
        answer = Answer()
        calls: dict[str, InboxItem] = {}
        async with aclosing(self._connection.events(self.id, type)) as events:
            async for event in events:
                self._note_calls(event, calls)
                yield answer.apply(event)
                if event.id < present_id:
                    continue
                while calls:
                    item = calls.pop(next(iter(calls)))
                    await serve(
                        self._inbox, item.id, self._served[str(item.action)], self._called_items
                    )
                if until_waiting and event.type == "execution.waiting":
                    now = await self.get()
                    if now.status == "waiting" and now.last_event_id == event.id:
                        return

    async def wait(self, timeout: float | None = None) -> Execution:
        """Wait until it has ended, or waits for something other than a served function."""
        return await self._follow(timeout, until_waiting=True)

    async def result(self, timeout: float | None = None) -> T:
        """Return the declared output, or else the text. It waits through approvals."""
        execution = await self._follow(timeout, until_waiting=False)
        if execution.status == "cancelled":
            raise ExecutionCancelled(execution)
        if execution.status == "failed":
            raise ExecutionFailed(execution)
        if self._shape:
            return self._shape.validate_python(execution.data, strict=False)
        return cast(T, execution.text if execution.data is None else execution.data)

    async def cancel(self, *, force: bool = False) -> Execution:
        """Cancel it. Unless it is forced, a workflow goes on until it has undone its writes."""
        path = build_path("executions", self.id, "cancel")
        query = {"force": force or None}
        return await self._connection.request_record(Execution, "POST", path, query=query)

    async def signal(self, name: str, value: Any = None) -> Execution:
        """Send a signal to a flow or a workflow."""
        return await self._send("POST", "signals", body={"name": name, "value": value})

    async def guide(self, text: str) -> Execution:
        """Give guidance to a running agent or task, which gets it at its next turn."""
        return await self._send("POST", "guidance", body={"text": text})

    async def rate(self, score: float, comment: str | None = None) -> Execution:
        """Rate the answer from -1 to 1, in place of any earlier rating."""
        return await self._send("POST", "feedback", body={"score": score, "comment": comment})

    async def renew_secrets(self, /, **secrets: str) -> list[str]:
        """Replace some of its secrets before it ends, and return the names of all that it holds."""
        path = build_path("executions", self.id, "secrets")
        body = {"secrets": secrets}
        return (await self._connection.request_record(HeldSecrets, "PUT", path, body)).names

    async def seal(self) -> Execution:
        """Have a flow close, once it has finished what earlier signals start."""
        return await self._send("POST", "close")

    async def requests(self, step: str | None = None) -> list[ModelRequest]:
        """List what it sent to models, oldest first, or what one step did."""
        path = build_path("executions", self.id, "requests")
        return await self._connection.collect(ModelRequest, path, {"step": step}, None)

    async def fork(
        self,
        from_step: str | None = None,
        *,
        model: str | None = None,
        agent: str | None = None,
        repeat_writes: bool = False,
    ) -> "AsyncRun[T]":
        """Start a run that keeps the steps before that one, and this one's output and functions.

        With no step it begins anew. `agent`, such as `name@2`, takes the place of this one's.
        """
        body = {"model": model, "repeat_writes": repeat_writes}
        more = drop_none({"from_step": from_step, "agent": agent})
        return await self._start_derived("fork", body | more)

    async def retry(
        self,
        *,
        model: str | None = None,
        agent: str | None = None,
        repeat_writes: bool = False,
        in_session: bool = False,
        secrets: Mapping[str, str] | None = None,
    ) -> "AsyncRun[T]":
        """Fork a failed run, so that it goes on from where it failed.

        With `in_session` it takes the failed turn's place. It keeps the secrets that are left out.
        """
        body = {"model": model, "repeat_writes": repeat_writes}
        more = drop_none({"agent": agent, "in_session": in_session or None, "secrets": secrets})
        return await self._start_derived("retry", body | more)

    async def token(self, expires_in: float | None = None) -> str:
        """Make a token with which a browser can follow this execution's public events."""
        path = build_path("executions", self.id, "token")
        body = drop_none({"expires_in": expires_in})
        return (await self._connection.request_record(Token, "POST", path, body)).token

    async def _send(self, method: str, *verb: str, body: object = None) -> Execution:
        path = build_path("executions", self.id, *verb)
        key = uuid4().hex if body else None
        return await self._connection.request_record(
            Execution, method, path, body, idempotency_key=key
        )

    async def _start_derived(self, verb: str, body: dict[str, Any]) -> "AsyncRun[T]":
        execution = await self._send("POST", verb, body=body)
        return AsyncRun(self._connection, execution.id, self._shape, self._served.values())

    async def _follow(self, timeout: float | None, *, until_waiting: bool) -> Execution:
        try:
            async with asyncio.timeout(timeout) as deadline:
                async for update in self.stream(until_waiting=until_waiting):
                    last = update.event
                if last.is_last:
                    return Execution.model_validate(last.execution)
                return await self.get()
        except TimeoutError:
            if deadline.expired():
                raise TimedOut(self.id, timeout) from None
            raise  # a served function's own

    def _note_calls(self, event: Event, calls: dict[str, InboxItem]) -> None:
        if event.type == "inbox.opened":
            item = InboxItem.model_validate(event.item)
            if item.kind == "call" and item.action in self._served:
                calls[item.id] = item
        elif event.type == "inbox.resolved":
            calls.pop(event.item["id"], None)
        elif event.is_last:
            calls.clear()
