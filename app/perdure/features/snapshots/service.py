"""Reading a flow's snapshots, and moving one to another installation."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Conflict, Invalid, NotFound
from perdure.core.ids import new_id
from perdure.core.models import StrictModel, describe, read_as
from perdure.core.records import ENDED, Execution, InboxItem, Record, Usage, Wait
from perdure.core.threads import in_thread
from perdure.db.database import Database
from perdure.engine.store import executions, inbox, mailbox, recordings, snapshots
from perdure.features.access.caller import Caller
from perdure.features.actions.service import ActionService
from perdure.features.audit import store as audit_store
from perdure.features.executions.launch import ExecutionDraft, Idempotency, Launcher
from perdure.features.executions.planning import Origin
from perdure.features.history import indexing
from perdure.features.signals.service import find_flow
from perdure.features.skills.service import SkillService
from perdure.runtime.durable.journal import (
    SIGNALS_TOPIC,
    EntryKind,
    JournalEntry,
    SaveSnapshot,
    find_enclosing,
)
from perdure.runtime.flows import portable
from perdure.runtime.flows.machine.machine import Machine
from perdure.runtime.flows.pinned import PinnedFlow
from perdure.runtime.flows.portable import Need
from perdure.runtime.flows.snapshot import Seal, Signalled
from perdure.runtime.flows.summary import FlowSummary, summarise
from perdure.runtime.fork_approvals import PREFIX, ForkOrigin
from perdure.runtime.plan import Plan
from perdure.runtime.recording import cut
from perdure.runtime.recording.recording import Recording, Seed


class FlowSnapshot(FlowSummary):
    flow: str | None
    flow_revision: int | None
    waiting_on: list[Wait] = Field(description="As on the execution; empty for an earlier version.")


class StoredVersion(Record):
    version: int
    bytes: int
    created_at: datetime


class ExportedEntry(StrictModel):
    name: Annotated[str, Field(pattern=r"^[!-~]{1,2000}$")]
    kind: EntryKind
    value: dict[str, Json]


class Export(StrictModel):
    """All that another installation needs to carry on. It holds no address and no credential."""

    format: Literal[1]
    origin: Origin
    plan: dict[str, Json]
    snapshot: dict[str, Json]
    entries: list[ExportedEntry] = Field(
        description="The journal of the steps that are under way, and earlier steps' approvals."
    )
    mail: list[Signalled | Seal] = Field(description="Accepted, and not yet acted on.")
    usage: Usage

    def journal_entries(self) -> list[JournalEntry]:
        return [JournalEntry(**vars(entry)) for entry in self.entries]


class Missing(Record):
    kind: Need
    name: str


class Readiness(Record):
    runnable: bool
    missing: list[Missing]


@dataclass(frozen=True)
class SnapshotService:
    """Reading, exporting and importing flows' snapshots."""

    database: Database
    launcher: Launcher
    actions: ActionService
    skills: SkillService

    async def read(self, tenant: str, id: str, version: int | None) -> FlowSnapshot:
        """Read a flow as it is now, or one of its stored versions."""
        async with self.database.connection() as connection:
            execution = executions.as_execution(await find_flow(connection, tenant, id))
            pinned = Plan.decode(await executions.read_plan(connection, id)).pinned_flow()
            if version is None:
                stored, tail = await snapshots.load(connection, id)
            elif (stored := await snapshots.find(connection, id, version)) is None:
                raise NotFound(f"The snapshot of version {version} is not kept.")
        machine = await in_thread(
            partial(pinned.load_machine, stored, tail if version is None else [])
        )
        summary = summarise(machine)
        if version is None and execution.lifecycle:
            summary.lifecycle = execution.lifecycle
            summary.open_steps = [] if execution.status in ENDED else summary.open_steps
        return FlowSnapshot(
            flow=execution.flow,
            flow_revision=execution.flow_revision,
            waiting_on=execution.waiting_on if version is None else [],
            **vars(summary),
        )

    async def list_versions(self, tenant: str, id: str) -> list[StoredVersion]:
        async with self.database.connection() as connection:
            await find_flow(connection, tenant, id)
            rows = await snapshots.list_versions(connection, id)
        return [StoredVersion(version=v, bytes=size, created_at=at) for v, size, at in rows]

    async def export(self, caller: Caller, id: str) -> Export:
        """Export a flow. Nothing in it is redacted, or it could not be run."""
        async with recordings.read_consistently(self.database) as connection:
            row = await find_flow(connection, caller.tenant, id)
            if row["status"] in ("completed", "failed"):
                raise Conflict(
                    f"The flow has {row['status']}, so nothing is left to run.", code="flow_closed"
                )
            plan = codec.loads(await executions.read_plan(connection, id))
            recording = await recordings.read(connection, id)
            stored, tail = await snapshots.load(connection, id)
            _, mail = await mailbox.fetch(connection, id, 0)
            items = await inbox.list_for_execution(connection, id)
        if fork := plan.pop("fork", None):
            _require_renewed(recording, ForkOrigin(**fork))
        machine = await in_thread(partial(recording.plan.pinned_flow().load_machine, stored, tail))
        entries = await in_thread(partial(_select_needed, recording, machine))
        carried = _select_exported([*entries, *_record_claimed_writes(entries, items)], machine)
        async with self.database.connection() as connection:
            await audit_store.record(
                connection, caller.tenant, caller, "execution.exported", id, redact="none"
            )
        return Export(
            format=1,
            origin=Origin.from_row(row),
            plan=plan,
            snapshot=codec.loads(machine.snapshot.encode()),
            entries=[ExportedEntry(**vars(entry)) for entry in carried],
            mail=[each.body for each in mail if each.topic == SIGNALS_TOPIC],
            usage=Usage(**codec.loads(row["usage"])) + Usage(**codec.loads(row["reserved"])),
        )

    async def check(self, tenant: str, export: Export) -> Readiness:
        """Report what is missing for an export to run here. Raises Invalid if it is damaged."""
        _, pinned, _ = _load_export(export)
        tenant_config = await self.actions.load_tenant_config(tenant, pinned.actions)
        available: dict[Need, Container[str]] = {
            "action": tenant_config.actions,
            "handler": tenant_config.handlers,
            "model": tenant_config.profiles,
            "skill": [
                r for r, pin in pinned.skills.items() if await self.skills.has_trusted(tenant, pin)
            ],
            "validator": tenant_config.validators,
        }
        needs = sorted(portable.list_needs(pinned))
        missing = [
            Missing(kind=kind, name=name) for kind, name in needs if name not in available[kind]
        ]
        return Readiness(runnable=not missing, missing=missing)

    async def import_flow(
        self, caller: Caller, export: Export, idempotency_key: str | None
    ) -> Execution:
        """Start a new execution that carries on from the export."""
        id = new_id("ex")
        leave_out = partial(
            indexing.leave_out_usage, tenant=caller.tenant, id=id, usage=export.usage
        )

        async def make_draft() -> ExecutionDraft:
            if missing := (await self.check(caller.tenant, export)).missing:
                names = ", ".join(f"the {each.kind} {each.name!r}" for each in missing)
                raise Invalid(f"This installation lacks {names}.", code="snapshot_not_runnable")
            plan, _, machine = _load_export(export)
            plan.request = plan.request.model_copy(update={"session": None, "memory": None})
            seed = _make_seed(export, machine)
            return ExecutionDraft(plan, export.origin, seed=seed, after_insert=leave_out)

        idempotency = Idempotency.from_key(
            idempotency_key, lambda: codec.loads(codec.encode(export))
        )
        return await self.launcher.launch(caller, id, idempotency, make_draft)


