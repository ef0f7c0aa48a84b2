"""The one way in which an execution comes to be: a request, a fork, an import or a follow-up."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from perdure.core import clock, codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict
from perdure.core.events import ExecutionQueued
from perdure.core.records import Execution, Usage
from perdure.db.database import Connection, Database
from perdure.engine.bus.bus import Bus
from perdure.engine.queue import jobs
from perdure.engine.store import event_log, executions, intake, mailbox, sessions, snapshots, steps
from perdure.engine.store.intake import Intake, NewExecution
from perdure.features.access.caller import Caller
from perdure.features.executions.planning import Origin
from perdure.features.sessions.turns import Ended, build_new_turn, mend_turn, take_turn
from perdure.features.tenants.service import TenantService
from perdure.features.users.secrets import SecretService
from perdure.features.users.service import UserService
from perdure.runtime.durable.journal import SIGNALS_TOPIC
from perdure.runtime.plan import Plan
from perdure.runtime.programs.registry import find_program
from perdure.runtime.recording.recording import Seed

InTransaction = Callable[[Connection], Awaitable[None]]


class Idempotency(NamedTuple):
    """A caller's Idempotency-Key, with a hash of the request that it came with."""

    key: str
    request_hash: bytes

    @classmethod
    def from_key(cls, key: str | None, describe: Callable[[], Json]) -> "Idempotency | None":
        return cls(key, hash_request(describe())) if key else None


@dataclass(frozen=True)
class ExecutionDraft:
    """An execution that has been checked and planned, and is not stored yet."""

    plan: Plan
    origin: Origin = field(default_factory=Origin)
    start_at: datetime | None = None
    warnings: Sequence[str] = ()
    seed: Seed | None = None
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    takes_place_of: str | None = None
    """For a retry in its session: the execution whose turn it gets."""
    webhook: str | None = None
    """As it is stored, in place of the request's."""
    before_insert: InTransaction | None = None
    after_insert: InTransaction | None = None
    """Both run in the transaction that stores it, and may refuse it."""


class Launcher:
    """The step from a draft to a stored, queued execution."""

    def __init__(
        self,
        database: Database,
        bus: Bus,
        tenants: TenantService,
        users: UserService,
        secrets: SecretService,
    ) -> None:
        self._users = users
        self._secrets = secrets
        self.intake = Intake(database)
        self._database = database
        self._bus = bus
        self._tenants = tenants

    async def launch(
        self,
        caller: Caller,
        id: str,
        idempotency: Idempotency | None,
        make_draft: Callable[[], Awaitable[ExecutionDraft]],
    ) -> Execution:
        """Store and queue an execution with that id, or return the one that the key has made."""
        while True:
            if idempotency and (earlier := await self._find_earlier(caller, idempotency)):
                return earlier
            draft = await make_draft()
            if draft.plan.user:
                await self._users.admit(caller, draft.plan.user)
            await self._tenants.admit(caller.tenant)
            new = build_execution(caller, id, draft, idempotency)
            if await self._store(new, draft):  # or else a request alongside used the key first
                self._bus.feeds.push(id, [new.first_event])
                return new.execution

    async def _find_earlier(self, caller: Caller, idempotency: Idempotency) -> Execution | None:
        async with self._database.connection() as connection:
            row = await executions.find_by_idempotency_key(
                connection, caller.tenant, idempotency.key
            )
        if row and row["request_hash"] != idempotency.request_hash:
            message = "This Idempotency-Key was used with a different body."
            raise Conflict(message, code="idempotency_conflict")
        return executions.as_execution(row) if row else None

    async def _store(self, new: NewExecution, draft: ExecutionDraft) -> bool:
        """Store the execution, and tell whether its idempotency key was still free."""
        plan = draft.plan
        id = new.execution.id
        has_extras = draft.seed or draft.secrets or draft.before_insert or draft.after_insert
        if not (draft.start_at or has_extras or plan.replaces):
            if not plan.session_key:
                return await self.intake.admit(new)
            if await self.intake.admit(replace(new, turn=build_new_turn(plan))):
                return True
        session = None if draft.start_at else plan.session_key  # a delayed one joins it later
        ended: Ended = {}
        async with self._database.transaction() as connection:
            if session:
                await sessions.lock(connection, new.tenant, session)
            if draft.before_insert:
                await draft.before_insert(connection)
            if not await intake.admit(connection, new):
                return False
            if draft.secrets:
                await self._secrets.put(connection, new.tenant, id, draft.secrets)
            if draft.seed:
                await _store_seed(connection, new, draft.seed)
            if draft.after_insert:
                await draft.after_insert(connection)
            if draft.takes_place_of and draft.seed:
                await mend_turn(connection, new.tenant, draft.takes_place_of, id, plan, draft.seed)
            elif session:
                ended = await take_turn(connection, new.tenant, id, plan)
        self._bus.announce_endings(ended)
        return True


def build_execution(
    caller: Caller, id: str, draft: ExecutionDraft, idempotency: Idempotency | None = None
) -> NewExecution:
    """Make the row and the first event of a queued execution."""
    plan = draft.plan
    if plan.traceparent != caller.traceparent:  # a fork's plan comes with its original's
        plan.traceparent = caller.traceparent
    execution = Execution(
        id=id,
        status="queued",
        usage=draft.seed.usage if draft.seed else Usage(),
        lifecycle=None,
        task=None,
        user=plan.user,
        session=plan.request.session,
        workspace=plan.request.workspace or id,
        last_event_id=1,
        metadata=plan.request.metadata,
        created_at=clock.now(),
        start_at=draft.start_at,
        warnings=list(draft.warnings),
        **vars(draft.origin),
    )
    find_program(plan).initialize(execution, draft.seed or Seed())
    [queued] = event_log.encode_numbered(id, 0, [ExecutionQueued(warnings=execution.warnings)])
    webhook = draft.webhook
    if plan.request.webhook:  # a plan is exported, and a URL may hold a credential
        webhook = codec.dumps(plan.request.webhook)
        plan.request = plan.request.model_copy(update={"webhook": None})
    key, request_hash = idempotency or (None, None)
    return NewExecution(
        execution, caller.tenant, caller.key_id, plan.encode(), queued, key, request_hash, webhook
    )


def hash_request(body: Json) -> bytes:
    """Hash what a request says, however it was spaced and ordered."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).digest()


async def _store_seed(connection: Connection, new: NewExecution, seed: Seed) -> None:
    id = new.execution.id
    await executions.mark_seeded(connection, id, seed.usage)
    entries = [(entry.name, entry.kind, codec.dumps(entry.value)) for entry in seed.entries]
    await steps.insert(connection, new.tenant, id, entries)
    if seed.snapshot and seed.snapshot.version:
        version = seed.snapshot.version
        await snapshots.save(connection, new.tenant, id, version, seed.snapshot.encoded)
    for timer in seed.timers:
        await jobs.enqueue_timer(connection, id, timer.topic, timer.at)
    for body in seed.messages:
        row = await executions.lock(connection, id)
        assert row
        await mailbox.post(connection, row, SIGNALS_TOPIC, body)
