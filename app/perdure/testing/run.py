"""A test's view of one execution."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from perdure.core import codec
from perdure.core.records import ActionRecord, Error, InboxItem, Status, Usage, Wait
from perdure.engine.store.event_log import encode_numbered
from perdure.features.inbox.service import InboxAnswer
from perdure.testing.errors import HarnessError
from perdure.testing.execution import LocalExecution
from perdure.testing.sending import Write
from perdure.testing.worker import LocalWorker


class Run:
    """An execution that `Harness.start` began. Each method returns once it has ended or waits.

    A method that answers the inbox takes one of `pending`, or by default the only one that fits.
    """

    def __init__(self, _worker: LocalWorker, _execution: LocalExecution) -> None:
        self._worker = _worker
        self._execution = _execution

    def __repr__(self) -> str:
        return f"<Run {self._execution.describe()}>"

    @property
    def id(self) -> str:
        return self._execution.record.id

    @property
    def status(self) -> Status:
        return self._execution.record.status

    @property
    def text(self) -> str | None:
        return self._execution.record.text

    @property
    def data(self) -> Any:
        """Its result, as JSON."""
        return codec.loads(codec.encode(self._execution.record.data))

    @property
    def error(self) -> Error | None:
        return self._execution.record.error

    @property
    def answered_by(self) -> str | None:
        return self._execution.record.answered_by

    @property
    def usage(self) -> Usage:
        """Its requests to models, with estimated tokens."""
        return self._execution.record.usage

    @property
    def waiting_on(self) -> list[Wait]:
        return self._execution.record.waiting_on

    @property
    def pending(self) -> list[InboxItem]:
        """Its open approvals, questions, decisions and `client` calls, oldest first."""
        return self._execution.list_pending()

    @property
    def calls(self) -> list[ActionRecord]:
        """The records of its actions, steps and handlers, also of those that were refused."""
        return self._execution.list_calls()

    @property
    def writes(self) -> list[Write]:
        """The `(name, arguments)` of each call that may have changed the world, as it was sent."""
        return self._execution.sent.list_writes()

    @property
    def files(self) -> dict[str, bytes]:
        """The files of its workspace, by path."""
        return {path: content for path, (_, content) in self._execution.workspace.files.items()}

    @property
    def events(self) -> list[dict[str, Any]]:
        """Its events, as its stream would carry them."""
        logged = encode_numbered(self.id, 0, self._execution.store.events)
        return [codec.loads(event.data) for event in logged]

    def approve(
        self,
        item: InboxItem | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        roles: Sequence[str] = (),
    ) -> None:
        """Approve, perhaps with edited arguments, as someone with these roles."""
        answer = InboxAnswer("approved", codec.loads(codec.encode(arguments)))
        self._worker.answer(self._execution, self._choose(item, answer), answer, roles)

    def deny(self, item: InboxItem | None = None, *, reason: str | None = None) -> None:
        """Deny an approval, or decline a question."""
        answer = InboxAnswer("denied", reason=reason)
        self._worker.answer(self._execution, self._choose(item, answer), answer, ())

    def answer(self, value: Any, item: InboxItem | None = None) -> None:
        """Answer a question, a `client` call, or a decision on an unknown outcome."""
        answer = InboxAnswer("answered", codec.loads(codec.encode(value)))
        self._worker.answer(self._execution, self._choose(item, answer), answer, ())

    def signal(self, name: str, value: Any = None) -> None:
        """Send a signal to a flow or a workflow."""
        self._worker.change(partial(self._execution.signal, name, value))

    def close(self) -> None:
        """Tell a flow or a workflow that no more signals will come."""
        self._worker.change(self._execution.close)

    def cancel(self, *, force: bool = False) -> None:
        """Cancel it. Unless that is forced, a workflow first undoes its writes."""
        self._worker.cancel(self._execution, force=force)

    def _choose(self, item: InboxItem | None, answer: InboxAnswer) -> InboxItem:
        if item is not None:
            if not isinstance(item, InboxItem) or item.id not in self._execution.store.inbox:
                raise HarnessError(f"Give one of this run's `pending` items, not {item!r}.")
            return item
        fitting = [
            each
            for each in self.pending
            if answer.status == "denied"
            or (each.kind == "approval") == (answer.status == "approved")
        ]
        if not fitting:
            state = self._execution.describe()
            raise HarnessError(f"Nothing is waiting to be {answer.status}. The run is {state}")
        if len(fitting) > 1:
            raise HarnessError(
                f"{len(fitting)} items are waiting to be {answer.status}. Pass one of run.pending."
            )
        return fitting[0]
