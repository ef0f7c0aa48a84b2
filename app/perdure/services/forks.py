"""Forking an execution from a step, and retrying one from where it failed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic import Field

from perdure.runtime.actions.artifacts import folder_of
from perdure.runtime.actions.unknown import decision_for
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared
from perdure.runtime.core.errors import Conflict, Forbidden, NotFound
from perdure.runtime.core.records import ENDED, ActionRecord, Execution, InboxItem, Record, Usage
from perdure.runtime.core.threads import in_thread
from perdure.runtime.flows.driver import TOPIC
from perdure.runtime.forked import Forked
from perdure.runtime.plan import Plan
from perdure.runtime.recording import cut as cutting
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Entry, Recording, is_under
from perdure.runtime.request import Work
from perdure.runtime.tasks.board import Board
from perdure.services.access import Bounds, Caller
from perdure.services.checks import check_agent
from perdure.services.executions import Executions, digest_of, found, prepare
from perdure.services.planning import Origin, Planner
from perdure.services.workspace.copies import Copy
from perdure.services.workspace.workspaces import Workspaces
from perdure.store import (
    audit,
    executions,
    forks,
    inbox,
    intake,
    mailbox,
    recordings,
    snapshots,
    steps,
)
from perdure.store.database import Connection, Database
from perdure.store.executions import Row
from perdure.store.intake import NewExecution

_NOT_INHERITED = {"session", "on_busy", "memory"}


class RetryRequest(Declared):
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
class Forks:
    database: Database
    executions: Executions
    planner: Planner
    workspaces: Workspaces

    async def start(
        self, caller: Caller, of: str, asked: RetryRequest, idempotency_key: str | None, id: str
    ) -> Execution:
        """A fork, or for a plain RetryRequest a retry. Its id is `id`, unless the key was used."""
        key = idempotency_key and (idempotency_key, digest_of([of, asked.model_dump()]))
        if key and (earlier := await self.executions.repeated(caller, *key)):
            return earlier
        async with recordings.at_one_moment(self.database) as connection:
            original = found(await executions.find(connection, caller.tenant, of), of)
            recording = await recordings.read(connection, of)
            items = await inbox.of_execution(connection, of)
        await self._require_allowed(caller, original, recording.plan, asked)
        if original["status"] in ENDED:
            recording = _as_decided(recording, of, items)
        cut = await in_thread(partial(_cut, original, recording, asked))
        plan = await self._plan(caller.tenant, recording.plan, asked, cut)
        await self.executions.tenants.let_in(caller.tenant)
        new = _prepare(caller, id, original, plan, cut, key or None)
        if not isinstance(asked, ForkRequest):  # whoever heard of the failure awaits the outcome
            new = replace(new, webhook=original["webhook"])
        copy = Copy(
            self.workspaces.of(caller.tenant, original["workspace"] or of),
            self.workspaces.of(caller.tenant, original["workspace"] or id),
            of,
            id,
            {call.id for call in cut.dropped},
        )
        copies = await copy.stage()
        async with self.database.transaction() as connection:
            if admitted := await _admit(connection, new, of, asked):
                await _furnish(connection, new, of, cut)
                if asked.repeat_writes:
                    details = {"fork": id, "dropped_writes": len(cut.writes)}
                    await audit.record(
                        connection, caller.tenant, caller, "execution.repeated", of, **details
                    )
                for commit in copies:
                    await commit(connection)
        if not admitted:  # a request alongside this one used the key first
            return await self.start(caller, of, asked, idempotency_key, id)
        self.executions.bus.feeds.push(id, [new.first_event])
        return new.execution

    async def origin(self, tenant: str, id: str) -> Fork:
        async with self.database.connection() as connection:
            found(await executions.find(connection, tenant, id), id)
            if (row := await forks.origin(connection, id)) is None:
                raise NotFound(f"The execution {id} is not a fork.", code="not_a_fork")
        return Fork(**row)

    async def search(self, tenant: str, of: str, after: str, limit: int) -> list[Fork]:
        async with self.database.connection() as connection:
            found(await executions.find(connection, tenant, of), of)
            return [Fork(**row) for row in await forks.of(connection, of, after, limit)]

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
            name, revision = original[kind], original[f"{kind}_revision"]
            stored = self.planner.agents if original["agent"] else self.planner.flows
            now = await stored.resolve(caller.tenant, f"{name}@{revision}" if revision else name)
            if asked.model is not None and "model" not in now.definition.get("overridable", ()):
                message = "This key may not set 'model', which is not marked overridable."
                raise Forbidden(message, code="out_of_bounds")

    async def _plan(self, tenant: str, plan: Plan, asked: RetryRequest, cut: Cut) -> Plan:
        work = {name: getattr(plan.request, name) for name in plan.request.model_fields_set}
        if asked.model is not None:
            work |= {"model": asked.model, "stage_models": {}}
        request = Work.model_construct(**{n: v for n, v in work.items() if n not in _NOT_INHERITED})
        check_agent(request, await self.planner.actions.offer(tenant, plan.actions))
        await self.planner.skills.require_trusted(tenant, plan.skills.values())
        calls = [entry.value["id"] for entry in cut.kept if entry.is_call and plan.effort]
        fork = Forked(approvals=cut.approvals, writes=calls)
        return plan.model_copy(update={"request": request, "fork": fork})


def _cut(original: Row, recording: Recording, asked: RetryRequest) -> Cut:
    if recording.plan.remembers:
        raise Conflict("An extraction of memories cannot be forked.", code="not_forkable")
    if isinstance(asked, ForkRequest):
        cut = cutting.before(recording, asked.from_step)
    elif error := executions.as_execution(original).error:
        if error.code == "session_busy":  # a retry joins no session, so it would not wait its turn
            message = "It never began, because its session was busy. Start it again."
            raise Conflict(message, code="not_forkable")
        cut = cutting.before_failure(recording, error)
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
            settled.append(Entry(call.step, "action", _plain(call.model_copy(update=changes))))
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


def _prepare(
    caller: Caller, id: str, original: Row, plan: Plan, cut: Cut, key: tuple[str, bytes] | None
) -> NewExecution:
    origin = Origin(**{name: original[name] for name in Origin.model_fields})
    new = prepare(caller, id, plan, origin, key)
    if plan.effort:
        patches = [entry.value for entry in cut.kept if is_under(entry.name, "board")]
        new.execution.task = Board.of(plan.request, patches).summary()
    if cut.snapshot and codec.loads(cut.snapshot)["lifecycle"] != "open":
        new.execution.lifecycle = "sealed"
    return new


async def _admit(connection: Connection, new: NewExecution, of: str, asked: RetryRequest) -> bool:
    """The original's lock keeps it from being deleted, or retried twice at once."""
    original = found(await executions.lock(connection, of), of)
    if not await intake.admit(connection, new):
        return False
    from_step = asked.from_step if isinstance(asked, ForkRequest) else None
    if not (from_step or await forks.note_retry(connection, new.tenant, of) or asked.repeat_writes):
        retry = await forks.retry_of(connection, of)
        raise Conflict(
            f"It has been retried as {retry or 'an execution that was deleted'}, whose writes a "
            f"second retry could repeat. {'Retry that one, or set' if retry else 'Set'} "
            "repeat_writes.",
            code="already_retried",
        )
    requesters = {original["key_id"], *await forks.requesters(connection, of)}
    await forks.insert(connection, new.tenant, new.execution.id, of, from_step, sorted(requesters))
    return True


async def _furnish(connection: Connection, new: NewExecution, of: str, cut: Cut) -> None:
    id = new.execution.id

    def moved(encoded: str) -> str:
        """An execution reads only its own artifacts, so it is told of the copies."""
        return encoded.replace(folder_of(of), folder_of(id))

    await executions.inherit(connection, id, Usage())
    entries = [(entry.name, entry.kind, moved(codec.dumps(entry.value))) for entry in cut.kept]
    await steps.insert(connection, new.tenant, id, entries)
    if cut.snapshot and (version := codec.loads(cut.snapshot)["version"]):
        await snapshots.save(connection, new.tenant, id, version, moved(cut.snapshot))
    for body in cut.mail:
        await mailbox.post(
            connection, found(await executions.lock(connection, id), id), TOPIC, body
        )
