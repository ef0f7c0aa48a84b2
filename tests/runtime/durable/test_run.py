"""The durable core by itself, on the journal in memory and a fake clock."""

import asyncio
from collections import Counter

import pytest

from perdure.core.clock import FakeClock
from perdure.core.errors import LimitExceeded, NotFound, StepFailed
from perdure.runtime.durable import inbox
from perdure.runtime.durable.journal import Drained, Fenced, Misuse, Suspended
from perdure.runtime.durable.memory_journal import MemoryExecution, MemoryJournal
from perdure.runtime.durable.run import Run

DAY = 86_400


class Harness:
    """One execution, which each call of `drive` gives to a new worker."""

    def __init__(self):
        self.execution = MemoryExecution()
        self.clock = FakeClock()
        self.calls = Counter()

    def work(self, name, result=None, until=None):
        async def work():
            self.calls[name] += 1
            await (until.wait() if until else asyncio.sleep(0))
            if isinstance(result, Exception):
                raise result
            return result

        return work

    async def drive(self, program, *, draining=False):
        journal = MemoryJournal(self.execution)
        run = self.run = Run(journal)
        journal.on_crash = run.stop
        if draining:
            run.drain()
        with self.clock.installed():
            self.execution.fire_due_timers()
            run.notify_mail()
            try:
                result = await asyncio.wait_for(run.drive(program(run)), 5)
                await journal.commit()
                return result
            except Drained:
                await journal.commit()
                raise
            finally:
                journal.close()

    async def suspends(self, program):
        with pytest.raises(Suspended):
            await self.drive(program)


@pytest.fixture
def harness():
    return Harness()


def ask(run, name):
    return inbox.ask(run, name, inbox.build_item(run.journal.execution_id, name, "approval", name))


async def test_a_day_s_sleep_frees_the_worker_and_repeats_no_step(harness):
    async def program(run):
        before = await run.step("before", harness.work("before", 1))
        await run.sleep("nap", DAY)
        return before + await run.step("after", harness.work("after", 2))

    await harness.suspends(program)
    harness.clock.advance(DAY - 1)
    await harness.suspends(program)
    harness.clock.advance(1)
    assert await harness.drive(program) == 3
    assert harness.calls == {"before": 1, "after": 1}


async def test_a_short_sleep_stays_on_the_worker(harness):
    began = harness.clock.now
    await harness.drive(lambda run: run.sleep("nap", 0.5))
    assert (harness.clock.now - began).total_seconds() == 0.5


async def test_a_run_does_not_suspend_while_a_step_is_in_flight(harness):
    release = asyncio.Event()

    def program(run):
        return run.parallel([ask(run, "ok"), run.step("slow", harness.work("slow", 1, release))])

    driving = asyncio.create_task(harness.suspends(program))
    for _ in range(50):
        await asyncio.sleep(0)
    assert not driving.done()
    release.set()
    await driving
    assert harness.execution.entries["slow"].value == {"value": 1}


async def test_two_waits_suspend_and_each_is_shown(harness):
    async def program(run):
        items = await run.parallel([ask(run, "a"), ask(run, "b")])
        return [item.status for item in items]

    await harness.suspends(program)
    assert [wait.step for wait in harness.execution.waiting_on] == ["a", "b"]
    first, second = harness.execution.inbox
    harness.execution.resolve(second, status="denied")
    await harness.suspends(program)
    assert [wait.step for wait in harness.execution.waiting_on] == ["a"]
    harness.execution.resolve(first, status="approved")
    assert await harness.drive(program) == ["approved", "denied"]


@pytest.mark.parametrize("second", ["step", "wait"])
async def test_asyncio_gather_is_refused_before_any_step_starts(harness, second):
    async def program(run):
        other = run.step("s", harness.work("s")) if second == "step" else run.sleep("b", DAY)
        for result in await asyncio.gather(run.sleep("a", DAY), other, return_exceptions=True):
            assert isinstance(result, Misuse)
        raise result

    with pytest.raises(Misuse, match=r"Use run\.parallel"):
        await harness.drive(program)
    assert not harness.calls


async def test_a_branch_cannot_be_awaited_without_parking(harness):
    async def program(run):
        await run.spawn(asyncio.sleep(0))

    with pytest.raises(TypeError, match="Branch"):
        await harness.drive(program)


