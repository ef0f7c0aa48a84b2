"""Forking an execution from a step, and retrying one from where it failed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Annotated

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Forbidden, Invalid, NotFound
from perdure.core.models import StrictModel
from perdure.core.records import (
    ENDED,
    ActionRecord,
    Execution,
    FlagIfSet,
    InboxItem,
    Record,
    TextIfAny,
)
from perdure.core.threads import in_thread
from perdure.db.database import Connection, Database
from perdure.engine.store import executions, inbox, recordings
from perdure.engine.store.rows import ExecutionRow
from perdure.features.access.caller import Bounds, Caller
from perdure.features.audit import store as audit_store
from perdure.features.executions.checks import check_agent
from perdure.features.executions.launch import ExecutionDraft, Idempotency, Launcher
from perdure.features.executions.planning import Origin, Planner
from perdure.features.executions.service import require_found
from perdure.features.forks import replanning, store
from perdure.features.users.secrets import SecretService
from perdure.features.workspaces.service.copies import WorkspaceCopy
from perdure.features.workspaces.service.workspaces import WorkspaceService
from perdure.runtime.actions.artifacts import get_artifact_folder
from perdure.runtime.calls.unknown import build_decision
from perdure.runtime.durable.journal import JournalEntry, SaveSnapshot
from perdure.runtime.plan import Plan
from perdure.runtime.programs.registry import find_program
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording, Seed
from perdure.runtime.request import ExecutionSpec, Secrets, reveal

_NOT_INHERITED = {"session", "on_busy", "memory"}
START = "@start"
"""As a `from_step`, it keeps no step."""


class BaseForkRequest(StrictModel):
    model: str | None = Field(None, description="In place of the request's, for every stage.")
    agent: Annotated[TextIfAny, Field(max_length=100)] = Field(
        None, description="In place of the original's, such as another revision: `name@2`."
    )
    repeat_writes: bool = Field(False, description="Go ahead even if a dropped step wrote.")
    secrets: Secrets = Field(default_factory=dict, description="A retry keeps those left out.")


class RetryRequest(BaseForkRequest):
    in_session: FlagIfSet = Field(False, description="It takes the failed turn's place.")


class ForkRequest(BaseForkRequest):
    from_step: str = Field(
        START,
        min_length=1,
        max_length=2000,
        description="As events name it. By default, it begins anew.",
    )


class Fork(Record):
    execution_id: str
    forked_from: str
    from_step: str | None = Field(description="Null for a retry.")
    created_at: datetime


@dataclass(frozen=True)
class ForkService:
    """Forks and retries: starting them, and looking them up."""

    database: Database
    launcher: Launcher
    planner: Planner
    workspaces: WorkspaceService
    secrets: SecretService

    async def start(
        self,
        caller: Caller,
        original_id: str,
        fork_request: BaseForkRequest,
        idempotency_key: str | None,
        id: str,
    ) -> Execution:
        """Start a fork, or a retry, unless the key has started one."""
        idempotency = Idempotency.from_key(
            idempotency_key, lambda: [original_id, fork_request.model_dump(exclude={"secrets"})]
        )
        make_draft = partial(self._make_draft, caller, original_id, fork_request, id)
        return await self.launcher.launch(caller, id, idempotency, make_draft)

    async def _make_draft(
        self, caller: Caller, original_id: str, fork_request: BaseForkRequest, id: str
    ) -> ExecutionDraft:
        async with recordings.read_consistently(self.database) as connection:
            original = require_found(
                await executions.find(connection, caller.tenant, original_id), original_id
            )
            recording = await recordings.read(connection, original_id)
            items = await inbox.list_for_execution(connection, original_id)
            is_retry = isinstance(fork_request, RetryRequest)
            secrets = await self.secrets.read(connection, original_id) if is_retry else {}
        secrets |= reveal(fork_request.secrets)
        await self._require_allowed(caller, original, recording.plan, fork_request)
        if original["status"] in ENDED:
            recording = _apply_late_decisions(recording, original_id, items)
        cut = await in_thread(partial(_cut_recording, original, recording, fork_request))
        plan = recording.plan
        origin = Origin.from_row(original)
        if fork_request.agent is not None:
            plan, origin, _ = await replanning.plan_on_agent(
                self.planner, caller, original, plan, fork_request.agent
            )
            cut = replanning.fit_cut(cut, recording.plan, plan)
        plan = await self._plan_fork(caller.tenant, plan, fork_request, cut)
        if secrets:
            plan.secret_names = sorted(secrets)
        targets = {name: name for name in _list_agents_workspaces(recording)}
        targets[original["workspace"] or original_id] = original["workspace"] or id
        copies = []
        for source, target in sorted(targets.items()):
            copy = WorkspaceCopy(
                self.workspaces.open_unchecked(caller.tenant, source),
                self.workspaces.open_unchecked(caller.tenant, target),
                original_id,
                id,
                {call.id for call in cut.dropped},
            )
            copies += await copy.stage()

        async def lock_original(connection: Connection) -> None:
            """Keep it from being deleted, or retried twice at once."""
            require_found(await executions.lock(connection, original_id), original_id)

        async def link_to_original(connection: Connection) -> None:
            await _link(connection, original, id, fork_request)
            if fork_request.repeat_writes:
                details = {"fork": id, "dropped_writes": len(cut.writes)}
                await audit_store.record(
                    connection, caller.tenant, caller, "execution.repeated", original_id, **details
                )
            for commit in copies:
                await commit(connection)

        return ExecutionDraft(
            plan,
            origin,
            seed=await in_thread(partial(_make_seed, cut, original_id, id)),
            secrets=secrets,
            takes_place_of=original_id if plan.request.session else None,
            # Whoever heard of the failure awaits the retry's outcome.
            webhook=None if isinstance(fork_request, ForkRequest) else original["webhook"],
            before_insert=lock_original,
            after_insert=link_to_original,
        )

    async def get_origin(self, tenant: str, id: str) -> Fork:
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, id), id)
            row = await store.find(connection, id)
            if row is None:
                raise NotFound(f"The execution {id} is not a fork.", code="not_a_fork")
        return Fork(**row)

    async def search(self, tenant: str, original_id: str, after: str, limit: int) -> list[Fork]:
        async with self.database.connection() as connection:
            require_found(await executions.find(connection, tenant, original_id), original_id)
            return [
                Fork(**row) for row in await store.list_forks(connection, original_id, after, limit)
            ]

    async def _require_allowed(
        self, caller: Caller, original: ExecutionRow, plan: Plan, fork_request: BaseForkRequest
    ) -> None:
        """Refuse a fork that this key may not start.

        Another key's request may have set what this one could not.
        """
        if original["key_id"] != caller.key_id:
            if caller.bounds != Bounds():
                message = "A key with bounds may fork only the executions that it started."
                raise Forbidden(message, code="out_of_bounds")
            if not caller.has_scope("admin") and _uses_auto_allow(
                plan.model_dump(exclude_unset=True)
            ):
                message = "It uses auto_allow, so only its own key or an admin may fork it."
                raise Forbidden(message, code="missing_scope")
        if caller.bounds.limits_starts:
            overridable = await self._read_overridable(caller.tenant, original)
            if fork_request.model is not None and "model" not in overridable:
                message = "This key may not set 'model', which is not marked overridable."
                raise Forbidden(message, code="out_of_bounds")

    async def _read_overridable(self, tenant: str, original: ExecutionRow) -> list[str]:
        """Return the fields that the original's definition lets a key set. Raises Invalid."""
        if original["agent"]:
            stored = self.planner.agents
            name = original["agent"]
            revision = original["agent_revision"]
        elif original["flow"]:
            stored = self.planner.flows
            name = original["flow"]
            revision = original["flow_revision"]
        else:
            return []
        current = await stored.resolve(tenant, f"{name}@{revision}" if revision else name)
        return list(current.definition.get("overridable", ()))

    async def _plan_fork(
        self, tenant: str, plan: Plan, fork_request: BaseForkRequest, cut: Cut
    ) -> Plan:
        execution_spec = {
            name: getattr(plan.request, name) for name in plan.request.model_fields_set
        }
        if fork_request.model is not None:
            execution_spec |= {"model": fork_request.model, "stage_models": {}}
        execution_spec.pop("webhook", None)  # another agent's, which did not hear of the original
        in_session = isinstance(fork_request, RetryRequest) and fork_request.in_session
        if in_session and not plan.request.session:
            raise Invalid("in_session: the execution has no session.")
        request = ExecutionSpec.model_construct(
            **{n: v for n, v in execution_spec.items() if in_session or n not in _NOT_INHERITED}
        )
        check_agent(request, await self.planner.actions.load_tenant_config(tenant, plan.actions))
        await self.planner.skills.require_trusted(tenant, plan.skills.values())
        fork = find_program(plan).describe_fork(cut)
        return plan.model_copy(update={"request": request, "fork": fork})


