"""Running a recording again with today's code, to see where that would differ.

What came from outside is taken from the journal: replies, results, answers and signals. What the
code made of it is worked out again and compared: verdicts, a flow's steps, a task's board, and the
outcome. Branches finish in no fixed order, so a flow is led through its inputs as they came, and a
task through its patches.
"""

import json
from bisect import bisect_left
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from perdure.runtime.agent.loop import Context
from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import describe
from perdure.runtime.core.errors import Failure, Invalid
from perdure.runtime.core.events import FlowPublished, StepEvent
from perdure.runtime.core.records import ActionRecord, Error, Execution, Outcome, Record
from perdure.runtime.core.redaction import redacted
from perdure.runtime.durable.journal import Drained
from perdure.runtime.durable.run import Run
from perdure.runtime.flows import portable
from perdure.runtime.flows.definition import ActionStep, CallStep
from perdure.runtime.flows.effects import Errand
from perdure.runtime.flows.machine import Machine
from perdure.runtime.flows.pinned import Pinned
from perdure.runtime.flows.snapshot import Done, Input
from perdure.runtime.forked import PREFIX
from perdure.runtime.output.contract import Validator
from perdure.runtime.plan import Plan, context_for, perform
from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.recording.offline import CALLED_OUT, Offline, Tape
from perdure.runtime.recording.recording import Recording, is_under
from perdure.runtime.tasks import task
from perdure.runtime.tasks.board import Board, Patch
from perdure.runtime.tasks.cards import Attempt
from perdure.runtime.tasks.crew import Crew

T = TypeVar("T")
Aspect = Literal["verdict", "call", "result", "step", "board", "outcome", "new", "unused"]
_OF_ITS_OWN = ("output_invalid", "output_truncated", "task_not_accepted", "step_failed")
"""Failures that follow from the journal. Any other came from outside, where a replay stops."""
_PAUSES = ("sleep", "backoff", "timeout", "expiry", "settle")


class Difference(Record):
    step: str | None
    aspect: Aspect
    recorded: Json
    replayed: Json


class Report(Record):
    execution_id: str
    status: str
    """As it was exported."""
    steps: int
    """The replies and action calls that were taken from the file."""
    differences: list[Difference]


async def replay(export: ExecutionExport, validators: Mapping[str, Validator]) -> Report:
    """Raises Invalid if it cannot be replayed."""
    if export.redaction == "content":
        raise Invalid("Its content is redacted, so there is nothing to replay.")
    try:
        return await _Replay(export, validators).run()
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        cause = describe(error.errors()) if isinstance(error, ValidationError) else repr(error)
        raise Invalid(f"It is damaged, or this release cannot follow it: {cause}") from None


