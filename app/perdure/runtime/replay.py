"""Running an exported execution again with today's code, to see where that would differ."""

from collections.abc import Mapping

from pydantic import ValidationError

from perdure.core.errors import Invalid
from perdure.core.models import describe
from perdure.core.records import Record
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.run import Run
from perdure.runtime.execute import load_context
from perdure.runtime.models.budget import Budget
from perdure.runtime.output.contract import Validator
from perdure.runtime.programs.registry import find_program
from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.recording.offline import OfflineServices
from perdure.runtime.recording.replayer import Difference, Replayer
from perdure.runtime.skills.skill import ExecutionSkills


class ReplayReport(Record):
    """Where a replay differed from the exported execution."""

    execution_id: str
    status: str
    """The execution's status when it was exported."""
    steps: int
    """The replies and action calls that were taken from the file."""
    differences: list[Difference]


async def replay(export: ExecutionExport, validators: Mapping[str, Validator]) -> ReplayReport:
    """Replay the export with no model, action or database. Raises Invalid if that cannot be."""
    if export.redaction == "content":
        raise Invalid("Its content is redacted, so there is nothing to replay.")
    try:
        return await _replay(export, validators)
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = describe(error.errors()) if isinstance(error, ValidationError) else repr(error)
        raise Invalid(f"It is damaged, or this release cannot follow it: {cause}") from None


async def _replay(export: ExecutionExport, validators: Mapping[str, Validator]) -> ReplayReport:
    recording = export.recording()
    plan = recording.plan
    program = find_program(plan)
    if missing := sorted(program.list_validators() - validators.keys()):
        raise Invalid(f"It needs the validator {missing[0]!r}. Name a plugin that has it.")
    offline = OfflineServices(plan.actions, export.context_tokens, validators)

    async def load_offline_context(run: Run) -> ExecutionContext:
        context = ExecutionContext(
            run=run,
            budget=Budget(plan.request.limits, run.journal.meter),
            tenant="default",
            agent=export.execution.agent,
            workspace=offline.workspace,
            sessions=offline,
            catalog=offline,
            skills=ExecutionSkills(plan.skills, offline),
        )
        return await load_context(program, context)

    replayer = Replayer(export, recording, load_offline_context)
    await program.replay(replayer)
    return ReplayReport(
        execution_id=export.execution.id,
        status=export.execution.status,
        steps=replayer.count_steps_used(),
        differences=replayer.differences,
    )