def _list_agents_workspaces(recording: Recording) -> set[str]:
    """List the workspaces of the stored agents that were pinned, where their artifacts are."""
    names = {agent.workspace for agent in recording.plan.agents.values()}
    for entry in recording.entries:
        if entry.name.rpartition("/")[0].endswith("/@pins"):
            agents = (entry.value.get("value") or {}).get("agents", {})
            names.update(agent.get("workspace") for agent in agents.values())
    return {name for name in names if name}


def _cut_recording(
    original: ExecutionRow, recording: Recording, fork_request: BaseForkRequest
) -> Cut:
    program = find_program(recording.plan)
    program.require_forkable()
    if isinstance(fork_request, ForkRequest):
        is_anew = fork_request.from_step == START
        cut = (
            program.cut_all(recording)
            if is_anew
            else program.cut_before(recording, fork_request.from_step)
        )
    elif error := executions.as_execution(original).error:
        if error.code == "session_busy":  # a retry joins no session, so it would not wait its turn
            message = "It never began, because its session was busy. Start it again."
            raise Conflict(message, code="not_forkable")
        cut = program.cut_before_failure(recording, error)
    else:
        message = f"The execution is {original['status']}, not failed. Fork it from a step."
        raise Conflict(message, code="not_failed")
    if cut.writes and not fork_request.repeat_writes:
        listed = ", ".join(f"{c.action} at {c.step} ({c.status})" for c in cut.writes[:5])
        raise Conflict(
            f"It would drop {len(cut.writes)} of the calls that wrote or may have, and could "
            f"repeat them: {listed}. Fork from a later step, or set repeat_writes.",
            code="would_repeat_writes",
        )
    return cut


