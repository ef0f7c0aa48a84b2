"""An execution's journal: one ordered log of entries, events and effects.

The runtime uses `Journal`, which checks how it is used. A `JournalStore` keeps what it is given.

Whatever is added without an `await` in between is committed together, and commits keep their
order. So adding never blocks, and `commit()` is only the barrier to pass before touching the world.

Entry names are paths such as `turn/2/call/1`. Names and values are a stored format.
"""

from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar

from perdure.core.codec import Json
from perdure.core.events import Event
from perdure.core.records import ActionRecord, InboxItem, Usage, Wait
from perdure.runtime.durable.sent_request import SentRequest

EntryKind = Literal["result", "note", "action", "action_note"]
"""A result is finished work; a note marks work that has begun. `action*` hold an ActionRecord."""

SIGNALS_TOPIC = "flow"
"""Of the messages that carry signals and the seal, in the order in which they were accepted."""
CANCEL_TOPIC = "cancel"
"""Of the message that asks a workflow to undo its writes and end."""

T = TypeVar("T")
StagedChange = Callable[[Any], Awaitable[T]]
"""A change to the database, to be run in a transaction. Only the store knows what that is."""


@dataclass(frozen=True)
class JournalEntry:
    """One entry of a journal."""

    name: str
    kind: EntryKind
    value: dict[str, Json]

    @property
    def is_call(self) -> bool:
        return self.kind in ("action", "action_note")

    @property
    def is_finished(self) -> bool:
        """Whether it is finished work. What an ending wrote to close a call is not."""
        if self.kind != "action":
            return self.kind == "result"
        status = self.value["status"]
        is_unknown_write = status == "unknown" and self.value.get("effect") == "write"
        return status != "cancelled" and not is_unknown_write

    @property
    def input_number(self) -> int | None:
        """Its number, if it is one of a flow's inputs."""
        head, _, number = self.name.partition("/")
        return int(number) if head == "log" and len(number) == 10 and number.isdigit() else None


class Interruption(BaseException):
    """The end of this worker's part, not of the execution. No `except Exception` may swallow it."""


class Fenced(Interruption):
    """The execution was cancelled, or belongs to another worker now."""


class Suspended(Interruption):
    """Nothing can go on until mail arrives."""


class Drained(Interruption):
    """The worker is shutting down, and another should carry on."""


@dataclass(frozen=True)
class OpenItem:
    """An effect that puts an item in the inbox."""

    item: InboxItem


@dataclass(frozen=True)
class WithdrawItem:
    """An effect that closes an inbox item which nobody waits for any more."""

    item: InboxItem


@dataclass(frozen=True)
class SetTimer:
    """An effect that posts an empty message under `topic` at that time."""

    topic: str
    at: datetime


@dataclass(frozen=True)
class ClearTimer:
    """An effect that cancels the timer for `topic`."""

    topic: str


@dataclass(frozen=True)
class SaveSnapshot:
    """An effect that stores a flow's state, as it is after `version` inputs."""

    version: int
    encoded: str


@dataclass(frozen=True)
class SaveTask:
    """An effect that stores what the execution shows as its `task`, however it ends."""

    encoded: str


@dataclass(frozen=True)
class SaveRequest:
    """An effect that replaces the plan, and its turn's question, with what the guards passed."""

    plan: str
    question: str


@dataclass(frozen=True)
class SaveAttachments:
    """An effect that keeps a turn's attachments, as one message, for its session's later turns."""

    encoded: str


@dataclass(frozen=True)
class DeferCancel:
    """Makes a cancel a message to the execution, which has writes to undo before it ends."""


@dataclass(frozen=True)
class TakeMessage:
    """An effect that removes a message from the mailbox."""

    number: int


StoreEffect = (
    OpenItem
    | WithdrawItem
    | SetTimer
    | ClearTimer
    | SaveSnapshot
    | SaveTask
    | SaveRequest
    | SaveAttachments
    | DeferCancel
    | TakeMessage
)


@dataclass(frozen=True)
class InboundMessage:
    """Outside input. It stays in the mailbox until a commit takes it."""

    number: int
    topic: str
    body: Json


@dataclass
class UsageMeter:
    """What the execution has spent. Every commit stores it."""

    usage: Usage = field(default_factory=Usage)
    reserved: Usage = field(default_factory=Usage)
    """The most that requests in flight can add. After a crash, it counts as spent."""
    seconds: float = 0.0
    """Time on a worker before this one took over."""


