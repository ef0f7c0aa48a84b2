"""Running a flow's handler that takes `ctx`. It is a small workflow, under its step's name."""

import inspect
from functools import partial

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure, StepFailed
from perdure.runtime.actions.action import CallContext
from perdure.runtime.actions.handlers import CHANGES, StepContext
from perdure.runtime.actions.identity import Identity
from perdure.runtime.agent.spec import AgentSpec
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.missing_code import wait_for_code
from perdure.runtime.workflow_definition import WorkflowFunction
from perdure.runtime.workflows.context import WorkflowContext
from perdure.runtime.workflows.driver import WorkflowDriver
from perdure.runtime.workflows.history import WorkflowStart
from perdure.runtime.workflows.instance import CodeMismatch
from perdure.runtime.workflows.operations import Operations


def takes_workflow_context(function: object) -> bool:
    """Tell whether a handler takes `ctx`: by its hint, or as one of two parameters."""
    assert callable(function)
    parameters = inspect.signature(function).parameters.values()
    return any(map(_is_hinted, parameters)) or (
        len(parameters) == 2 and any(p.name == "ctx" and p.default is p.empty for p in parameters)
    )


async def run_handler(
    context: ExecutionContext,
    request: AgentSpec,
    step: str,
    function: WorkflowFunction,
    seen: dict[str, Json],
    arguments: dict[str, Json],
) -> Json:
    """Return the handler's value, and its changes to the flow. Raises a Failure."""
    # What it sees is journaled, since the flow's state may change while it waits.
    seed = context.interceptor.make_seed(step)
    start = WorkflowStart(input={"seen": seen, "arguments": arguments}, seed=seed)
    operations = Operations(context, request, f"{step}/@handler")
    try:
        return await WorkflowDriver(operations, partial(_call, function, step), is_main=False).run(
            start
        )
    except CodeMismatch as mismatch:
        await wait_for_code(context.run, step, f"Its handler no longer fits this run. {mismatch}")
    except Failure as failure:
        if failure.code == "limit_exceeded":
            context.run.stop(failure)
        raise StepFailed(failure.message, code=failure.code) from None


async def _call(function: WorkflowFunction, name: str, ctx: WorkflowContext, given: Json) -> Json:
    key = f"{ctx.execution_id}/{name}"
    identity = Identity(ctx.user, ctx.context)
    call = CallContext(key, ctx.execution_id, name, tenant=ctx.tenant, _identity=identity)
    step = StepContext(given["seen"], given["arguments"], call, publish_now=ctx.publish)
    parameters = list(inspect.signature(function).parameters.values())
    hinted = [each.name for each in parameters if _is_hinted(each)] or ["ctx"]
    value = await function(
        **{each.name: ctx if each.name in hinted else step for each in parameters}
    )
    return codec.loads(codec.encode({"value": value, CHANGES: step.changes}))


def _is_hinted(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (WorkflowContext, "WorkflowContext")