def _apply_late_decisions(recording: Recording, id: str, items: Sequence[InboxItem]) -> Recording:
    """Add what people said of unknown outcomes after the end, which no worker journaled."""
    answers = {item.id: item.value for item in items if item.status == "answered"}
    settled = []
    for call in recording.calls.values():
        if call.status == "unknown" and (answer := answers.get(build_decision(id, call).id)):
            done = {"status": "success", "result": answer.get("result"), "error": None}
            changes = done if answer["outcome"] == "done" else {"status": "cancelled", "tries": 0}
            settled.append(
                JournalEntry(call.step, "action", _as_json(call.model_copy(update=changes)))
            )
    names = {entry.name for entry in settled}
    return replace(
        recording, entries=[e for e in recording.entries if e.name not in names] + settled
    )


def _as_json(call: ActionRecord) -> Json:
    return codec.loads(codec.encode(call))


def _uses_auto_allow(value: Json) -> bool:
    if isinstance(value, dict):
        return bool(value.get("auto_allow")) or any(map(_uses_auto_allow, value.values()))
    return isinstance(value, list) and any(map(_uses_auto_allow, value))


async def _link(
    connection: Connection, original: ExecutionRow, id: str, fork_request: BaseForkRequest
) -> None:
    """Record whose fork it is. Raises Conflict for a second retry."""
    tenant = original["tenant"]
    original_id = original["id"]
    from_step = fork_request.from_step if isinstance(fork_request, ForkRequest) else None
    if not (
        from_step
        or await store.note_retry(connection, tenant, original_id)
        or fork_request.repeat_writes
    ):
        retry = await store.find_latest_retry(connection, original_id)
        raise Conflict(
            f"It has been retried as {retry or 'an execution that was deleted'}, whose writes a "
            f"second retry could repeat. {'Retry that one, or set' if retry else 'Set'} "
            "repeat_writes.",
            code="already_retried",
        )
    requesters = {original["key_id"], *await store.read_requesters(connection, original_id)}
    await store.insert(connection, tenant, id, original_id, from_step, sorted(requesters))
    if from_step is None:
        await executions.save_retry(connection, original_id, id)


def _make_seed(cut: Cut, original_id: str, id: str) -> Seed:
    def relocate(encoded: str) -> str:
        """Point to the copies of the artifacts, since an execution reads only its own."""
        return encoded.replace(get_artifact_folder(original_id), get_artifact_folder(id))

    entries = [replace(e, value=codec.loads(relocate(codec.dumps(e.value)))) for e in cut.kept]
    if cut.snapshot is None:
        return Seed(entries)
    state = codec.loads(cut.snapshot)
    snapshot = SaveSnapshot(state["version"], relocate(cut.snapshot))
    return Seed(entries, snapshot, is_sealed=state["lifecycle"] != "open", messages=cut.messages)
