"""A new kind of execution is one class and one registration."""

from types import SimpleNamespace

import pytest

from perdure.core.clock import FakeClock
from perdure.core.records import Outcome
from perdure.runtime.context import ExecutionContext
from perdure.runtime.durable.journal import Suspended
from perdure.runtime.durable.memory_journal import MemoryExecution, MemoryJournal
from perdure.runtime.durable.run import Run
from perdure.runtime.execute import execute
from perdure.runtime.models.budget import Budget
from perdure.runtime.plan import Plan
from perdure.runtime.programs import registry
from perdure.runtime.programs.program import Program
from perdure.runtime.recording.recording import Recording
from perdure.runtime.request import ExecutionSpec


class Countdown(Program):
    counted = 0

    @staticmethod
    def matches(plan):
        return "countdown" in plan.request.metadata

    async def run(self, context):
        async def count():
            Countdown.counted += 1

        for number in range(self.plan.request.metadata["countdown"]):
            await context.run.step(f"count/{number}", count)
            await context.run.sleep(f"pause/{number}", 60)
        return Outcome(text="Lift-off.")


async def run_once(program, execution):
    run = Run(MemoryJournal(execution))
    run.notify_mail()
    catalog = SimpleNamespace(policy=[], hooks=[], action=lambda name: None)
    budget = Budget(program.plan.request.limits, run.journal.meter)
    context = ExecutionContext(run, budget, "default", None, None, None, catalog, None, None)
    return await execute(program, context)


async def test_a_registered_program_is_found_resumed_and_forked(monkeypatch):
    monkeypatch.setattr(registry, "PROGRAMS", [Countdown, *registry.PROGRAMS])
    plan = Plan(request=ExecutionSpec(metadata={"countdown": 2}), actions={})
    program = registry.find_program(Plan.decode(plan.encode()))
    execution = MemoryExecution()
    clock = FakeClock()
    with clock.installed():
        for _ in range(2):
            with pytest.raises(Suspended):
                await run_once(program, execution)
            clock.advance(60)
            execution.fire_due_timers()
        assert (await run_once(program, execution)).text == "Lift-off."
    assert Countdown.counted == 2
    cut = program.cut_before(Recording(plan, list(execution.entries.values())), "count/1")
    assert [entry.name for entry in cut.kept] == ["count/0"]
