"""What the runtime needs from storage: one ordered log of entries, events and effects.

Whatever is added without an `await` in between is committed together, and commits keep their
order. So adding never blocks, and `commit()` is only the barrier to pass before touching the world.

Entry names are paths such as `turn/2/call/1`. Names and values are a stored format.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar

from perdure.runtime.core.codec import Json
from perdure.runtime.core.events import Event
from perdure.runtime.core.records import ActionRecord, InboxItem, Usage, Wait

EntryKind = Literal["result", "note", "action", "action_note"]
"""A result is finished work; a note marks work that has begun. `action*` hold an ActionRecord."""

T = TypeVar("T")
Staged = Callable[[Any], Awaitable[T]]
"""A change to the database, to be run in a transaction. Only the store knows what that is."""


class Interruption(BaseException):
    """Ends this worker's part, not the execution. No `except Exception` may swallow it."""


class Fenced(Interruption):
    """The execution was cancelled, or belongs to another worker now."""


class Suspended(Interruption):
    """Nothing can go on until mail arrives."""


class Drained(Interruption):
    """The worker is shutting down, and another should carry on."""


@dataclass(frozen=True)
class OpenItem:
    item: InboxItem


@dataclass(frozen=True)
class WithdrawItem:
    item: InboxItem


@dataclass(frozen=True)
class SetTimer:
    """Posts empty mail under `topic` at that time."""

    topic: str
    at: datetime


@dataclass(frozen=True)
class ClearTimer:
    topic: str


@dataclass(frozen=True)
class SaveSnapshot:
    version: int
    encoded: str


@dataclass(frozen=True)
class SaveTask:
    """What the execution shows as its `task`, also if it is ended from outside."""

    encoded: str


@dataclass(frozen=True)
class TakeMail:
    number: int


StoreEffect = OpenItem | WithdrawItem | SetTimer | ClearTimer | SaveSnapshot | SaveTask | TakeMail


@dataclass(frozen=True)
class Mail:
    """Outside input. It stays in the mailbox until a commit takes it."""

    number: int
    topic: str
    body: Json


@dataclass
class Meter:
    """What the execution has spent. Every commit stores it."""

    usage: Usage = field(default_factory=Usage)
    reserved: Usage = field(default_factory=Usage)
    """The most that requests in flight can add. After a crash, it counts as spent."""
    seconds: float = 0.0
    """Time on a worker before this one took over."""


class Journal(Protocol):
    execution_id: str
    meter: Meter

    async def load(self, paths: Sequence[str]) -> None:
        """Fetch the entries at and under these paths, for `get`."""

    async def load_snapshot(self) -> tuple[str | None, list[str]]:
        """A flow's latest snapshot, and the inputs after it, both encoded."""

    def get(self, name: str) -> Json:
        """A loaded entry, or None."""

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        """Add an entry. A result is committed within milliseconds; a note, as an event is."""

    def emit(self, event: Event) -> None:
        """Add an event, to be committed within the batching interval."""

    def apply(self, effect: StoreEffect) -> None: ...

    def before_commit(self, flush: Callable[[], None]) -> None:
        """Ask for a commit within the batching interval, and call `flush` just before it."""

    async def commit(self) -> None:
        """Return once everything added so far is durable. Raises Fenced."""

    def transact(self, name: str, work: Staged[object], kind: EntryKind) -> Awaitable[Json]:
        """Commit, then run `work` and add its result as an entry, together and under the fence.

        If it raises, neither happens. Gives the entry. It goes on even if nobody awaits it.
        """

    async def fetch_mail(self) -> list[Mail]:
        """Mail that no earlier call returned, oldest first."""

    async def suspend(self, waiting_on: list[Wait] | None) -> bool:
        """Give the execution up until mail arrives; False if some already has.

        With None it only backs off, and goes on showing as running.
        """

    async def seal(self) -> bool:
        """Take no more signals; False if there is mail that has not been fetched."""

    def attach_late(self, item_id: str, record: Awaitable[ActionRecord]) -> None:
        """Show an abandoned write's result with its decision, once it comes. Needs no fence."""
