"""What a server's database would hold of one execution, and the changes made to it from outside."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import cast

from perdure.core import clock
from perdure.core.codec import Json
from perdure.core.errors import Cancelled, Conflict
from perdure.core.events import ExecutionQueued, ExecutionWaiting, InboxResolved, build_last_event
from perdure.core.records import ENDED, ActionRecord, Execution, InboxItem, Outcome, Status
from perdure.engine.store.rows import ExecutionRow
from perdure.features.inbox.service import InboxAnswer, apply_answer, check_answer
from perdure.runtime.durable.journal import SIGNALS_TOPIC
from perdure.runtime.durable.memory_journal import MemoryExecution
from perdure.runtime.flows.snapshot import Seal, Signalled
from perdure.runtime.plan import Plan
from perdure.testing.sending import SendLog
from perdure.testing.sessions import MemorySessions

APPROVER = "tester"


class LocalExecution:
    """One execution of a harness."""

    def __init__(
        self, record: Execution, plan: Plan, sessions: MemorySessions, sent: SendLog
    ) -> None:
        self.record = record
        self.plan = plan
        self.sent = sent
        self.secrets: Mapping[str, str] = {}
        self.store = MemoryExecution(record.id, events=[ExecutionQueued(warnings=record.warnings)])
        self.workspace = sessions.open_workspace(record.workspace or record.id)
        self._sessions = sessions
        self._mail_seen: int | None = None
        """How many messages had come when it was suspended. None while it needs a worker."""
        self._true_decisions: dict[str, Json] = {}

    async def load_secrets(self) -> Mapping[str, str]:
        return self.secrets

    @property
    def has_started(self) -> bool:
        return len(self.store.events) > 1

    @property
    def has_ended(self) -> bool:
        return self.record.status in ENDED

    @property
    def is_ready(self) -> bool:
        """Whether a worker would take it now."""
        is_delayed = self.record.start_at is not None and self.record.start_at > clock.now()
        return not is_delayed and self._mail_seen != self.store.message_count

    @property
    def is_backing_off(self) -> bool:
        return self.record.status == "running"

    @property
    def next_timer(self) -> datetime | None:
        if self.record.status == "queued":
            return self.record.start_at
        return min(self.store.timers.values(), default=None)

    def list_pending(self) -> list[InboxItem]:
        return [item for item in self.store.inbox.values() if item.status == "pending"]

    def list_calls(self) -> list[ActionRecord]:
        """List the latest record of each call, in the order in which the calls began."""
        entries = self.store.entries.values()
        latest = {entry.value["step"]: entry.value for entry in entries if entry.is_call}
        return [ActionRecord.model_validate(value) for value in latest.values()]

    def describe(self) -> str:
        """Say what state it is in, with its error or what it waits for."""
        record = self.record
        if record.error:
            return f"{record.status} ({record.error.code}): {record.error.message}"
        waits = [f"{wait.kind} at {wait.step}" for wait in record.waiting_on[:5]]
        return f"{record.status} on: {', '.join(waits)}." if waits else f"{record.status}."

    # For the worker

    def note_suspended(self) -> None:
        waiting_on = self.store.waiting_on
        self._mail_seen = self.store.message_count
        self.record.status = "running" if waiting_on is None else "waiting"
        self.record.waiting_on = waiting_on or []
        self.record.usage = self.store.meter.usage
        if waiting_on is not None:
            self.store.events.append(ExecutionWaiting(waiting_on=waiting_on))

    def note_crashed(self) -> None:
        self._mail_seen = None
        self._true_decisions |= self.sent.decide_cut_off_writes(self.store.entries)

    def answer_cut_off_writes(self) -> None:
        """Say what became of each write that a crash cut off, as a person who looked would."""
        for item in self.list_pending() if self._true_decisions else ():
            if value := self._true_decisions.pop(item.id, None):
                self.store.resolve(item.id, status="answered", value=value, resolved_by=APPROVER)

    def end_with(self, outcome: Outcome) -> None:
        if outcome.error and outcome.error.code == Cancelled.code:
            self.end("cancelled", Outcome())
        else:
            self.end("failed" if outcome.error else "completed", outcome)

    def end(self, status: Status, outcome: Outcome) -> None:
        store = self.store
        store.timers.clear()
        for item in self.list_pending():
            if item.retry_after is None:  # unknown outcomes stay open
                store.resolve(item.id, status="cancelled")
                store.events.append(InboxResolved(step=item.step, item=store.inbox[item.id]))
        ending: dict[str, object] = {
            "status": status,
            "usage": store.meter.usage + store.meter.reserved,
            "waiting_on": [],
            "lifecycle": self.record.lifecycle and "closed",
            "last_event_id": len(store.events) + 1,
            "ended_at": clock.now(),
        }
        self.record = self.record.model_copy(update=vars(outcome) | ending)
        store.events.append(build_last_event(self.record))
        if self.record.session:
            self._sessions.add_turn(self.plan.request, self.record, self.list_calls())

    # For the test

    def resolve(self, item_id: str, answer: InboxAnswer, roles: Sequence[str]) -> None:
        """Answer an item under the inbox's own rules. Raises a Refusal."""
        item = self.store.inbox[item_id]
        if item.status != "pending":
            raise Conflict(f"This item is already {item.status}.", code="already_resolved")
        resolved = apply_answer(item, answer)
        resolved.resolved_by = resolved.resolved_by_id = APPROVER
        resolved.resolved_by_roles = sorted(roles)
        check_answer(item, resolved, cast(ExecutionRow, {"status": self.record.status}))
        self.store.resolve(item_id, **vars(resolved) | {"resolved_at": clock.now()})
        if item.kind == "call" and item.effect != "read" and answer.status == "answered":
            [record] = [call for call in self.list_calls() if call.step == item.step]
            self.sent.add(record).outcome = "done"

    def signal(self, name: str, value: Json) -> None:
        if not self._is_open():
            state = self.record.lifecycle if self.has_ended else "sealed"
            raise Conflict(f"The flow is {state}, so it takes no signals.", code="flow_closed")
        self.store.post(SIGNALS_TOPIC, Signalled(name, value))

    def close(self) -> None:
        if self._is_open():
            self.record.lifecycle = "sealed"
            self.store.post(SIGNALS_TOPIC, Seal())

    def _is_open(self) -> bool:
        if self.record.lifecycle is None:
            raise Conflict("This execution is not a flow, a DAG or a workflow.", code="not_a_flow")
        return self.record.lifecycle == "open" and not self.store.is_sealed