async def test_a_step_under_a_path_that_nobody_loaded_does_not_run_again(harness):
    async def program(run):
        await run.step("deep/under/here", harness.work("step"))
        await run.sleep("nap", DAY)

    await harness.suspends(program)
    await harness.suspends(program)
    assert harness.calls == {"step": 1}


async def test_reading_an_entry_that_was_not_loaded_is_refused_on_the_first_run_too(harness):
    async def program(run):
        await run.journal.load(["turn"])
        assert run.journal.get("turn/1") is None
        run.journal.get("turnip")

    with pytest.raises(Misuse, match="turnip was read before it was loaded"):
        await harness.drive(program)


async def test_a_repeated_name_is_refused_before_its_work_runs_again(harness):
    async def program(run):
        for _ in range(2):
            await run.step("pay", harness.work("pay"))

    with pytest.raises(Misuse, match="Two steps are named pay"):
        await harness.drive(program)
    assert harness.calls == {"pay": 1}


@pytest.mark.parametrize(
    "error", [StepFailed("No.", code="own_code"), NotFound("Gone."), LimitExceeded("max_turns", 3)]
)
async def test_a_failed_step_fails_alike_on_a_replay(harness, error):
    results = iter([error, "it would succeed now"])
    caught = []

    async def program(run):
        try:
            await run.step("flaky", harness.work("flaky", next(results)))
        except type(error) as failure:
            caught.append((str(failure), failure.code, getattr(failure, "limit", None)))
        await run.sleep("nap", DAY)

    await harness.suspends(program)
    await harness.suspends(program)
    assert caught == [(error.message, error.code, getattr(error, "limit", None))] * 2
    assert harness.calls == {"flaky": 1}


async def test_an_error_that_cannot_be_journaled_cannot_be_caught(harness):
    async def program(run):
        try:
            await run.step("buggy", harness.work("buggy", KeyError("oops")))
        except KeyError:
            await run.step("other", harness.work("other"))

    with pytest.raises(KeyError, match="oops"):
        await harness.drive(program)
    assert harness.calls == {"buggy": 1}


async def test_a_drain_finishes_the_step_in_flight_and_starts_no_other(harness):
    async def program(run):
        async def drain_meanwhile():
            run.drain()
            return await harness.work("first")()

        await run.step("first", drain_meanwhile)
        await run.step("local", harness.work("local"), is_local=True)
        await run.step("second", harness.work("second"))

    with pytest.raises(Drained):
        await harness.drive(program)
    assert harness.calls == {"first": 1, "local": 1}
    await harness.drive(program)
    assert harness.calls == {"first": 1, "local": 1, "second": 1}


async def test_waiting_for_a_replay_outlasts_any_number_of_awaits(harness):
    async def slow_replay(run):
        for _ in range(100):
            await asyncio.sleep(0)
        await ask(run, "ok")

    async def program(run):
        run.spawn(run.step("endless", harness.work("endless", until=asyncio.Event())))
        asking = run.spawn(slow_replay(run))
        await run.wait_for_replay()
        asking.cancel()
        await run.wait_for_any([asking])

    await harness.drive(program)
    assert [item.status for item in harness.execution.inbox.values()] == ["cancelled"]


async def test_a_cancelled_sleep_clears_its_timer(harness):
    async def program(run):
        async def fail():
            await run.sleep("soon", 10)
            raise StepFailed("No.")

        with pytest.raises(StepFailed):
            await run.parallel([run.sleep("long", DAY), fail()])

    await harness.suspends(program)
    harness.clock.advance(10)
    await harness.drive(program)
    assert harness.execution.timers == {}


async def test_mail_that_comes_while_suspending_is_not_lost(harness):
    async def program(run):
        run.before_suspending = lambda: harness.execution.post("news", "late")
        return (await run.receive("news", tuple)).body

    assert await harness.drive(program) == "late"
    assert harness.execution.mailbox == {}


@pytest.mark.parametrize("commit", [1, 2, 3])
async def test_a_crash_repeats_only_the_step_whose_commit_was_lost(harness, commit):
    async def program(run):
        for name in "abc":
            await run.step(name, harness.work(name))
            await run.journal.commit()

    harness.execution.crash_at_commit = commit
    with pytest.raises(Fenced):
        await harness.drive(program)
    await harness.drive(program)
    assert harness.calls == Counter("abc") + Counter("abc"[commit - 1])