class JournalStore(Protocol):
    """Where one execution's journal is kept, for as long as one worker holds it."""

    execution_id: str
    meter: UsageMeter

    async def load(self, paths: Sequence[str]) -> None:
        """Fetch the entries at and under these paths, for `get`."""

    async def reload(self, paths: Sequence[str]) -> None:
        """Commit, and fetch them as they are now, with what this worker has recorded."""

    async def load_snapshot(self) -> tuple[str | None, list[str]]:
        """Fetch a flow's latest snapshot and the inputs after it, both encoded."""

    def get(self, name: str) -> Json:
        """Return a loaded entry, or None."""

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        """Add an entry. A result is committed within milliseconds; a note, as an event is."""

    def emit(self, event: Event) -> None:
        """Add an event, to be committed within the batching interval."""

    async def log_request(self, request: SentRequest) -> None:
        """Keep a model request for people to read. It is committed as an event is."""

    def apply(self, effect: StoreEffect) -> None:
        """Add a change to the database, to be made by the next commit."""

    def before_commit(self, flush: Callable[[], None]) -> None:
        """Ask for a commit within the batching interval, and call `flush` just before it."""

    async def commit(self) -> None:
        """Return once everything added so far is durable. Raises Fenced."""

    def transact(self, name: str, work: StagedChange[object], kind: EntryKind) -> Awaitable[Json]:
        """Commit, then run `work` and add its result as an entry, together and under the fence.

        If it raises, neither happens. Returns the entry. It goes on even if nobody awaits it.
        """

    async def fetch_mail(self) -> list[InboundMessage]:
        """Fetch the mail that no earlier call returned, oldest first."""

    async def suspend(self, waiting_on: list[Wait] | None) -> bool:
        """Return the execution up until mail arrives. Return False if some already has.

        With None it only backs off, and goes on showing as running.
        """

    async def seal(self) -> bool:
        """Take no more signals. Return False if there is mail that has not been fetched."""

    def attach_late(self, item_id: str, record: Awaitable[ActionRecord]) -> None:
        """Show an abandoned write's result with its decision, once it comes. Needs no fence."""


class Misuse(RuntimeError):
    """The durable core was called in a way that a replay could not follow. It is a bug."""


class Journal:
    """A store's methods, with the checks that keep a replay from repeating finished work."""

    def __init__(self, store: JournalStore) -> None:
        self._store = store
        self._loaded: set[str] = set()
        self._recorded: set[str] = set()
        self.observers: list[Callable[[str, object], None]] = []
        """Sees each entry as it is recorded, and as JSON when it is read back."""
        self.execution_id = store.execution_id
        self.user: str | None = None
        """Whom the execution is for, which its inbox items show."""
        self.meter = store.meter
        self.load_snapshot = store.load_snapshot
        self.emit = store.emit
        self.log_request = store.log_request
        self.apply = store.apply
        self.before_commit = store.before_commit
        self.commit = store.commit
        self.transact = store.transact
        self.attach_late = store.attach_late

    async def load(self, paths: Sequence[str]) -> None:
        """Fetch the entries at and under these paths, unless that has been done."""
        missing = [path for path in paths if not self.is_loaded(path)]
        if missing:
            await self._store.load(missing)
            self._loaded.update(missing)

    async def reload(self, paths: Sequence[str]) -> None:
        """Fetch the entries as they are now, with those that this worker has recorded."""
        await self._store.reload(paths)
        self._loaded.update(paths)

    def begin(self, path: str) -> None:
        """Declare that no earlier worker can have written under the path, which spares a load."""
        self._loaded.add(path)

    def is_loaded(self, name: str) -> bool:
        return find_enclosing(name, self._loaded) is not None

    def get(self, name: str) -> Json:
        """Return the entry that an earlier worker left under that name, or None."""
        if not self.is_loaded(name):
            raise Misuse(f"{name} was read before it was loaded, so finished work could run again.")
        entry = self._store.get(name)
        if entry is not None:
            for observe in self.observers:
                observe(name, entry)
        return entry

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        """Add an entry, under a name that no other has."""
        if name in self._recorded:
            raise Misuse(f"{name} was recorded twice.")
        self._recorded.add(name)
        self._store.record(name, value, kind)
        for observe in self.observers:
            observe(name, value)


def input_name(version: int) -> str:
    """Return the name of the input that takes a flow's snapshot to that version."""
    return f"log/{version:010}"


def is_under(name: str, path: str) -> bool:
    """Tell whether the name is at or under the path."""
    return name == path or name.startswith(f"{path}/")


def find_enclosing(name: str, paths: Container[str]) -> str | None:
    """Return the innermost of the paths that the name is at or under."""
    while name and name not in paths:
        name = name.rpartition("/")[0]
    return name or None
