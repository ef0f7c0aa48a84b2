"""Forking an execution from a step, and retrying one from where it failed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Forbidden, NotFound
from perdure.core.models import StrictModel
from perdure.core.records import ENDED, ActionRecord, Execution, InboxItem, Record
from perdure.core.threads import in_thread
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, inbox, recordings
from perdure.engine.store.executions import Row
from perdure.features.access.caller import Bounds, Caller
from perdure.features.audit import store as audit_store
from perdure.features.executions.checks import check_agent
from perdure.features.executions.launch import ExecutionDraft, Idempotency, Launcher
from perdure.features.executions.planning import Origin, Planner
from perdure.features.executions.service import require_found
from perdure.features.forks import store
from perdure.features.workspaces.service.copies import Copy
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.runtime.actions.artifacts import folder_of
from perdure.runtime.calls.unknown import decision_for
from perdure.runtime.durable.journal import JournalEntry, SaveSnapshot
from perdure.runtime.plan import Plan
from perdure.runtime.programs.registry import find_program
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording, Seed
from perdure.runtime.request import ExecutionSpec

_NOT_INHERITED = {"session", "on_busy", "memory"}


class RetryRequest(StrictModel):
    model: str | None = Field(None, description="In place of the request's, for every stage.")
    repeat_writes: bool = Field(False, description="Go ahead even if a dropped step wrote.")


class ForkRequest(RetryRequest):
    from_step: str = Field(min_length=1, max_length=2000, description="As events name it.")


class Fork(Record):
    execution_id: str
    forked_from: str
    from_step: str | None = Field(description="Null for a retry.")
    created_at: datetime


@dataclass(frozen=True)
class ForkService:
    database: Database
    launcher: Launcher
    planner: Planner
    workspaces: WorkspaceService

    async def start(
        self, caller: Caller, of: str, asked: RetryRequest, idempotency_key: str | None, id: str
    ) -> Execution:
        """Start a fork, or for a plain RetryRequest a retry, unless the key has started one."""
        idempotency = Idempotency.of(idempotency_key, lambda: [of, asked.model_dump()])
        make_draft = partial(self._make_draft, caller, of, asked, id)
        return await self.launcher.launch(caller, id, idempotency, make_draft)

    async def _make_draft(
        self, caller: Caller, of: str, asked: RetryRequest, id: str
    ) -> ExecutionDraft:
        async with recordings.at_one_moment(self.database) as connection:
            original = require_found(await executions.find(connection, caller.tenant, of), of)
            recording = await recordings.read(connection, of)
            items = await inbox.of_execution(connection, of)
        await self._require_allowed(caller, original, recording.plan, asked)
        if original["status"] in ENDED:
            recording = _as_decided(recording, of, items)
        cut = await in_thread(partial(_cut, original, recording, asked))
        plan = await self._plan(caller.tenant, recording.plan, asked, cut)
        copy = Copy(
            self.workspaces.of(caller.tenant, original["workspace"] or of),
            self.workspaces.of(caller.tenant, original["workspace"] or id),
            of,
            id,
            {call.id for call in cut.dropped},
        )
        copies = await copy.stage()

        async def lock_original(connection: Connection) -> None:
            """Keep it from being deleted, or retried twice at once."""
            require_found(await executions.lock(connection, of), of)

        async def link_to_original(connection: Connection) -> None:
            await _link(connection, original, id, asked)
            if asked.repeat_writes:
                details = {"fork": id, "dropped_writes": len(cut.writes)}
                await audit_store.record(
                    connection, caller.tenant, caller, "execution.repeated", of, **details
                )
            for commit in copies:
                await commit(connection)

        return ExecutionDraft(
            plan,
            Origin(**{name: original[name] for name in Origin.model_fields}),
            seed=await in_thread(partial(_make_seed, cut, of, id)),
            # Whoever heard of the failure awaits the retry's outcome.
            webhook=None if isinstance(asked, ForkRequest) else original["webhook"],
            before_insert=lock_original,
            after_insert=link_to_original,
        )

    async def origin(self, tenant: str, id: str) -> Fork:
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, id), id)
            if (row := await store.origin(connection, id)) is None:
                raise NotFound(f"The execution {id} is not a fork.", code="not_a_fork")
        return Fork(**row)

    async def search(self, tenant: str, of: str, after: str, limit: int) -> list[Fork]:
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, of), of)
            return [Fork(**row) for row in await store.of(connection, of, after, limit)]

    async def _require_allowed(
        self, caller: Caller, original: Row, plan: Plan, asked: RetryRequest
    ) -> None:
        """Another key's request may have set what this one could not."""
        if original["key_id"] != caller.key_id:
            if caller.bounds != Bounds():
                message = "A key with bounds may fork only the executions that it started."
                raise Forbidden(message, code="out_of_bounds")
            if not caller.has("admin") and _auto_allows(plan.model_dump(exclude_unset=True)):
                message = "It uses auto_allow, so only its own key or an admin may fork it."
                raise Forbidden(message, code="missing_scope")
        if caller.bounds.apply:
            kind = "agent" if original["agent"] else "flow"
            name = original[kind]
            revision = original[f"{kind}_revision"]
            stored = self.planner.agents if original["agent"] else self.planner.flows
            now = await stored.resolve(caller.tenant, f"{name}@{revision}" if revision else name)
            if asked.model is not None and "model" not in now.definition.get("overridable", ()):
                message = "This key may not set 'model', which is not marked overridable."
                raise Forbidden(message, code="out_of_bounds")

    async def _plan(self, tenant: str, plan: Plan, asked: RetryRequest, cut: Cut) -> Plan:
        work = {name: getattr(plan.request, name) for name in plan.request.model_fields_set}
        if asked.model is not None:
            work |= {"model": asked.model, "stage_models": {}}
        request = ExecutionSpec.model_construct(
            **{n: v for n, v in work.items() if n not in _NOT_INHERITED}
        )
        check_agent(request, await self.planner.actions.offer(tenant, plan.actions))
        await self.planner.skills.require_trusted(tenant, plan.skills.values())
        fork = find_program(plan).describe_fork(cut)
        return plan.model_copy(update={"request": request, "fork": fork})


