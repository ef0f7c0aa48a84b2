"""Playing a scenario again with a crash at each commit, and comparing what it leaves."""

import copy
import json
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from perdure.testing.errors import HarnessError
from perdure.testing.execution import LocalExecution
from perdure.testing.worker import DETERMINISM_ADVICE, Crash, LocalWorker

Play = Callable[[Crash | None], tuple[LocalWorker, object]]
"""Runs the scenario on a new worker, and returns that with what the scenario returned."""

_REPEATED_WRITE_ADVICE = (
    "A write is repeated if it is made in a workflow's own code, or in a step or an action that "
    "is marked effect='read' or 'idempotent' and is not."
)
_SHORTENED = reprlib.Repr()
_SHORTENED.maxstring = _SHORTENED.maxother = 200
_SHORTENED.maxlist = _SHORTENED.maxtuple = _SHORTENED.maxdict = 20


@dataclass(frozen=True)
class _Result:
    """What one play of the scenario left."""

    executions: list[LocalExecution]
    contents: dict[str, object]
    """Of the files and records of every workspace."""
    returned: object


def check_crashes(play: Play) -> int:
    """Return how many crashes were tried. Raises HarnessError at the first that shows."""
    expected = _collect(play, None)
    if not expected.executions:
        raise HarnessError("The scenario started no run on the harness that it was given.")
    if difference := next(_compare(expected, _collect(play, None)), None):
        raise HarnessError(
            f"The scenario ends differently each time, even with no crash. {difference}\n"
            f"It must reset any state of its own when it begins. {DETERMINISM_ADVICE}"
        )
    for commit in count(1):
        crash = Crash(commit)
        try:
            result = _collect(play, crash)
        except Exception as error:
            cause = f"the scenario raised {type(error).__name__}: {error}"
            advice = "" if isinstance(error, HarnessError) else f"\n{_REPEATED_WRITE_ADVICE}"
            raise HarnessError(f"{_describe(crash)}, {cause}{advice}") from error
        if crash.after is None:
            return commit - 1
        if difference := next(_compare(expected, result), None):
            raise HarnessError(
                f"{_describe(crash)}, the scenario ends differently. {difference}\n"
                f"{_REPEATED_WRITE_ADVICE} {DETERMINISM_ADVICE}"
            )
    raise AssertionError("unreachable")


def _describe(crash: Crash) -> str:
    if crash.after is None:
        return f"Before the crash at commit {crash.commit}"
    where = f"after {crash.after}" if crash.after else "before any step"
    return f"With a crash at commit {crash.commit}, {where}"


def _collect(play: Play, crash: Crash | None) -> _Result:
    worker, returned = play(crash)
    contents: dict[str, object] = {}
    for name, workspace in worker.sessions.workspaces.items():
        contents |= {f"{name}/{path}": data for path, (_, data) in workspace.files.items()}
        records = (json.dumps([r.collection, r.content]) for r in workspace.records.values())
        contents[f"the records of {name}"] = sorted(records)
    return _Result(worker.executions, contents, copy.deepcopy(returned))


def _compare(expected: _Result, actual: _Result) -> Iterator[str]:
    """Describe each difference."""
    yield from _compare_values(
        "The number of runs", len(expected.executions), len(actual.executions)
    )
    for number, (before, now) in enumerate(
        zip(expected.executions, actual.executions, strict=False), 1
    ):
        run = "the run" if len(expected.executions) == 1 else f"run {number}"
        if before.record.status != now.record.status:
            yield f"Before, {run} was {before.describe()} Now it is {now.describe()}"
        yield from _compare_writes(run, _count_writes(before), _count_writes(now))
        for name in ("error", "data", "text"):
            values = getattr(before.record, name), getattr(now.record, name)
            yield from _compare_values(f"The {name} of {run}", *values)
        yield from _compare_values(f"What {run} waits for", _list_waits(before), _list_waits(now))
    for name in sorted(expected.contents.keys() | actual.contents.keys()):
        values = expected.contents.get(name), actual.contents.get(name)
        yield from _compare_values(f"The content of {name}", *values)
    yield from _compare_values("What it returned", expected.returned, actual.returned)


def _compare_values(what: str, expected: object, actual: object) -> Iterator[str]:
    if expected != actual:
        yield f"{what} was {_SHORTENED.repr(expected)}, and is now {_SHORTENED.repr(actual)}."


def _compare_writes(run: str, expected: Counter[str], actual: Counter[str]) -> Iterator[str]:
    for write in [*(actual - expected), *(expected - actual)]:
        counts = f"is {actual[write]}, and was {expected[write]} before"
        yield f"In {run}, the count of the write {write[:500]} {counts}."


def _count_writes(execution: LocalExecution) -> Counter[str]:
    """Count its writes. Their order is left out, since a crash may reorder concurrent ones."""
    writes = execution.sent.list_writes()
    return Counter(f"{name} {json.dumps(arguments, sort_keys=True)}" for name, arguments in writes)


def _list_waits(execution: LocalExecution) -> list[str]:
    return sorted(f"{wait.kind} at {wait.step}" for wait in execution.record.waiting_on)