class _Replay:
    def __init__(self, export: ExecutionExport, validators: Mapping[str, Validator]) -> None:
        self._export, self._recording = export, export.recording()
        self._plan, execution = self._recording.plan, export.execution
        if missing := sorted(_validators_of(self._plan) - validators.keys()):
            raise Invalid(f"It needs the validator {missing[0]!r}. Name a plugin that has it.")
        self._tape = Tape(execution.id, self._recording)
        self._world = Offline(
            self._plan.actions, export.context_tokens, validators, execution.agent
        )
        self._ran_its_course = _ran_its_course(execution, self._recording)
        self._found: dict[tuple[str | None, Aspect], Difference] = {}

    async def run(self) -> Report:
        execution, plan = self._export.execution, self._plan
        if plan.effort:
            await self._follow_task()
        if not (pinned := plan.pinned_flow()) or await self._follow_flow(pinned):
            await self._check_outcome()
        if self._ran_its_course and not pinned:
            self._check_all_used("")
        steps = [n for n in self._tape.read if CALLED_OUT.search(n) or n in self._recording.calls]
        differences = list(self._found.values())
        return Report(
            execution_id=execution.id,
            status=execution.status,
            steps=len(steps),
            differences=differences,
        )

    async def _play(
        self, work: Callable[[Context], Coroutine[Any, Any, T]], *, must_finish: bool
    ) -> T | Failure | None:
        """None if it came to a step that the journal lacks."""
        tape, world = self._tape, self._world
        tape.missed, tape.written = [], []
        (run := Run(tape)).drain()

        async def program() -> T:
            return await work(await context_for(self._plan, run, world, world, world, None))

        result: T | Failure | None = None
        try:
            result = await run.drive(program(), None)
        except Failure as failure:
            result = failure
        except Drained:
            if must_finish:
                wanted = [*filter(CALLED_OUT.search, tape.missed), *tape.missed[-1:], None]
                self._compare(wanted[0], "new", "not run", "would run")
        for name, value in tape.written:
            if name in tape.held and not is_under(name, "board"):
                self._compare(
                    name, "verdict", codec.loads(tape.held[name])["value"], value["value"]
                )
        return result

    async def _check_outcome(self) -> None:
        plan, world, was = self._plan, self._world, self._export.execution
        now = await self._play(
            lambda context: perform(plan, context, world, world), must_finish=self._ran_its_course
        )
        if isinstance(now, Failure):
            now = Outcome(error=Error(code=now.code, message=now.message))
        if now and (self._ran_its_course or self._found):
            self._compare(None, "outcome", _gist(was), _gist(now))

    def _check_all_used(self, under: str) -> None:
        names = self._called_out
        for name in names[bisect_left(names, under) : bisect_left(names, f"{under}\U0010ffff")]:
            if name not in self._tape.read:
                self._compare(name, "unused", "ran", "would not run")

    @cached_property
    def _called_out(self) -> list[str]:
        return sorted(filter(CALLED_OUT.search, self._tape.held))

    def _compare(self, step: str | None, aspect: Aspect, recorded: Json, replayed: Json) -> bool:
        """Whether they are the same. As text, because Python holds that 1 == True."""
        was, now = (
            json.dumps(codec.loads(codec.encode(v)), sort_keys=True) for v in (recorded, replayed)
        )
        if was != now:
            found = Difference(
                step=step, aspect=aspect, recorded=json.loads(was), replayed=json.loads(now)
            )
            self._found.setdefault((step, aspect), found)
        return was == now

    # Flows

    async def _follow_flow(self, pinned: Pinned) -> bool:
        """Whether it has closed."""
        machine, told = self._recording.machine(), list[Json]()
        for _, input in self._recording.inputs():
            if (effect := getattr(input, "effect", None)) and effect not in machine.now.effects:
                self._compare(effect, "unused", "ran", "would not run")
                break
            if isinstance(input, Done) and machine.now.effects[input.effect].kind not in _PAUSES:
                self._check_call(machine, input.effect)
                await self._check_errand(pinned, machine, input)
            events = machine.apply(input).events
            told += [
                codec.loads(codec.encode(e))
                for e in events
                if isinstance(e, StepEvent | FlowPublished)
            ]
        self._check_steps(told)
        is_closed = machine.now.lifecycle == "closed"
        if self._ran_its_course and not is_closed:
            self._compare(next(iter(machine.now.effects), None), "new", "not run", "would run")
        return is_closed and not any(aspect == "unused" for _, aspect in self._found)

    def _check_call(self, machine: Machine, name: str) -> None:
        effect = machine.now.effects[name]
        step, call = (
            machine.step(machine.now.branches[effect.branch]),
            self._recording.calls.get(name),
        )
        if call and isinstance(step, ActionStep | CallStep):
            approval = self._tape.held.get(f"{name}/approval")
            asked = codec.loads(approval)["original_arguments"] if approval else call.arguments
            action = step.action if isinstance(step, ActionStep) else step.call
            self._compare(
                name, "call", _asked(call, call.action, asked), _asked(call, action, effect.details)
            )

    async def _check_errand(self, pinned: Pinned, machine: Machine, done: Done) -> None:
        reports: list[Input] = []

        async def run(context: Context) -> None:
            errand = Errand(done.effect, machine, pinned, context, {}, reports.append)
            errand.accept()
            await errand.run()

        must_finish = done.fault is None or done.fault.code in _OF_ITS_OWN
        await self._play(run, must_finish=must_finish)
        if reports and isinstance(again := reports[-1], Done):
            self._compare(done.effect, "result", _result(done), _result(again))
            self._check_all_used(f"{done.effect}/turn/")

    def _check_steps(self, told: list[Json]) -> None:
        """The first that differs. A fork's log lacks the events of the steps that it kept."""
        logged = [
            e for e in self._export.events if e["type"].startswith(("step.", "flow.published"))
        ]
        if self._plan.fork or self._recording.base:
            shared = min(len(logged), len(told))
            logged, told = logged[len(logged) - shared :], told[len(told) - shared :]
        for was, now in zip_longest(logged, told, fillvalue=dict[str, Json]()):
            names = ["type", "step", *["value"] * (was.get("value") is not None)]
            pair = (
                {name: event[name] for name in names if name in event} or None
                for event in (was, now)
            )
            if not self._compare((was or now)["step"], "step", *pair):
                return

    # Tasks

    async def _follow_task(self) -> None:
        board = Board.of(self._plan.request)
        while encoded := self._tape.held.get(name := f"board/{board.revision + 1}"):
            patch = Patch.model_validate(recorded := codec.loads(encoded))
            if patch.phase or any(card.status != "running" for card in patch.cards):
                ended = await self._play(partial(self._advance, board, patch), must_finish=True)
                if isinstance(ended, Failure):
                    self._compare(name, "board", recorded, {"error": ended.code})
                if (again := dict(self._tape.written).get(name)) is not None:
                    self._compare(name, "board", *_where_they_differ(recorded, again))
            board.apply(patch)

    async def _advance(self, board: Board, patch: Patch, context: Context) -> None:
        """From the board as it was, do what led to the patch."""
        plan = self._plan
        assert plan.effort
        crew = Crew(context, plan.request, plan.effort, board.model_copy(deep=True))
        await (
            task.advance(crew)
            if patch.phase
            else Attempt(crew, board.cards[patch.cards[0].id]).make()
        )


