"""Running the cases for real, with a worker and a database that last only as long as they do."""

import asyncio
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from perdure.cli.databases import use_scratch_settings
from perdure.cli.evaluation.cases import EvalCase, read_cases
from perdure.cli.evaluation.checks import find_unmet_check, require_known_actions
from perdure.cli.evaluation.playback import Playback, PlaybackInterceptor
from perdure.cli.evaluation.report import Result
from perdure.cli.evaluation.stored import Stored, copy_stored
from perdure.cli.process import open_services
from perdure.cli.terminal import escape_controls
from perdure.config.loading import find_config
from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Refusal, StartupError
from perdure.core.ids import new_id
from perdure.core.models import read_as
from perdure.core.records import ENDED, Wait
from perdure.features.access.caller import DEFAULT_TENANT, Caller
from perdure.runtime.request import ExecutionRequest, ExecutionSpec
from perdure.runtime.tasks.spec import TASK_STRATEGIES
from perdure.runtime.workspace.contents import Precondition
from perdure.services import Services
from perdure.worker.worker import Worker

CALLER = Caller("eval", "eval", DEFAULT_TENANT, frozenset({"admin"}))
_OF_A_TASK = {"goal", "success_criteria", "deliverables", "effort", "strategy"}
PLAIN = "plain"
"""In place of a strategy: one agent that has the task's tools, and that nothing checks."""


@dataclass(frozen=True)
class Options:
    """What to compare, and how often and how long to run each case."""

    models: Sequence[str]
    strategies: Sequence[str]
    runs: int
    seconds: float
    agents: Sequence[str] = ()
    """To take the place of the agent that a case names."""
    stored: Stored = field(default_factory=dict)
    concurrency: int = 1
    exports: Path | None = None
    """A folder in which to keep each run."""


@dataclass(frozen=True)
class Trial:
    """One case with one agent, one model and one strategy."""

    case: EvalCase
    files: dict[str, bytes]
    request: ExecutionRequest
    model: str
    agent: str | None
    """If agents are compared."""
    strategy: str
    deliverables: Sequence[str]


async def evaluate_file(path: Path, config: Path | None, options: Options) -> list[Result]:
    """Run every trial in a file.

    Raises StartupError, before anything runs, for a case that the service would refuse.
    """
    cases = read_cases(path)
    with use_scratch_settings("eval") as settings:
        opening = open_services(settings, find_config(config), may_own_database=True)
        async with opening as (services, listener), services.catalog.open_resources():
            await copy_stored(services, CALLER, options.stored)
            agents: Sequence[str | None] = [*options.agents] if options.agents else [None]
            trials = [
                trial
                for case in cases
                for agent in agents
                for trial in await _list_trials(services, case, agent, path.parent, options)
            ]
            services.interceptor = interceptor = PlaybackInterceptor()
            is_live = all(case.responses is None for case in cases)
            worker = Worker(services, listener, sends_webhooks=is_live)
            loops = [asyncio.create_task(loop) for loop in (listener.run(), services.bus.run())]
            working = asyncio.create_task(worker.run())
            try:
                return await _run_all(services, interceptor, trials, options)
            finally:
                worker.drain()
                await asyncio.wait([working], timeout=settings.drain_seconds + 1)
                for loop in loops:
                    loop.cancel()


async def _run_all(
    services: Services, interceptor: PlaybackInterceptor, trials: Sequence[Trial], options: Options
) -> list[Result]:
    slots = asyncio.Semaphore(options.concurrency)

    async def run(trial: Trial) -> Result:
        async with slots:
            id = new_id("ex")
            interceptor.playbacks[id] = playback = Playback(trial.case)
            result = await _run(services, id, trial, playback, options.seconds)
        print(escape_controls(result.describe()), file=sys.stderr)
        if options.exports:
            export = await services.exports.export(CALLER, id, "marked")
            (options.exports / f"{id}.json").write_bytes(codec.encode(export))
        return result

    return await asyncio.gather(*(run(trial) for trial, _ in product(trials, range(options.runs))))


async def _list_trials(
    services: Services, case: EvalCase, agent: str | None, base: Path, options: Options
) -> list[Trial]:
    trials = []
    files = case.read_files(base)
    tenant_config = await services.planner.actions.load_tenant_config(DEFAULT_TENANT)
    try:
        for model in options.models or [""]:
            fields = (
                case.request.written()
                | {"workspace": "checked"}
                | ({"model": model} if model else {})
                | ({"agent": agent} if agent else {})
            )
            plan, *_ = await services.planner.plan(CALLER, read_as(ExecutionRequest, fields))
            require_known_actions(case, plan, tenant_config.actions)
            execution_spec = plan.request
            fields["session"] = execution_spec.session  # which may be its agent's
            usual = (
                TASK_STRATEGIES
                if "strategy" not in execution_spec.model_fields_set
                else [execution_spec.strategy]
            )
            for strategy in (
                (options.strategies or usual) if execution_spec.goal else [execution_spec.strategy]
            ):
                given = fields | {"strategy": strategy}
                request = read_as(
                    ExecutionRequest, _as_plain(plan.request) if strategy == PLAIN else given
                )
                alias = execution_spec.model or ""
                trials.append(
                    Trial(case, files, request, alias, agent, strategy, execution_spec.deliverables)
                )
    except Refusal as refusal:
        raise StartupError(f"The case {case.name!r}: {refusal}") from None
    return trials


