"""A journal in memory, for running executions with no database.

`MemoryExecution` is what Postgres would hold of one execution. Each worker's run of it gets a
`MemoryJournal`, which keeps the contract of the real one: nothing lasts until it is committed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import assert_never

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.events import Event
from perdure.core.records import ActionRecord, InboxItem, Usage, Wait
from perdure.runtime.durable.journal import (
    ClearTimer,
    DeferCancel,
    EntryKind,
    Fenced,
    InboundMessage,
    JournalEntry,
    Misuse,
    OpenItem,
    SaveAttachments,
    SaveRequest,
    SaveSnapshot,
    SaveTask,
    SetTimer,
    StagedChange,
    StoreEffect,
    TakeMessage,
    UsageMeter,
    WithdrawItem,
    find_enclosing,
    input_name,
)
from perdure.runtime.durable.sent_request import SentRequest


@dataclass
class MemoryExecution:
    """All that has been committed of one execution."""

    id: str = "ex_0"
    entries: dict[str, JournalEntry] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    inbox: dict[str, InboxItem] = field(default_factory=dict)
    timers: dict[str, datetime] = field(default_factory=dict)
    mailbox: dict[int, InboundMessage] = field(default_factory=dict)
    message_count: int = 0
    snapshot: SaveSnapshot | None = None
    task: Json = None
    meter: UsageMeter = field(default_factory=UsageMeter)
    waiting_on: list[Wait] | None = None
    is_sealed: bool = False
    defers_cancel: bool = False
    commits: int = 0
    crash_at_commit: int | None = None
    """The number of a commit that is lost, with the worker that tries it."""

    def post(self, topic: str, body: object = None) -> None:
        """Put a message in the mailbox."""
        self.message_count += 1
        self.mailbox[self.message_count] = InboundMessage(self.message_count, topic, _as_json(body))

    def resolve(self, item_id: str, **changes: object) -> None:
        """Resolve an inbox item, as a person or its expiry would."""
        item = self.inbox[item_id].model_copy(update={"resolved_at": clock.now(), **changes})
        self.inbox[item_id] = item
        self.post(item_id, item)

    def fire_due_timers(self) -> None:
        """Fire the timers, and expire the inbox items, whose time has come."""
        for topic, due in sorted(self.timers.items(), key=lambda timer: timer[1]):
            if due > clock.now():
                break
            del self.timers[topic]
            if topic not in self.inbox:
                self.post(topic)
            elif self.inbox[topic].status == "pending":
                self.resolve(topic, status="expired")

    def apply(self, effect: StoreEffect) -> None:
        match effect:
            case OpenItem(item):
                self.inbox.setdefault(item.id, item)
                if item.expires_at:
                    self.timers[item.id] = item.expires_at
            case WithdrawItem(item):
                self.inbox[item.id] = item
                self.timers.pop(item.id, None)
            case SetTimer(topic, at):
                self.timers[topic] = at
            case ClearTimer(topic):
                self.timers.pop(topic, None)
            case SaveSnapshot():
                self.snapshot = effect
            case SaveTask(encoded):
                self.task = codec.loads(encoded)
            case SaveRequest() | SaveAttachments():
                pass  # it keeps neither plans nor sessions
            case DeferCancel():
                self.defers_cancel = True
            case TakeMessage(number):
                del self.mailbox[number]
            case _:
                assert_never(effect)


class MemoryJournal:
    """A JournalStore on a `MemoryExecution`. It commits on the event loop's next turn."""

    def __init__(self, execution: MemoryExecution) -> None:
        self.execution_id = execution.id
        spent = execution.meter.usage + execution.meter.reserved
        self.meter = UsageMeter(spent, Usage(), execution.meter.seconds)
        self.on_crash: Callable[[BaseException], None] | None = None
        self._execution = execution
        self._loaded: dict[str, Json] = {}
        self._entries: list[JournalEntry] = []
        self._events: list[Event] = []
        self._effects: list[StoreEffect] = []
        self._flushes: list[Callable[[], None]] = []
        self._fetched_count = 0
        self._next_commit: asyncio.Handle | None = None
        self._is_closed = False

    async def load(self, paths: Sequence[str]) -> None:
        await asyncio.sleep(0)
        wanted = set(paths)
        for name, entry in self._execution.entries.items():
            if find_enclosing(name, wanted):
                self._loaded[name] = entry.value

    async def reload(self, paths: Sequence[str]) -> None:
        await self.commit()
        await self.load(paths)

    async def load_snapshot(self) -> tuple[str | None, list[str]]:
        snapshot = self._execution.snapshot
        version = snapshot.version if snapshot else 0
        inputs: list[str] = []
        while entry := self._execution.entries.get(input_name(version + len(inputs) + 1)):
            inputs.append(codec.dumps(entry.value))
        return snapshot.encoded if snapshot else None, inputs

    def get(self, name: str) -> Json:
        return _as_json(self._loaded.get(name))

    def record(self, name: str, value: object, kind: EntryKind = "result") -> None:
        if name in self._execution.entries:
            raise Misuse(f"{name} was recorded twice.")
        self._entries.append(JournalEntry(name, kind, _as_json(value)))
        self._schedule_commit()

    def emit(self, event: Event) -> None:
        self._events.append(event)
        self._schedule_commit()

    def apply(self, effect: StoreEffect) -> None:
        self._effects.append(effect)
        self._schedule_commit()

    def before_commit(self, flush: Callable[[], None]) -> None:
        self._flushes.append(flush)
        self._schedule_commit()

    async def commit(self) -> None:
        await asyncio.sleep(0)
        self._commit()
        if self._is_closed:
            raise Fenced

    def transact(self, name: str, work: StagedChange[object], kind: EntryKind) -> Awaitable[Json]:
        return asyncio.create_task(self._transact(name, work, kind))

    async def _transact(self, name: str, work: StagedChange[object], kind: EntryKind) -> Json:
        await self.commit()
        if name not in self._execution.entries:
            self._execution.entries[name] = JournalEntry(name, kind, _as_json(await work(None)))
        return _as_json(self._execution.entries[name].value)

    async def fetch_mail(self) -> list[InboundMessage]:
        unseen = [
            message
            for message in self._execution.mailbox.values()
            if message.number > self._fetched_count
        ]
        self._fetched_count = self._execution.message_count
        return unseen

    async def suspend(self, waiting_on: list[Wait] | None) -> bool:
        await self.commit()
        if self._fetched_count < self._execution.message_count:
            return False
        self._execution.waiting_on = waiting_on
        self.close()
        return True

    async def seal(self) -> bool:
        self._execution.is_sealed = self._fetched_count == self._execution.message_count
        return self._execution.is_sealed

    def attach_late(self, item_id: str, record: Awaitable[ActionRecord]) -> None:
        """Drop the result, which only an operator would have been shown."""

    async def log_request(self, request: SentRequest) -> None:
        """Drop the request, which only a person would have read."""

    def close(self) -> None:
        """Write nothing more."""
        self._is_closed = True

    def _schedule_commit(self) -> None:
        if self._next_commit is None:
            self._next_commit = asyncio.get_running_loop().call_soon(self._commit)

    def _commit(self) -> None:
        while self._flushes and not self._is_closed:
            self._flushes.pop(0)()
        if self._next_commit:
            self._next_commit.cancel()
            self._next_commit = None
        if self._is_closed or not (self._entries or self._events or self._effects):
            return
        execution = self._execution
        execution.commits += 1
        if execution.commits == execution.crash_at_commit:
            self.close()
            if self.on_crash:
                self.on_crash(Fenced())
            return
        execution.entries |= {entry.name: entry for entry in self._entries}
        execution.events += self._events
        execution.meter = replace(self.meter)
        for effect in self._effects:
            execution.apply(effect)
        self._entries = []
        self._events = []
        self._effects = []


def _as_json(value: object) -> Json:
    return codec.loads(codec.encode(value))
