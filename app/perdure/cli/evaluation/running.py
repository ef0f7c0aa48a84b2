"""Running the cases for real, with a worker and a database that last only as long as they do."""

import asyncio
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from perdure.cli.databases import use_scratch_settings
from perdure.cli.evaluation.cases import EvalCase, read_cases
from perdure.cli.evaluation.report import Result
from perdure.cli.process import open_services
from perdure.config.loading import find_config
from perdure.core.errors import Refusal, StartupError
from perdure.core.expressions.evaluation import ExpressionFailed, evaluate
from perdure.core.ids import new_id
from perdure.core.models import read_as
from perdure.core.records import ENDED, Execution
from perdure.features.access.caller import DEFAULT_TENANT, Caller
from perdure.features.workspaces.service.workspace import OpenWorkspace
from perdure.runtime.request import ExecutionRequest
from perdure.runtime.workspace.contents import Precondition
from perdure.services import Services
from perdure.worker.worker import Worker

CALLER = Caller("eval", "eval", DEFAULT_TENANT, frozenset({"admin"}))
TASK_STRATEGIES = ("flat", "taskboard")


@dataclass(frozen=True)
class Options:
    """What to compare, and how often and how long to run each case."""

    models: Sequence[str]
    strategies: Sequence[str]
    runs: int
    seconds: float


@dataclass(frozen=True)
class Trial:
    """One case with one model and one strategy."""

    case: EvalCase
    files: dict[str, bytes]
    request: ExecutionRequest
    model: str


async def evaluate_file(path: Path, config: Path | None, options: Options) -> list[Result]:
    """Run every trial in a file.

    Raises StartupError, before anything runs, for a case that the service would refuse.
    """
    cases = read_cases(path)
    results: list[Result] = []
    with use_scratch_settings("eval") as settings:
        opening = open_services(settings, find_config(config), may_own_database=True)
        async with opening as (services, listener), services.catalog.open_resources():
            trials = [
                t
                for case in cases
                for t in await _list_trials(services, case, path.parent, options)
            ]
            worker = Worker(services, listener)
            loops = [asyncio.create_task(loop) for loop in (listener.run(), services.bus.run())]
            working = asyncio.create_task(worker.run())
            try:
                for trial, _ in product(trials, range(options.runs)):
                    result = await _run(services, trial, options.seconds)
                    results.append(result)
                    verdict = f"failed: {result.failure}" if result.failure else "passed"
                    print(
                        f"{result.case}, {result.model}, {result.strategy}: {verdict}",
                        file=sys.stderr,
                    )
            finally:
                worker.drain()
                await asyncio.wait([working], timeout=settings.drain_seconds + 1)
                for loop in loops:
                    loop.cancel()
    return results


async def _list_trials(
    services: Services, case: EvalCase, base: Path, options: Options
) -> list[Trial]:
    trials = []
    files = case.read_files(base)
    try:
        for model in options.models or [""]:
            fields = (
                case.request.written()
                | {"workspace": "checked"}
                | ({"model": model} if model else {})
            )
            plan, *_ = await services.planner.plan(CALLER, read_as(ExecutionRequest, fields))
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
                request = read_as(ExecutionRequest, fields | {"strategy": strategy})
                trials.append(Trial(case, files, request, execution_spec.model or ""))
    except Refusal as refusal:
        raise StartupError(f"The case {case.name!r}: {refusal}") from None
    return trials


async def _run(services: Services, trial: Trial, seconds: float) -> Result:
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
    id = (await executions.start(CALLER, request, None)).id
    execution = await executions.wait_until_settled(DEFAULT_TENANT, id, seconds)
    if execution.status not in ENDED:
        failure: str | None = (
            "it waits for an answer" if execution.waiting_on else "it took too long"
        )
        execution = await executions.cancel(DEFAULT_TENANT, id)
    elif execution.error:
        failure = f"{execution.error.code}: {' '.join(execution.error.message.split())[:300]}"
    else:
        failure = await _find_unmet_check(trial.case, execution, workspace)
    took = time.monotonic() - began
    return Result(trial.case.name, trial.model, request.strategy, execution.usage, took, failure)


async def _find_unmet_check(
    case: EvalCase, execution: Execution, workspace: OpenWorkspace
) -> str | None:
    files = {
        f.path: await workspace.searched_text(f.path) for f in await workspace.glob("**", "", 1000)
    }
    names = execution.model_dump(mode="json", include={"text", "data", "task"}) | {"files": files}
    for check in case.expect:
        with suppress(ExpressionFailed):
            if evaluate(check, names):
                continue
        return f"this does not hold: {check}"
    return None
