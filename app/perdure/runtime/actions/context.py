"""What an action may use of its execution during one try.

TRY/question/N/asked    an inbox item that it opened while it ran
TRY/question/N          that item, once it was resolved or withdrawn
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Unpack

from perdure.core.authority import Approvers, combine_approvers
from perdure.core.codec import Json
from perdure.core.events import Event, InboxResolved
from perdure.core.records import ActionRecord, Artifact, InboxItem, InboxKind, Isolation
from perdure.runtime.actions.identity import Identity
from perdure.runtime.durable import inbox
from perdure.runtime.durable.journal import StagedChange
from perdure.runtime.durable.run import Run
from perdure.runtime.workspace.workspace import Workspace

_TOOL_WRITTEN = ("prompt", "url", "response_schema", "arguments")


class ActionContext:
    """An action's access to its execution: the workspace, events, and asking a person."""

    def __init__(
        self,
        run: Run,
        tenant: str,
        workspace: Workspace,
        record: ActionRecord,
        name: str,
        traceparent: str | None,
        resources: Mapping[str, object],
        identity: Identity,
    ) -> None:
        self.identity = identity
        self.tenant = tenant
        self.workspace = workspace
        self.record = record
        self.arguments = record.arguments
        """As they are sent, which includes the bound ones."""
        self.traceparent = traceparent
        self.resources = resources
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
        self.sign_in: InboxItem | None = None
        """What a person must answer before the next try, if this one was refused for that."""
        self.timer: asyncio.Timeout | None = None
        self._waiting_questions = 0
        self._seconds_left = 0.0
        self._question_numbers = count(1)
        self._open_items: dict[str, InboxItem] = {}
        self._is_closed = False
        for number in self._question_numbers:  # whatever asked these died with its worker
            opened = self._journal.get(f"{name}/question/{number}/asked")
            if opened is None:
                self._question_numbers = count(number)
                break
            if self._journal.get(f"{name}/question/{number}") is None:
                self._withdraw(f"{name}/question/{number}", InboxItem.model_validate(opened))

    @property
    def holder(self) -> object:
        """An object that identifies this worker's run of the execution."""
        return self._run

    @property
    def source(self) -> Json:
        """The `source` of whatever the call writes to the workspace."""
        return {"execution": self.execution_id, "action_call": self.record.id}

    @property
    def is_handed_over(self) -> bool:
        """Whether the try was stopped because its worker shuts down. The execution goes on."""
        return self._run.is_drained

    def at_end(self, release: Callable[[], None]) -> None:
        """Call `release` when the execution ends, or leaves this worker."""
        self._run.at_end(release)

    def emit(self, event: Event) -> None:
        """Emit an event under the call's step, unless the try is over."""
        if not self._is_closed:
            event.step = self.record.step
            self._journal.emit(event)

    async def ask(
        self, kind: InboxKind, timeout: float, **details: Unpack[inbox.ItemDetails]
    ) -> InboxItem:
        """Open an inbox item, and return it once it is resolved.

        Something live waits for the answer, so the execution keeps its worker meanwhile.
        """
        name = f"{self._name}/question/{next(self._question_numbers)}"
        item = inbox.build_item(self.execution_id, name, kind, self.record.step, timeout, **details)
        item = item.model_copy(
            update={field: self.identity.redact(getattr(item, field)) for field in _TOOL_WRITTEN}
        )
        if kind == "approval":
            item = item.model_copy(update=combine_approvers(self.approvers))
        if self._is_closed:
            return item.model_copy(update={"status": "cancelled"})
        item = inbox.open_item(self._journal, name, item)
        self._open_items[name] = item
        try:
            with self._pause_timeout():
                while (message := self._run.take(item.id)) is None:
                    await self._run.expect(item.id)
        except asyncio.CancelledError:
            if self._open_items.pop(name, None) and not self._run.stopping:
                self._withdraw(name, item)
            raise
        item = InboxItem.model_validate(message.body)
        if self._open_items.pop(name, None):
            self._journal.record(name, item)
            self._journal.emit(InboxResolved(step=item.step, item=item))
        await self._journal.commit()  # a fenced worker must not pass an approval on
        return item

    def close(self) -> None:
        """End the try, and withdraw the questions that are still open."""
        self._is_closed = True
        while self._open_items and not self._run.stopping:
            self._withdraw(*self._open_items.popitem())

    def _withdraw(self, name: str, item: InboxItem) -> None:
        self._journal.record(name, inbox.withdraw(self._journal, item), "note")

    @contextmanager
    def _pause_timeout(self) -> Iterator[None]:
        """Pause the action's time-out, since the time that people take does not count."""
        timer = self.timer
        now = asyncio.get_running_loop().time
        if timer and (when := timer.when()) is not None and not timer.expired():
            self._seconds_left = when - now()
            timer.reschedule(None)
        self._waiting_questions += 1
        try:
            yield
        finally:
            self._waiting_questions -= 1
            if (
                self._seconds_left
                and not self._waiting_questions
                and self.timer
                and not self.timer.expired()
            ):
                self.timer.reschedule(now() + self._seconds_left)


def merge_result(result: Json, additions: Sequence[dict[str, Json]]) -> Json:
    """Add what a call's committed changes returned to its result."""
    for addition in filter(None, additions):
        result = result | addition
    return result