def _cut(original: Row, recording: Recording, asked: RetryRequest) -> Cut:
    program = find_program(recording.plan)
    program.require_forkable()
    if isinstance(asked, ForkRequest):
        cut = program.cut_before(recording, asked.from_step)
    elif error := executions.as_execution(original).error:
        if error.code == "session_busy":  # a retry joins no session, so it would not wait its turn
            message = "It never began, because its session was busy. Start it again."
            raise Conflict(message, code="not_forkable")
        cut = program.cut_before_failure(recording, error)
    else:
        message = f"The execution is {original['status']}, not failed. Fork it from a step."
        raise Conflict(message, code="not_failed")
    if cut.writes and not asked.repeat_writes:
        listed = ", ".join(f"{c.action} at {c.step} ({c.status})" for c in cut.writes[:5])
        raise Conflict(
            f"It would drop {len(cut.writes)} of the calls that wrote or may have, and could "
            f"repeat them: {listed}. Fork from a later step, or set repeat_writes.",
            code="would_repeat_writes",
        )
    return cut


def _as_decided(recording: Recording, id: str, items: Sequence[InboxItem]) -> Recording:
    """With what people said of unknown outcomes after the end, which no worker journaled."""
    answers = {item.id: item.value for item in items if item.status == "answered"}
    settled = []
    for call in recording.calls.values():
        if call.status == "unknown" and (answer := answers.get(decision_for(id, call).id)):
            done = {"status": "success", "result": answer.get("result"), "error": None}
            changes = done if answer["outcome"] == "done" else {"status": "cancelled", "tries": 0}
            settled.append(
                JournalEntry(call.step, "action", _plain(call.model_copy(update=changes)))
            )
    names = {entry.name for entry in settled}
    return replace(
        recording, entries=[e for e in recording.entries if e.name not in names] + settled
    )


def _plain(call: ActionRecord) -> Json:
    return codec.loads(codec.encode(call))


def _auto_allows(value: Json) -> bool:
    if isinstance(value, dict):
        return bool(value.get("auto_allow")) or any(map(_auto_allows, value.values()))
    return isinstance(value, list) and any(map(_auto_allows, value))


async def _link(connection: Connection, original: Row, id: str, asked: RetryRequest) -> None:
    """Record whose fork it is. Raises Conflict for a second retry."""
    tenant = original["tenant"]
    of = original["id"]
    from_step = asked.from_step if isinstance(asked, ForkRequest) else None
    if not (from_step or await store.note_retry(connection, tenant, of) or asked.repeat_writes):
        retry = await store.retry_of(connection, of)
        raise Conflict(
            f"It has been retried as {retry or 'an execution that was deleted'}, whose writes a "
            f"second retry could repeat. {'Retry that one, or set' if retry else 'Set'} "
            "repeat_writes.",
            code="already_retried",
        )
    requesters = {original["key_id"], *await store.requesters(connection, of)}
    await store.insert(connection, tenant, id, of, from_step, sorted(requesters))


def _make_seed(cut: Cut, of: str, id: str) -> Seed:
    def relocate(encoded: str) -> str:
        """Point to the copies of the artifacts, since an execution reads only its own."""
        return encoded.replace(folder_of(of), folder_of(id))

    entries = [replace(e, value=codec.loads(relocate(codec.dumps(e.value)))) for e in cut.kept]
    if cut.snapshot is None:
        return Seed(entries)
    state = codec.loads(cut.snapshot)
    snapshot = SaveSnapshot(state["version"], relocate(cut.snapshot))
    return Seed(entries, snapshot, is_sealed=state["lifecycle"] != "open", mail=cut.mail)
