"""Running parts of a recording again, and collecting where today's code would differ.

What came from outside is taken from the journal: replies, results, answers and signals. What the
code made of it is worked out again and compared: verdicts, a flow's steps, a task's board, and the
outcome.
"""

import json
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Literal, TypeVar

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure
from perdure.core.records import ActionRecord, Error, Execution, Outcome, Record
from perdure.runtime.actions.action import Action, ActionFailed
from perdure.runtime.context import ExecutionContext, Interceptor
from perdure.runtime.durable.journal import Drained, is_under
from perdure.runtime.durable.run import Run
from perdure.runtime.fork_approvals import PREFIX
from perdure.runtime.guards import OUTPUT_STEP
from perdure.runtime.recording.offline import EXTERNAL_STEP, ReplayJournal
from perdure.runtime.recording.recording import Recording

T = TypeVar("T")
Aspect = Literal["verdict", "call", "result", "step", "board", "outcome", "new", "unused", "code"]
REPRODUCIBLE_FAILURES = (
    "output_invalid",
    "output_truncated",
    "task_not_accepted",
    "step_failed",
    "workflow_failed",
)
"""Failures that follow from the journal. Any other came from outside, where a replay stops."""


class Difference(Record):
    """One point at which a replay differs from the recording."""

    step: str | None
    aspect: Aspect
    recorded: Json
    replayed: Json


class Replayer(Interceptor):
    """The means by which a program replays a recording, and the differences found so far."""

    def __init__(
        self,
        execution: Execution,
        events: Sequence[dict[str, Json]],
        recording: Recording,
        load_context: Callable[[Run], Awaitable[ExecutionContext]],
    ) -> None:
        self.execution = execution
        self.events = events
        self.recording = recording
        self.journal = ReplayJournal(execution.id, recording)
        self.is_complete = _is_complete(execution, recording)
        """Whether the journal holds all that led to the execution's end."""
        self.reruns_delegates = False
        """Whether finished delegates run again, which they do not when an execution resumes."""
        self._load_context = load_context
        self._differences: dict[tuple[str | None, Aspect], Difference] = {}

    @property
    def differences(self) -> list[Difference]:
        return list(self._differences.values())

    def count_steps_used(self) -> int:
        """Count the replies and action calls that were taken from the recording."""
        calls = self.recording.calls
        return sum(1 for name in self.journal.read if EXTERNAL_STEP.search(name) or name in calls)

    async def run(
        self, function: Callable[[ExecutionContext], Awaitable[T]], *, must_finish: bool
    ) -> T | Failure | None:
        """Run `function` as a draining worker would. Return None if a step is missing."""
        journal = self.journal
        journal.missed = []
        journal.written = []
        run = Run(journal)
        run.drain()

        async def main() -> T:
            return await function(await self._load_context(run))

        result: T | Failure | None = None
        try:
            result = await run.drive(main())
        except Failure as failure:
            result = failure
        except Drained:
            for wait in run.missing_code:
                self.compare(wait.step, "code", "fits", wait.message)
            if must_finish and not run.missing_code:
                wanted = [*filter(EXTERNAL_STEP.search, journal.missed), *journal.missed[-1:], None]
                self.compare(wanted[0], "new", "not run", "would run")
        for name, entry in journal.written:
            if name in journal.held and not is_under(name, "board"):
                recorded = codec.loads(journal.held[name])
                self.compare(name, "verdict", recorded["value"], entry["value"])
        return result

    async def revisit_call(self, action: Action, record: ActionRecord) -> None:
        """Run a finished delegate again, and compare what its parent would be given."""
        has_run = record.tries > 0 and record.status in ("success", "error")
        if not (self.reruns_delegates and action.run_inline and has_run):
            return
        recorded = {"error": record.error.code} if record.error else {"value": record.result}
        try:
            replayed = {"value": await action.run_inline(record.step, record.arguments)}
        except ActionFailed:
            replayed = {"error": "action_failed"}
        is_digest = bool(record.artifacts) and "value" in replayed
        if not is_digest:
            self.compare(record.step, "result", recorded, replayed)

    async def check_outcome(
        self, function: Callable[[ExecutionContext], Awaitable[Outcome]]
    ) -> None:
        """Run the whole program, and compare how it ends."""
        outcome = await self.run(function, must_finish=self.is_complete)
        if isinstance(outcome, Failure):
            outcome = Outcome(error=Error(code=outcome.code, message=outcome.message))
        elif outcome and (guarded := self.journal.get(OUTPUT_STEP)):
            data = guarded["value"].get("changed", outcome.data)
            outcome = outcome.model_copy(update={"data": data})
        if outcome and (self.is_complete or self._differences):
            self.compare(None, "outcome", _summarize(self.execution), _summarize(outcome))

    def check_all_used(self, prefix: str) -> None:
        """Report the recorded replies and calls with that prefix that were not asked for."""
        names = self._external_steps
        for name in names[bisect_left(names, prefix) : bisect_left(names, f"{prefix}\U0010ffff")]:
            if name not in self.journal.read:
                self.compare(name, "unused", "ran", "would not run")

    def compare(self, step: str | None, aspect: Aspect, recorded: Json, replayed: Json) -> bool:
        """Report a difference if there is one, and tell whether they are the same."""
        # As text, because Python holds that 1 == True.
        was = _canonical_json(recorded)
        now = _canonical_json(replayed)
        if was != now:
            difference = Difference(
                step=step, aspect=aspect, recorded=json.loads(was), replayed=json.loads(now)
            )
            self._differences.setdefault((step, aspect), difference)
        return was == now

    @cached_property
    def _external_steps(self) -> list[str]:
        # A delegate that was cancelled does not run again, so its steps may rightly be unused.
        # Nor does a guard, since what it passed is taken from the journal.
        return sorted(
            name
            for name in self.journal.held
            if EXTERNAL_STEP.search(name) and "/@agent/" not in name and "/@ask/" not in name
        )


def _is_complete(execution: Execution, recording: Recording) -> bool:
    if execution.error is None:
        return execution.status == "completed"
    renewals = (e for e in recording.entries if is_under(e.name, PREFIX) and e.is_finished)
    if any(entry.value["status"] != "approved" for entry in renewals):
        return False  # a fork that was not allowed to carry on
    return execution.error.code in REPRODUCIBLE_FAILURES


def _summarize(outcome: Outcome) -> Json:
    if outcome.error:
        return {"error": outcome.error.code}
    return {"text": outcome.text, "data": outcome.data}


def _canonical_json(value: Json) -> str:
    return json.dumps(codec.loads(codec.encode(value)), sort_keys=True)
