"""`check_crashes` passes sound code, and catches what a crash would break."""

import asyncio
import time
from itertools import count

import pytest

from perdure.plugins import ActionFailed, Plugin, StepFailed
from perdure.testing import Harness, HarnessError, call
from tests.rig.flows import flow
from tests.rig.pages import examples


def harness_for(workflow):
    plugin = Plugin()
    plugin.workflow("it")(workflow)
    return Harness(plugins=[plugin])


def check(workflow, ledger):
    def scenario(harness):
        ledger.clear()
        assert harness.start(workflow="it").status == "completed"
        return ledger

    return harness_for(workflow).check_crashes(scenario)


def test_each_write_happens_once_and_its_result_reaches_the_code():
    ledger, decisions = [], []

    def book(entry):
        ledger.append(entry)
        return len(ledger)

    async def sound(ctx):
        numbers = [await ctx.step("book", book, str(ctx.uuid())) for _ in range(2)]
        await ctx.workspace.write("log.txt", "once", mode="append")
        return [numbers, ctx.random(), ctx.now()]

    def scenario(harness):
        ledger.clear()
        run = harness.start(workflow="it")
        assert (run.data[0], run.files) == ([1, 2], {"log.txt": b"once"})
        decisions.extend(e["item"]["value"] for e in run.events if e["type"] == "inbox.resolved")
        return ledger

    assert harness_for(sound).check_crashes(scenario) > 5
    assert decisions == [{"outcome": "done", "result": number} for number in (1, 2)]


def test_a_cut_off_write_that_did_nothing_is_never_called_done():
    def refuse():
        raise ActionFailed("No funds.")

    async def careful(ctx):
        try:
            return await ctx.step("pay", refuse)
        except StepFailed as error:
            return error.message

    decisions = []

    def scenario(harness):
        run = harness.start(workflow="it")
        assert (run.data, run.writes) == ("No funds.", [])
        decisions.extend(e["item"]["value"] for e in run.events if e["type"] == "inbox.resolved")

    harness_for(careful).check_crashes(scenario)
    assert decisions == [{"outcome": "retry"}]


def test_a_write_that_raises_is_left_for_the_scenario_to_decide():
    async def unlucky(ctx):
        return await ctx.step("pay", lambda: 1 / 0)

    def scenario(harness):
        run = harness.start(workflow="it")
        run.answer({"outcome": "done", "result": "by hand"})
        assert (run.data, len(run.writes)) == ("by hand", 1)

    assert harness_for(unlucky).check_crashes(scenario) > 2


def test_an_agent_s_scripted_replies_stay_in_step():
    harness = Harness({"actions": {"pay": {"kind": "client", "approval": "always"}}})
    harness.stub("pay", "paid")
    harness.script(call("pay"), call("pay"), "Both paid.")

    def scenario(harness):
        run = harness.start(input="Pay twice.", actions=["pay"])
        run.approve()
        run.approve()
        assert (run.text, len(run.writes)) == ("Both paid.", 2)

    assert harness.check_crashes(scenario) > 5


def test_a_flow_with_handlers_and_a_second_run():
    plugin = Plugin()

    @plugin.handler()
    def note(step):
        step.append("notes", step.value)

    @plugin.handler()
    async def draw(step, ctx):
        step.append("notes", ctx.random())

    noting = flow({"wait": {"signal": "go"}}, {"call": "note"}, {"call": "draw"})

    def scenario(harness):
        for run in [harness.start(flow=noting) for _ in range(2)]:
            run.signal("go", 7)
            assert run.data["notes"][0] == 7

    assert Harness(plugins=[plugin]).check_crashes(scenario) > 10


def test_a_write_outside_a_step_is_caught():
    ledger = []

    async def careless(ctx):
        ledger.append("paid")
        await ctx.step("look", time.monotonic, effect="read")

    with pytest.raises(HarnessError) as caught:
        check(careless, ledger)
    [printed] = examples("docs/guides/test-without-a-server.md", "text")
    assert str(caught.value).startswith(" ".join(printed.split()))
    assert "made in a workflow's own code" in str(caught.value)


def test_a_write_in_a_step_that_is_marked_as_a_read_is_caught():
    ledger = []

    async def book():
        await asyncio.sleep(0)
        ledger.append("paid")

    async def mislabelled(ctx):
        await ctx.step("book", book, effect="read")

    with pytest.raises(HarnessError, match=r"(?s)\['paid', 'paid'\].*effect='read'"):
        check(mislabelled, ledger)


def test_a_value_that_changes_on_a_replay_is_caught_at_its_step():
    numbers = []

    async def unsteady(ctx):
        numbers.append(len(numbers))
        await ctx.step("book", str, numbers[-1])

    def scenario(harness):
        numbers.clear()
        harness.start(workflow="it")

    with pytest.raises(HarnessError, match=r'crash at.*write book \{"args": \[1\]\} is 1'):
        harness_for(unsteady).check_crashes(scenario)


def test_a_replay_that_takes_another_path_is_caught_with_no_crash_at_all():
    async def unsteady(ctx):
        await ctx.step("book", str, time.time_ns())
        await ctx.sleep(60)

    harness = harness_for(unsteady)
    harness.start(workflow="it")
    with pytest.raises(HarnessError, match=r"step book/1 now has other arguments.*ctx\.now\(\)"):
        harness.skip(60)


def test_a_result_that_differs_from_play_to_play_is_caught():
    numbers = count()

    async def unsteady(ctx):
        return next(numbers)

    with pytest.raises(HarnessError, match=r"even with no crash\. The data of the run was 0, and"):
        check(unsteady, [])


def test_a_scenario_that_checks_nothing_is_refused():
    async def scenario(harness):
        pass

    with pytest.raises(HarnessError, match="started no run"):
        Harness().check_crashes(lambda harness: None)
    with pytest.raises(TypeError, match="plain function"):
        Harness().check_crashes(scenario)