def _select_needed(recording: Recording, machine: Machine) -> list[JournalEntry]:
    approvals = set(cut.keep_all(recording).approvals)
    return [
        entry
        for entry in recording.entries
        if entry.name in approvals or find_enclosing(entry.name, machine.snapshot.effects)
    ]


def _select_exported(entries: Sequence[JournalEntry], machine: Machine) -> list[JournalEntry]:
    """Return the entries that an export carries.

    The approvals of steps that have ended travel too, since a fork must ask for them again.
    """
    past = [
        e
        for e in entries
        if _is_approved(e) and not find_enclosing(e.name, machine.snapshot.effects)
    ]
    return list(
        {entry.name: entry for entry in [*past, *portable.select_portable(entries)]}.values()
    )


def _is_approved(entry: JournalEntry) -> bool:
    return entry.name.endswith("/approval") and entry.value.get("status") == "approved"


def _record_claimed_writes(
    entries: Sequence[JournalEntry], items: Sequence[InboxItem]
) -> Iterator[JournalEntry]:
    """Yield an entry for each claimed write.

    A write that a program has taken is not handed out anew. Unanswered, it goes to a person.
    """
    claimed = {item.id: item for item in items if item.is_claimed_write}
    names = {entry.name for entry in entries}
    for entry in entries:
        name, _, last = entry.name.rpartition("/")
        if last == "asked" and name not in names and (item := claimed.get(entry.value["id"])):
            if item.status not in ("answered", "denied"):
                item.status = "expired"
                item.resolved_at = item.claimed_until
            yield JournalEntry(name=name, kind="result", value=codec.loads(codec.encode(item)))


def _require_renewed(recording: Recording, fork: ForkOrigin) -> None:
    """Refuse a fork whose kept approvals have not been given again.

    An export is no fork, so it would go on without the approvals that a fork asks for again.
    """
    given = {entry.name for entry in recording.entries if entry.value.get("status") == "approved"}
    if any(f"{PREFIX}/{name}" not in given for name in fork.approvals):
        message = "This fork has kept approvals that have not been given again."
        raise Conflict(message, code="approval_needed")


def _make_seed(export: Export, machine: Machine) -> Seed:
    snapshot = machine.snapshot
    entries = _select_exported(export.journal_entries(), machine)
    return Seed(
        entries=entries,
        snapshot=SaveSnapshot(snapshot.version, snapshot.encode()),
        is_sealed=snapshot.lifecycle != "open" or Seal() in export.mail,
        messages=export.mail,
        timers=portable.find_pending_timers(entries),
        usage=export.usage,
    )


def _load_export(export: Export) -> tuple[Plan, PinnedFlow, Machine]:
    try:
        plan = read_as(Plan, export.plan)
        pinned = plan.pinned_flow()
        if plan.fork:
            raise Invalid("plan.fork: an export has none.")
        machine = pinned.load_machine(codec.dumps(export.snapshot), [])
        portable.check_references(pinned, machine, export.journal_entries())
        for entry in filter(_is_approved, export.journal_entries()):
            InboxItem.model_validate(entry.value)
    except (Invalid, ValueError, LookupError, TypeError) as error:
        cause = describe(error.errors()) if isinstance(error, ValidationError) else error
        message = f"The snapshot is damaged, or from a newer release: {cause}"
        raise Invalid(message, code="snapshot_invalid") from None
    return plan, pinned, machine
