"""An execution that is a workflow in Python.

Each `continue_as_new` begins a generation with a history of its own. A snapshot points to the
latest, so resuming reads none of the earlier ones.
"""

from collections.abc import Sequence
from functools import partial

from pydantic import ValidationError

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Invalid
from perdure.core.models import describe
from perdure.core.records import Error, Execution, Outcome
from perdure.runtime.actions.policy import Policy
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import SaveSnapshot
from perdure.runtime.durable.missing_code import wait_for_code
from perdure.runtime.output.contract import check_result
from perdure.runtime.plan import Plan
from perdure.runtime.programs import workflow_cuts
from perdure.runtime.programs.program import Program
from perdure.runtime.recording.cut import Cut
from perdure.runtime.recording.recording import Recording, Seed
from perdure.runtime.recording.replayer import Replayer
from perdure.runtime.workflow_definition import Workflow
from perdure.runtime.workflows.context import WorkflowContext, pin_defaults
from perdure.runtime.workflows.driver import WorkflowDriver
from perdure.runtime.workflows.history import PREFIX, Generation, WorkflowStart, log_name
from perdure.runtime.workflows.instance import CodeMismatch, ContinueAsNew, WorkflowInstance
from perdure.runtime.workflows.operations import Operations


class WorkflowProgram(Program):
    """The program for a plan with a `workflow`."""

    computes_result = True

    @staticmethod
    def matches(plan: Plan) -> bool:
        return plan.workflow is not None

    async def run(self, context: ExecutionContext) -> Outcome:
        journal = context.run.journal
        generation = await self._load_generation(context)
        while True:
            workflow = await self._find_workflow(context, generation)
            operations = Operations(context, self.plan.request, generation.prefix)
            driver = WorkflowDriver(operations, partial(_call, workflow), is_main=True)
            start = generation.start.model_copy(update={"version": workflow.version})
            try:
                result = await driver.run(start)
                break
            except CodeMismatch as mismatch:
                step = "/".join(filter(None, [generation.prefix, mismatch.step]))
                about = f"{workflow.name}@{workflow.version} no longer fits this run."
                await wait_for_code(context.run, step, f"{about} {mismatch}")
            except ContinueAsNew as continuing:
                generation = _make_next(generation, driver.instance, continuing.input)
                journal.apply(SaveSnapshot(generation.version, codec.dumps(generation)))
                await journal.commit()
        output = self.plan.request.output
        return await check_result(output, context.catalog.validators, driver.instance.text, result)

    def initialize(self, execution: Execution, seed: Seed) -> None:
        assert self.plan.workflow
        execution.workflow = self.plan.workflow.name
        execution.workflow_version = self.plan.workflow.version
        execution.lifecycle = "sealed" if seed.is_sealed else "open"

    def list_policies(self) -> Sequence[Policy]:
        return self.plan.request.policy

    def cut_before(self, recording: Recording, step: str) -> Cut:
        return workflow_cuts.cut_before(recording, step)

    def cut_before_failure(self, recording: Recording, error: Error) -> Cut:
        return workflow_cuts.cut_before_failure(recording)

    async def replay(self, replayer: Replayer) -> None:
        await replayer.check_outcome(self.run)

    async def _load_generation(self, context: ExecutionContext) -> Generation:
        assert self.plan.workflow
        snapshot, _ = await context.run.journal.load_snapshot()
        if snapshot:
            return Generation.model_validate(codec.loads(snapshot))
        start = WorkflowStart(
            input=self.plan.request.input,
            seed=context.interceptor.make_seed(PREFIX),
            version=self.plan.workflow.version,
        )
        return Generation(version=1, start=start)

    async def _find_workflow(self, context: ExecutionContext, generation: Generation) -> Workflow:
        """Return the version that the generation began with, or for a new one the newest."""
        assert self.plan.workflow
        name = self.plan.workflow.name
        journal = context.run.journal
        await journal.load([f"{generation.prefix}/@log"])
        first = journal.get(log_name(generation.prefix, 1))
        versions = context.catalog.workflows.get(name, {})
        version = first["value"]["version"] if first else generation.start.version
        version = version or max(versions, default=None)
        if version is None or version not in versions:
            wanted = f"{name}@{version}" if version else name
            await wait_for_code(context.run, None, f"The workflow {wanted} is not registered.")
        return versions[version]


async def _call(workflow: Workflow, ctx: WorkflowContext, input: Json) -> Json:
    arguments = workflow.read_arguments(input)
    pin_defaults(arguments, [input])
    result = await workflow.function(ctx, *arguments)
    try:
        return workflow.dump_result(result)
    except ValidationError as error:
        raise Invalid(f"Its result breaks its return hint: {describe(error.errors())}") from None


def _make_next(generation: Generation, ended: WorkflowInstance, input: Json) -> Generation:
    signals = [(name, value) for name, values in ended.kept_signals.items() for value in values]
    start = WorkflowStart(
        input=input,
        seed=f"{ended.random.getrandbits(128):x}",
        signals=signals,
        is_sealed=ended.is_sealed,
    )
    return Generation(version=generation.version + 1, start=start)