def _validators_of(plan: Plan) -> set[str]:
    if pinned := plan.pinned_flow():
        return {name for kind, name in portable.needs(pinned) if kind == "validator"}
    output = plan.request.output
    return {rule for rule in (output.validators if output else ()) if isinstance(rule, str)}


def _ran_its_course(execution: Execution, recording: Recording) -> bool:
    """Whether the journal holds all that led to its end."""
    if execution.error is None:
        return execution.status == "completed"
    renewals = (e for e in recording.entries if is_under(e.name, PREFIX) and e.is_finished)
    if recording.plan.remembers or any(e.value["status"] != "approved" for e in renewals):
        return False  # it was refused a write to its memory, or leave to carry on
    return execution.error.code in _OF_ITS_OWN


def _gist(outcome: Outcome) -> Json:
    return (
        {"error": outcome.error.code}
        if outcome.error
        else {"text": outcome.text, "data": outcome.data}
    )


def _result(done: Done) -> Json:
    return (
        {"error": done.fault.code} if done.fault else {"value": done.value, "changes": done.changes}
    )


def _asked(call: ActionRecord, action: str, arguments: Json) -> Json:
    shown = redacted(call.model_copy(update={"arguments": arguments}))
    return {"action": action, "arguments": shown.arguments}


def _where_they_differ(*patches: Json) -> list[Json]:
    """Not in fingerprints, which are hashes of what is compared anyway."""
    was, now = patches
    names = [n for n in {**was, **now} if was.get(n) != now.get(n) and n != "fingerprints"]
    return [{name: patch.get(name) for name in names} for patch in patches]
