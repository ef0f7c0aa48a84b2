"""Running an exported execution again with today's code, to see where that would differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import ValidationError

from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import describe
from perdure.core.records import Execution, Record
from perdure.runtime.actions.handlers import Handler, describe_missing_handler
from perdure.runtime.context import ExecutionContext, TenantCatalog
from perdure.runtime.durable.run import Run
from perdure.runtime.execute import load_context
from perdure.runtime.models.budget import Budget
from perdure.runtime.output.contract import Validator
from perdure.runtime.programs.program import Program
from perdure.runtime.programs.registry import find_program
from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.recording.offline import OfflineServices
from perdure.runtime.recording.recording import Recording
from perdure.runtime.recording.replayer import Difference, Replayer
from perdure.runtime.skills.skill import ExecutionSkills
from perdure.runtime.workflow_definition import Workflows


class ReplayReport(Record):
    """Where a replay differed from the exported execution."""

    execution_id: str
    status: str
    """The execution's status when it was exported."""
    steps: int
    """The replies and action calls that were taken from the file."""
    differences: list[Difference]


async def replay(
    export: ExecutionExport,
    validators: Mapping[str, Validator],
    handlers: Mapping[str, Handler] = {},
    workflows: Workflows | None = None,
) -> ReplayReport:
    """Replay the export with no model, action or database. Raises Invalid if that cannot be."""
    if export.redaction == "content":
        raise Invalid("Its content is redacted, so there is nothing to replay.")
    try:
        return await _replay(
            export,
            OfflineServices({}, export.context_tokens, validators, handlers, workflows or {}),
        )
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = describe(error.errors()) if isinstance(error, ValidationError) else repr(error)
        raise Invalid(f"It is damaged, or this release cannot follow it: {cause}") from None


async def find_missing_code(
    execution: Execution, recording: Recording, catalog: TenantCatalog
) -> list[str]:
    """Replay an unfinished execution, and say where it would wait for other code than this."""
    plan = recording.plan
    missing = [
        describe_missing_handler(name) for name in plan.handlers if name not in catalog.handlers
    ]
    offline = OfflineServices({}, {}, catalog.validators, catalog.handlers, catalog.workflows)
    program = find_program(plan)
    replayer = _make_replayer(program, execution, [], recording, offline)
    await replayer.run(program.run, must_finish=False)
    missing += [each.replayed for each in replayer.differences if each.aspect == "code"]
    return list(dict.fromkeys(missing))


def _make_replayer(
    program: Program,
    execution: Execution,
    events: Sequence[dict[str, Json]],
    recording: Recording,
    offline: OfflineServices,
) -> Replayer:
    plan = program.plan
    offline = replace(offline, specs=plan.actions)

    async def load_offline_context(run: Run) -> ExecutionContext:
        context = ExecutionContext(
            run=run,
            budget=Budget(plan.request.limits, run.journal.meter),
            tenant="default",
            agent=execution.agent,
            workspace=offline.workspace,
            sessions=offline,
            catalog=offline,
            skills=ExecutionSkills(plan.skills, offline),
            definitions=offline,
            interceptor=replayer,
        )
        return await load_context(program, context)

    replayer = Replayer(execution, events, recording, load_offline_context)
    return replayer


async def _replay(export: ExecutionExport, offline: OfflineServices) -> ReplayReport:
    recording = export.recording()
    program = find_program(recording.plan)
    if missing := sorted(program.list_validators() - offline.validators.keys()):
        raise Invalid(f"It needs the validator {missing[0]!r}. Name a plugin that has it.")
    workflow = recording.plan.workflow
    if workflow and workflow.name not in offline.workflows:
        raise Invalid(f"It needs the workflow {workflow.name!r}. Name a plugin that has it.")
    replayer = _make_replayer(program, export.execution, export.events, recording, offline)
    replayer.reruns_delegates = True
    await program.replay(replayer)
    return ReplayReport(
        execution_id=export.execution.id,
        status=export.execution.status,
        steps=replayer.count_steps_used(),
        differences=replayer.differences,
    )