def _as_plain(task: ExecutionSpec) -> dict[str, Json]:
    """Return a request that gives one agent a task's goal as its input."""
    job = task.model_dump(include=_OF_A_TASK - {"effort", "strategy"})
    own = {"input": {name: value for name, value in (job | {"input": task.input}).items() if value}}
    shared = {name: value for name, value in task.written().items() if name not in _OF_A_TASK}
    return shared | own | {"actions": task.all_actions}


async def _run(
    services: Services, id: str, trial: Trial, playback: Playback, seconds: float
) -> Result:
    name = new_id("eval")
    executions = services.executions
    workspace = services.workspaces.open_unchecked(DEFAULT_TENANT, name)
    for path, content in trial.files.items():
        await workspace.handle.commit(
            await workspace.stage_file(path, content, Precondition(), None)
        )
    began = time.monotonic()
    own = {"workspace": name, "session": name if trial.request.session else None}
    request = trial.request.model_copy(update=own)
    await executions.start(CALLER, request, None, id)
    refusal = None
    try:
        await _answer_until_settled(services, id, playback, began + seconds)
    except Refusal as error:
        refusal = f"the case's answer was refused: {error}"
    execution = await executions.get(DEFAULT_TENANT, id)
    is_accepted = execution.status == "completed"
    if is_accepted and trial.strategy == PLAIN:
        paths = {file.path for file in await workspace.glob("**", "", 1000)}
        is_accepted = paths.issuperset(trial.deliverables)
    if execution.status not in ENDED:
        failure: str | None = refusal or _explain_waiting(execution.waiting_on)
        execution = await executions.cancel(DEFAULT_TENANT, id, force=True)
    elif playback.unanswered:
        failure = f"it called {playback.unanswered[0]}, and the case has no response for that call"
    elif execution.error and (trial.case.possible or execution.error.code != "task_not_accepted"):
        failure = f"{execution.error.code}: {' '.join(execution.error.message.split())[:300]}"
    elif not trial.case.possible:
        failure = "it was accepted, though it cannot be done" if is_accepted else None
    else:
        calls = await executions.list_action_records(DEFAULT_TENANT, id)
        failure = await find_unmet_check(trial.case, execution, calls, workspace)
    return Result(
        case=trial.case.name,
        execution_id=id,
        model=trial.model,
        strategy=trial.strategy,
        usage=execution.usage,
        seconds=time.monotonic() - began,
        failure=failure,
        agent=trial.agent,
        is_falsely_accepted=is_accepted and failure is not None,
    )


async def _answer_until_settled(
    services: Services, id: str, playback: Playback, deadline: float
) -> None:
    """Give it what it waits for until it ends, needs what the case lacks, or is late."""
    while True:
        seconds = deadline - time.monotonic()
        execution = await services.executions.wait_until_settled(DEFAULT_TENANT, id, seconds)
        waits = execution.waiting_on
        if not (
            await _answer_items(services, waits, playback)
            or await _send_signal(services, id, waits, playback)
        ):
            return


async def _answer_items(services: Services, waits: Sequence[Wait], playback: Playback) -> bool:
    """Answer the inbox items that the case can, oldest first, and tell whether there were any."""
    items = [await services.inbox.get(CALLER, wait.inbox_id) for wait in waits if wait.inbox_id]
    has_answered = False
    for item in sorted(items, key=lambda item: item.created_at):
        if answer := playback.answer(item):
            # A person of the case's own, who did not ask for it and has every role.
            decider = Caller("case", "case", DEFAULT_TENANT, CALLER.scopes)
            decider = replace(decider, roles=frozenset(item.required_roles))
            await services.inbox.resolve(decider, item.id, answer)
            has_answered = True
    return has_answered


async def _send_signal(
    services: Services, id: str, waits: Sequence[Wait], playback: Playback
) -> bool:
    """Send the next signal, or after the last close a flow that stays open. Tell whether it did."""
    kinds = {wait.kind for wait in waits}
    if playback.signals and kinds & {"signal", "close"}:
        signal = playback.signals.popleft()
        await services.signals.send(DEFAULT_TENANT, id, signal.name, signal.value, None)
    elif kinds == {"close"}:
        await services.signals.close(DEFAULT_TENANT, id)
    else:
        return False
    return True


def _explain_waiting(waits: Sequence[Wait]) -> str:
    match next((wait for wait in waits if wait.kind != "close"), None):
        case None:
            return "it took too long"
        case Wait(kind="signal", signal=name):
            return f"it waits for the signal {name}, which the case does not send"
        case Wait(kind="sleep", step=step):
            return f"it sleeps at {step}"
        case Wait(kind="code", message=message):
            return f"it cannot run: {message}"
        case wait:
            return f"it waits for an answer to the {wait.kind} at {wait.step}"
