"""Agents, flows and workflows under `perdure.testing`."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from perdure.core.errors import StartupError
from perdure.plugins import ActionFailed, CallContext, ModelFault, Plugin, StepFailed
from perdure.testing import Harness, HarnessError, Refusal, call
from tests.rig.flows import flow

plugin = Plugin()


class Claim(BaseModel):
    order: str
    amount: float


def pay(amount: float):
    raise RuntimeError("The real function ran.")


plugin.action("charge")(pay)
plugin.action("refund", approval="always")(pay)
plugin.action("wire", approval="always", approvers={"role": "finance"})(pay)


def configure(**more):
    return {"actions": {"locate": {"kind": "client", "effect": "read"}}} | more


@pytest.fixture
def harness():
    return Harness(configure(), plugins=[plugin])


def start(function, **options):
    """Start the function as a workflow, on a harness of its own."""
    own = Plugin()
    own.workflow("it")(function)
    harness = Harness(configure(), plugins=[own, plugin], **options)
    for name in ("charge", "refund"):
        harness.stub(name, "ok")
    return harness, harness.start(workflow="it")


def send_receipt(claim: Claim) -> str:
    raise RuntimeError("The real function ran.")


@plugin.workflow()
async def handle_claim(ctx, email: str) -> str:
    claim = await ctx.agent(input=email, output=Claim)
    return await ctx.step("receipt", send_receipt, claim)


@plugin.workflow()
async def classify(ctx) -> list:
    kind = await ctx.agent(input="Which?", output=Literal["bug", "idea"])
    return [kind, await ctx.agent(input="List them.", output=list[int])]


@plugin.handler(effect="read")
def double(step):
    return step.value * 2


@plugin.action(effect="read")
def add(a: int, b: int) -> int:
    return a + b


# Models


def test_an_agent_calls_tools_and_sees_their_results(harness):
    harness.stub("charge", lambda amount: {"charged": amount})
    harness.script([call("add", a=1, b=2), call("charge", amount=5)], "Done.")
    run = harness.start(input="Go.", actions=["add", "charge"])
    assert (run.status, run.text, run.usage.model_requests) == ("completed", "Done.", 2)
    assert run.writes == [("charge", {"amount": 5})]
    assert [message.text for message in harness.requests[1].messages[-2:]] == ["3", '{"charged":5}']
    assert harness.requests[0].tools == ["add", "charge"]
    types = [event["type"] for event in run.events]
    assert types[:2] == ["execution.queued", "execution.started"]
    assert types[-1] == "execution.completed"
    assert [event["id"] for event in run.events] == list(range(1, len(types) + 1))


def test_data_that_breaks_the_output_is_asked_for_again(harness):
    harness.script({"risk": "huge"}, {"risk": "low"})
    run = harness.start(input="Rate it.", output={"fields": {"risk": "low|high"}})
    assert (run.data, len(harness.requests)) == ({"risk": "low"}, 2)


def test_a_bare_value_answers_a_type_that_is_no_object(harness):
    harness.script("bug", [1, 2])
    assert harness.start(workflow="classify").data == ["bug", [1, 2]]


def test_a_function_gives_the_replies_after_the_list(harness):
    harness.script("First.", lambda request: request.messages[-1].text.upper())
    assert harness.start(input="a").text == "First."
    assert "ECHO" in harness.start(input="echo").text


def test_a_fault_is_retried_and_then_falls_back_with_no_real_pause(world):
    models = {"main": world.model(fallback=["spare"], max_attempts=2), "spare": world.model()}
    harness = Harness({"models": models, "default_model": "main"})
    began = harness.now
    harness.script(ModelFault("Down."), ModelFault("Down."), "Here.")
    assert harness.start(input="Hello.").text == "Here."
    assert [request.model for request in harness.requests] == ["main", "main", "spare"]
    assert harness.now > began


def test_the_configured_price_counts_against_the_budget(world):
    harness = Harness({"models": {"main": world.model(price={"input": 1e6, "output": 1e6})}})
    harness.script("Hello.")
    assert harness.start(input="Hi.").usage.cost_usd > 1
    assert harness.start(input="Hi.", limits={"max_cost_usd": 0.5}).error.code == "limit_exceeded"


def test_a_script_that_has_run_out_fails_the_test_though_the_code_catches_everything():
    async def careless(ctx):
        try:
            await ctx.agent(input="What is it?")
        except BaseException:
            return "swallowed"

    with pytest.raises(HarnessError, match=r"(?s)no reply left.*What is it\?"):
        start(careless)


def test_an_error_in_a_script_or_a_failed_assertion_in_a_stub_reaches_the_test(harness):
    harness.script(call("charge", amount=5), lambda request: {}["missing"])

    def charge(amount):
        assert amount == 6

    harness.stub("charge", charge)
    with pytest.raises(AssertionError, match="5 == 6"):
        harness.start(input="Go.", actions=["charge"])
    with pytest.raises(KeyError, match="missing"):
        harness.start(input="Go.")
    harness.script("Unharmed.")
    assert harness.start(input="Go.").text == "Unharmed."


def test_delegates_and_a_handoff_that_holds_for_the_session():
    agents = {"front": {"delegates": ["clerk"], "handoffs": ["billing"]}, "clerk": {}}
    harness = Harness({"agents": agents | {"billing": {"system": "You bill."}}})
    harness.script(call("clerk", input="Look."), "Seen.", call("transfer_to_billing"), "Paid.")
    first = harness.start(agent="front", input="My bill?", session="s")
    assert (first.text, first.answered_by) == ("Paid.", "billing")
    harness.script("Yes.")
    assert harness.start(agent="front", input="Sure?", session="s").answered_by == "billing"
    assert all(text in harness.requests[-1].text for text in ("You bill.", "My bill?", "Paid."))


# What is refused


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"workflow": "handle_clam"}, "Did you mean 'handle_claim'"),
        ({"workflow": "handle_claim", "input": 5}, "valid string"),
        ({"input": "x", "actions": ["chrage"]}, "Did you mean 'charge'"),
        ({"agent": "nobody"}, "Unknown agent 'nobody'"),
        ({"input": "x", "inptu": 1}, "inptu"),
        ({"input": object()}, "cannot be sent"),
        ({"input": "x", "files": {"../a": ""}}, "cannot be sent"),
    ],
)
def test_a_bad_request_is_refused_as_a_server_would(harness, request_, words):
    with pytest.raises(Refusal, match=words):
        harness.start(**request_)


def test_the_configuration_is_checked_and_reads_only_the_given_variables(tmp_path, monkeypatch):
    with pytest.raises(StartupError, match=r"agents\.a\.actions: Unknown action 'x'"):
        Harness({"agents": {"a": {"actions": ["x"]}}})
    (path := tmp_path / "perdure.yaml").write_text("agents: {a: {system: '${ENV.TONE}'}}")
    monkeypatch.setenv("TONE", "Be rude.")
    with pytest.raises(StartupError, match="TONE is not set"):
        Harness(path)
    harness = Harness(path, env={"TONE": "Be kind."})
    harness.script("Hello.")
    harness.start(agent="a", input="Hi.")
    assert "Be kind." in harness.requests[0].text


def test_an_http_action_with_no_stub_fails_the_test_and_is_not_sent(world):
    harness = Harness(world.config())
    harness.script(call("charge", amount=5))
    with pytest.raises(HarnessError, match=r"'charge' \(http\) would leave.*\"amount\":5"):
        harness.start(input="Go.", actions=["charge"])
    harness.stub("charge", lambda amount: amount)
    assert harness.start(flow=flow({"action": "charge", "arguments": {"amount": 1}})).writes
    assert (world.acted, world.requests) == ({}, [])


def test_an_attachment_is_not_downloaded(world):
    harness = Harness({"egress": {"allow": ["127.0.0.1"]}})
    with pytest.raises(HarnessError, match="cannot run the download of"):
        harness.start(input="x", attachments=[{"url": f"{world.url}/act/a.png"}])
    assert world.acted == {}


def test_an_mcp_server_is_never_started(tmp_path):
    mark = tmp_path / "started"
    harness = Harness({"mcp_servers": {"files": {"command": "touch", "args": [str(mark)]}}})
    harness.stub("files__read", lambda path: f"Text of {path}")
    harness.script(call("files__read", path="a"), call("files__drop", path="a"))
    with pytest.raises(HarnessError, match=r"'files__drop' \(mcp\) would leave"):
        harness.start(input="Go.", actions=["files__*", "files__drop"])
    assert harness.requests[1].messages[-1].text == "Text of a"
    assert not mark.exists()


def test_a_command_is_never_run():
    harness = Harness({"sandbox": True})
    harness.script(call("python", code="print(1)"))
    with pytest.raises(HarnessError, match=r"'python' \(built_in\) would leave"):
        harness.start(input="Go.", actions=["python"])


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"agent": "skilled"}, "skills, such as 'pdf'"),
        ({"session": "s", "memory": True}, "memory"),
    ],
)
def test_what_needs_a_server_says_so(request_, words):
    harness = Harness({"agents": {"skilled": {"skills": ["pdf"]}}})
    with pytest.raises(HarnessError, match=f"cannot run .*{words}"):
        harness.start(input="x", **request_)


def test_a_stub_with_a_wrong_name_or_wrong_parameters_says_so(harness):
    with pytest.raises(HarnessError, match="Did you mean 'charge'"):
        harness.stub("chrage")
    harness.stub("charge", lambda total: None)
    with pytest.raises(HarnessError, match="stub of 'charge' cannot take"):
        harness.start(flow=flow({"action": "charge", "arguments": {"amount": 1}}))


# Stubs and the inbox


def test_a_stub_faces_the_schema_and_the_policy():
    harness = Harness(
        configure(policy=[{"actions": ["refund"], "verdict": "deny"}]), plugins=[plugin]
    )
    harness.stub("charge")
    harness.stub("refund")
    harness.script([call("charge", amount="much"), call("refund", amount=1)], "No luck.")
    run = harness.start(input="Go.", actions=["charge", "refund"])
    assert sorted(record.error.code for record in run.calls) == ["denied", "invalid_arguments"]
    assert run.writes == []


def test_a_step_s_stub_gets_its_typed_arguments_and_its_context(harness):
    def stub(claim, context: CallContext):
        return f"{claim.order} at {context.step}"

    harness.script(Claim(order="A7", amount=4))
    harness.stub_step("receipt", stub)
    run = harness.start(workflow="handle_claim", input="Refund me.")
    assert run.data == "A7 at workflow/receipt/1"
    assert run.writes == [("receipt", {"claim": {"order": "A7", "amount": 4}})]


def test_a_flow_s_handler_runs_unless_it_is_stubbed(harness):
    doubling = flow(
        {"wait": {"signal": "n"}}, {"id": "d", "call": "double"}, result="{{ steps.d }}"
    )
    first = harness.start(flow=doubling)
    first.signal("n", 4)
    harness.stub_step("double", lambda step: -step.value)
    second = harness.start(flow=doubling)
    second.signal("n", 4)
    assert (first.data, second.data) == (8, -4)
    with pytest.raises(Refusal, match="takes no signals"):
        first.signal("n", 5)


def test_approving_with_an_edit_denying_and_expiring(harness):
    harness.stub("refund")
    harness.script([call("refund", amount=n) for n in (1, 2, 3)], "Done.")
    run = harness.start(input="Go.", actions=["refund"])
    with pytest.raises(Refusal, match="arguments"):
        run.approve(run.pending[0], arguments={"amount": "much"})
    run.approve(run.pending[0], arguments={"amount": 9})
    run.deny(run.pending[0], reason="Too much.")
    harness.skip(timedelta(days=1))
    assert [record.status for record in run.calls] == ["success", "denied", "expired"]
    assert (run.text, run.writes) == ("Done.", [("refund", {"amount": 9})])
    with pytest.raises(HarnessError, match=r"to be approved\. The run is completed"):
        run.approve()


def test_an_approver_needs_the_roles(harness):
    harness.stub("wire")
    run = harness.start(flow=flow({"action": "wire", "arguments": {"amount": 1}}))
    with pytest.raises(Refusal, match="finance"):
        run.approve()
    run.approve(roles=["finance"])
    assert run.status == "completed"


def test_a_client_action_waits_for_an_answer_unless_it_is_stubbed(harness):
    locating = flow({"id": "l", "action": "locate"}, result="{{ steps.l }}")
    run = harness.start(flow=locating)
    run.answer("Oslo")
    harness.stub("locate", "Bergen")
    assert (run.data, harness.start(flow=locating).data) == ("Oslo", "Bergen")


def test_a_question_s_answer_is_checked():
    async def count(ctx):
        return await asyncio.gather(ctx.ask("How many?", int), ctx.ask("Why?"))

    _, run = start(count)
    with pytest.raises(HarnessError, match="2 items are waiting"):
        run.answer(3)
    with pytest.raises(Refusal, match="value"):
        run.answer("many", run.pending[0])
    run.answer(3, run.pending[0])
    run.answer("Because.")
    assert run.data == [3, "Because."]


def test_a_write_that_raises_waits_for_a_decision_and_one_that_fails_does_not(harness):
    charging = flow({"action": "charge", "arguments": {"amount": 1}})
    harness.stub("charge", ActionFailed("No funds."))
    failed = harness.start(flow=charging)
    assert (failed.status, failed.writes) == ("failed", [])
    harness.stub("charge", ConnectionError)
    run = harness.start(flow=charging)
    assert [item.kind for item in run.pending] == ["decision"]
    with pytest.raises(Refusal, match="may still be running"):
        run.answer({"outcome": "retry"})
    harness.skip(30)
    harness.stub("charge", "ok")
    run.answer({"outcome": "retry"})
    assert (run.status, len(run.writes)) == ("completed", 2)


# Time, signals and cancelling


def test_each_timer_fires_at_its_own_time():
    async def tick(ctx):
        times = []
        for _ in range(3):
            await ctx.sleep(timedelta(days=1))
            times.append(ctx.now().day)
        return times

    harness, run = start(tick, now=datetime(2030, 1, 1, tzinfo=UTC))
    harness.skip(timedelta(days=3, seconds=-1))
    assert [wait.kind for wait in run.waiting_on] == ["sleep"]
    harness.skip(1)
    assert run.data == [2, 3, 4]


def test_a_short_time_out_does_not_overtake_a_step_that_is_running():
    async def hurry(ctx):
        async with asyncio.timeout(0.01):
            return await ctx.step("slow", asyncio.sleep, 0.05, "finished", effect="read")

    assert start(hurry)[1].data == "finished"


def test_a_delayed_start(harness):
    harness.script("Now.")
    run = harness.start(input="x", start_in=60)
    assert run.status == "queued"
    harness.skip(60)
    assert run.text == "Now."


def test_closing_ends_the_wait_for_a_signal():
    async def collect(ctx):
        values = []
        try:
            while True:
                values.append(await ctx.signal("n"))
        except StepFailed:
            return values

    _, run = start(collect)
    run.signal("n", 1)
    run.close()
    assert run.data == [1]


@pytest.mark.parametrize(("force", "undone"), [(False, [1, 2]), (True, [])])
def test_a_cancel_undoes_writes_in_the_reverse_of_their_approvals(force, undone):
    async def pay(ctx):
        await asyncio.gather(*(ctx.action("refund", amount=n, undo="charge") for n in (1, 2)))
        await ctx.approve("Go on?")

    _, run = start(pay)
    for item in sorted(run.pending, key=lambda item: -item.arguments["amount"]):
        run.approve(item)
    run.cancel(force=force)
    assert (run.status, run.pending) == ("cancelled", [])
    assert [arguments["amount"] for _, arguments in run.writes] == [2, 1, *undone]


# The rest


def test_files_are_read_searched_and_written(harness):
    harness.script(
        [call("workspace_grep", pattern="nine"), call("workspace_glob", pattern="docs/*.md")],
        call("workspace_edit", path="docs/a.md", old="nine", new="ten"),
        call("workspace_write", path="docs/a.md", content="Lost."),
        "Done.",
    )
    actions = [f"workspace_{name}" for name in ("grep", "glob", "edit", "write")]
    run = harness.start(input="Go.", actions=actions, files={"docs/a.md": "Hi.\nnine days"})
    grep, glob, _, overwrite = run.calls
    assert grep.result["items"] == [{"path": "docs/a.md", "line": 2, "text": "nine days"}]
    assert glob.result["files"] == [{"path": "docs/a.md", "bytes": 13}]
    assert "exists already" in overwrite.error.message
    assert run.files == {"docs/a.md": b"Hi.\nten days"}


def test_the_passages_that_share_most_words_reach_the_prompt(harness):
    harness.script("Nine days.")
    files = {"a.md": "Refunds are rare.", "b.md": "Refunds take nine days.", "c.md": "We ship."}
    harness.start(input="How many days do refunds take?", workspace="w", retrieve={}, files=files)
    prompt = harness.requests[0].text
    assert prompt.index("take nine days") < prompt.index("are rare")
    assert "We ship" not in prompt


def test_a_resource_is_opened_unless_it_has_a_stand_in():
    own, log = Plugin(), []

    @own.resource()
    def crm():
        log.append("opened")
        yield "real"
        log.append("closed")

    @own.action(effect="read")
    def which(context: CallContext) -> str:
        return context.resources["crm"]

    asking = flow({"id": "w", "action": "which"}, result="{{ steps.w }}")
    assert Harness(plugins=[own], resources={"crm": "fake"}).start(flow=asking).data == "fake"
    assert log == []
    assert Harness(plugins=[own]).start(flow=asking).data == "real"
    assert log == ["opened", "closed"]


async def test_it_works_within_an_async_test():
    harness = Harness()
    harness.script("Hello.")
    assert harness.start(input="Hi.").text == "Hello."


def test_a_misspelt_step_is_noticed():
    async def workflow(ctx, name: str):
        return [await ctx.step(f"ship-{name}", int), await ctx.step(name, int)]

    own = Plugin()
    own.workflow("it")(workflow)
    harness = Harness(configure(), plugins=[own, plugin])
    with pytest.raises(HarnessError, match="Did you mean 'receipt'"):
        harness.stub_step("reciept")
    harness.stub_step("ship-fast", 1)
    harness.stub_step("fast", 2, check=False)
    assert harness.start(workflow="it", input="fast").data == [1, 2]
