"""What an action may use of its execution during one try.

TRY/question/N/asked    an inbox item that it opened while it ran
TRY/question/N          that item, once it was resolved or withdrawn
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Unpack

from perdure.core.authority import Approvers, demands_of
from perdure.core.codec import Json
from perdure.core.events import Event, InboxResolved
from perdure.core.records import ActionRecord, Artifact, InboxItem, InboxKind, Isolation
from perdure.runtime.durable import inbox
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.durable.run import Run
from perdure.runtime.workspace.workspace import Workspace


class ActionContext:
    def __init__(
        self,
        run: Run,
        tenant: str,
        workspace: Workspace,
        record: ActionRecord,
        name: str,
        traceparent: str | None,
    ) -> None:
        self.tenant = tenant
        self.workspace = workspace
        self.record = record
        self.traceparent = traceparent
        self.execution_id = run.journal.execution_id
        self._run = run
        self._journal = run.journal
        self._name = name
        self.approvers: Sequence[Approvers | None] = ()
        """The action's, which also hold for the approvals that it asks for while it runs."""
        self.isolation: Isolation | None = None
        self.artifacts: list[Artifact] = []
        self.changes: list[StagedChange[dict[str, Json]]] = []
        """They commit with the call's record, and what they give is added to its result."""
        self.retry_after: float | None = None
        """The seconds that a failed try asked to wait before the next."""
        self.timer: asyncio.Timeout | None = None
        self._asking = 0
        self._left = 0.0
        self._questions = count(1)
        self._open: dict[str, InboxItem] = {}
        self._is_closed = False
        for number in self._questions:  # whatever asked these died with its worker
            if (asked := self._journal.get(f"{name}/question/{number}/asked")) is None:
                self._questions = count(number)
                break
            if self._journal.get(f"{name}/question/{number}") is None:
                self._withdraw(f"{name}/question/{number}", InboxItem.model_validate(asked))

    @property
    def holder(self) -> object:
        """Stands for this worker's stretch of the execution."""
        return self._run

    @property
    def source(self) -> Json:
        return {"execution": self.execution_id, "action_call": self.record.id}

    def at_end(self, release: Callable[[], None]) -> None:
        """Called when the execution ends, or leaves this worker."""
        self._run.at_end(release)

    def emit(self, event: Event) -> None:
        if not self._is_closed:
            event.step = self.record.step
            self._journal.emit(event)

    async def ask(
        self, kind: InboxKind, timeout: float, **details: Unpack[inbox.ItemDetails]
    ) -> InboxItem:
        """Something live waits for the answer, so the execution keeps its worker meanwhile."""
        name = f"{self._name}/question/{next(self._questions)}"
        item = inbox.build_item(self.execution_id, name, kind, self.record.step, timeout, **details)
        if kind == "approval":
            item = item.model_copy(update=demands_of(self.approvers))
        if self._is_closed:
            return item.model_copy(update={"status": "cancelled"})
        self._open[name] = inbox.open_item(self._journal, name, item)
        try:
            with self._clock_stopped():
                while (mail := self._run.take(item.id)) is None:
                    await self._run.expect(item.id)
        except asyncio.CancelledError:
            if self._open.pop(name, None) and not self._run.stopping:
                self._withdraw(name, item)
            raise
        item = InboxItem.model_validate(mail.body)
        if self._open.pop(name, None):
            self._journal.record(name, item)
            self._journal.emit(InboxResolved(step=item.step, item=item))
        await self._journal.commit()  # a fenced worker must not pass an approval on
        return item

    def close(self) -> None:
        self._is_closed = True
        while self._open and not self._run.stopping:
            self._withdraw(*self._open.popitem())

    def _withdraw(self, name: str, item: InboxItem) -> None:
        self._journal.record(name, inbox.withdraw(self._journal, item), "note")

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """The time that people take does not count against the action's time-out."""
        timer = self.timer
        now = asyncio.get_running_loop().time
        if timer and (when := timer.when()) is not None and not timer.expired():
            self._left = when - now()
            timer.reschedule(None)
        self._asking += 1
        try:
            yield
        finally:
            self._asking -= 1
            if self._left and not self._asking and self.timer and not self.timer.expired():
                self.timer.reschedule(now() + self._left)


def merged(result: Json, additions: Sequence[dict[str, Json]]) -> Json:
    for addition in filter(None, additions):
        result = result | addition
    return result
