import asyncio
import pickle
import socket
from datetime import UTC, date, datetime, timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from perdure.client import (
    ActionFailed,
    AsyncClient,
    Client,
    ClientError,
    ExecutionCancelled,
    ExecutionFailed,
    Refused,
    TimedOut,
    Unreachable,
)
from perdure.client.resources import AsyncInbox
from tests.rig import until
from tests.rig.pages import examples
from tests.rig.processes import KEY
from tests.rig.relay import relay
from tests.rig.world import answers, calls, refuses, says


class Line(BaseModel):
    name: str
    due: date


class Order(BaseModel):
    lines: list[Line]


@pytest.fixture
def client(server, api, monkeypatch):
    monkeypatch.setenv("PERDURE_URL", server.url)
    monkeypatch.setenv("PERDURE_API_KEY", KEY)
    with Client(server.url, KEY) as client:
        yield client


def test_the_readmes_ticket_service(client, world, capsys):
    [program] = [each for each in examples("README.md", "python") if "perdure.client" in each]
    assert len(program.splitlines()) < 30
    world.script(
        calls(("pay_back", {"order": "A7", "amount": 140})),
        says({"summary": "Refunded.", "refunded": 140}),
    )
    asked = []
    exec(program, {"input": lambda question: asked.append(question) or "y"})
    assert asked == ["Allow pay_back {'order': 'A7', 'amount': 140}? "]
    assert "Paid 140.0 back on A7." in world.requests[1].text
    assert capsys.readouterr().out == "summary='Refunded.' refunded=140.0\n"


def test_the_backend_page(client, world, capsys):
    ticket = says({"summary": "Lost parcel", "risk": "low"})
    world.script(ticket, ticket, calls(("cancel_order", {"order": "A7"})), says("Gone."))
    world.script(says("Somewhere."), says("In Leeds."), ticket)
    exec("\n".join(examples("docs/reference/python-client.md", "python")), {})
    printed = capsys.readouterr().out.splitlines()
    assert {"low", "Lost parcel", "Gone.", "execution.completed"} <= set(printed)
    assert "Where is parcel A7?" in printed
    assert printed[-2:] == ["summary='Lost parcel' risk='low'", "422 unknown_agent"]
    assert "cancelled" in world.requests[3].body["messages"][-1]["content"]


def test_models_go_in_and_come_out_and_a_rejected_answer_is_withdrawn(client, world):
    line = Line(name="a\u2028b", due=date(2030, 1, 2))
    good = Order(lines=[line]).model_dump(mode="json")
    world.script(says({"lines": [{"name": "wrong"}]}), says(good))
    base = client.agent().info({"shop": "north"}).output(Order)
    run = base.info({"plan": "gold"}).input(line).start()
    updates = list(run.stream())
    reset = [update.event.type for update in updates].index("stream.reset")
    assert updates[reset - 1].data == {"lines": [{"name": "wrong"}]}
    assert (updates[reset].text, updates[reset].data) == ("", None)
    assert updates[-2].data == good
    assert run.result() == Order(lines=[line])
    assert all(word in world.requests[0].text for word in ("north", "gold", "2030-01-02"))
    assert base.body["info"] == {"shop": "north"}


def test_a_lost_reply_starts_nothing_twice_and_a_cut_stream_loses_nothing(client, server, world):
    world.script(says("One two three."))
    cuts = [b"HTTP/1.1 202", b"execution.started", b'"delta"']
    with relay(server, cuts) as url, Client(url, KEY) as shaky:
        updates = list(shaky.agent().session("shaky").input("Count.").start().stream())
    assert not cuts
    assert [update.event.id for update in updates] == list(range(1, len(updates) + 1))
    assert updates[-2].text == "One two three."
    assert len(client.executions(session="shaky")) == 1


def test_a_key_whose_reply_is_lost_is_not_made_again(client, server):
    with relay(server, [b"HTTP/1.1"]) as url, Client(url, KEY) as shaky, pytest.raises(Unreachable):
        shaky.keys.create("once", ["read"])
    assert [key.name for key in client.keys.list()].count("once") == 1


async def test_an_answered_call_is_not_served_again_by_a_later_process(client, server, world):
    world.script(calls(("locate", {"who": "a"})), calls(("refund", {"amount": 1})), says("Done."))
    located = []

    async def locate(who: str):
        located.append(who)

    async with AsyncClient(server.url, client.keys.create("backend", ["run"]).key) as backend:
        request = backend.agent().actions("locate", "refund").input("Go.")
        run = await request.serve(locate).start()
        [wait] = (await run.wait()).waiting_on
        client.inbox.approve(wait.inbox_id)
        assert await backend.attach(run.id, serve=[locate]).result() == "Done."
    assert located == ["a"]


def test_a_refusal_reaches_the_model_and_a_bug_reaches_the_caller(client, world):
    world.script(*(calls(("locate", {"n": n})) for n in ("many", 1, 2)))

    def locate(n: int):
        raise ActionFailed("Not that one.") if n == 1 else ZeroDivisionError

    run = client.agent().actions("locate").serve(locate).input("Go.").start()
    with pytest.raises(ZeroDivisionError):
        run.result()
    assert "n: Input should be a valid integer" in world.requests[1].text
    assert "Not that one." in world.requests[2].text
    assert [wait.kind for wait in run.wait().waiting_on] == ["call"]


async def test_two_programs_that_serve_one_execution_run_a_call_once(
    client, server, world, monkeypatch
):
    monkeypatch.setattr("perdure.client.serving.POLL_SECONDS", 0.02)
    world.script(calls(("locate", {})), says("Done."))
    ran, refused, claim = [], asyncio.Event(), AsyncInbox.claim

    async def noting_refusals(*arguments):
        try:
            return await claim(*arguments)
        except Refused:
            refused.set()
            raise

    async def locate():
        ran.append(True)
        await asyncio.wait_for(refused.wait(), 30)

    monkeypatch.setattr(AsyncInbox, "claim", noting_refusals)
    async with AsyncClient(server.url, KEY) as one, AsyncClient(server.url, KEY) as other:
        run = await one.agent().actions(locate).input("Go.").start()
        results = await asyncio.gather(run.result(), other.attach(run.id, serve=[locate]).result())
    assert (results, ran) == (["Done.", "Done."], [True])


def test_a_write_that_crashed_is_not_run_again_until_a_person_says_so(client, world):
    world.script(calls(("post_parcel", {})), says("Posted."))
    tries = []

    def post_parcel():
        tries.append(True)
        return 1 / (len(tries) - 1)

    client.define.action(post_parcel)
    run = client.agent().actions(post_parcel).input("Go.").start()
    with pytest.raises(ZeroDivisionError):
        run.result()
    restarted = client.attach(run.id, serve=[post_parcel])
    [wait] = until(lambda: [w for w in restarted.wait().waiting_on if w.kind == "decision"])
    assert len(tries) == 1
    client.inbox.answer(wait.inbox_id, {"outcome": "retry"})
    assert (restarted.result(), len(tries)) == ("Posted.", 2)


def test_types_tuples_and_functions_stand_for_their_names(client, world):
    def locate():
        pass

    shape = {
        "a": str,
        "b": (int, "how many", True),
        "c": ([str], "steps", False),
        "d": {"e": float | None, "f": Literal["low", "high"], "g": list[bool], "h": "str: as ever"},
    }
    named = {"e": "float|null", "f": "low|high", "g": ["bool"], "h": "str: as ever"}
    fields = {"a": "str", "b": "int: how many", "c?": ["str: steps"], "d": named}
    world.script(says(answer := {"a": "x", "b": 2, "d": {"f": "low", "g": [], "h": "y"}}))
    assert client.agent().input("Go.").output(shape).run() == answer
    assert client.define.agent("typed", output=shape).definition == {"output": {"fields": fields}}
    stored = client.define.agent("typed", output=Order, actions=[locate, "lookup"]).definition
    assert stored["actions"] == ["locate", "lookup"]
    assert stored["output"] == {"schema": Order.model_json_schema()}


def test_a_long_retry_after_is_not_waited_for(world):
    world.script(answers({"code": "capped", "detail": "Spent."}, 429, retry_after="3600"))
    with Client(world.url, KEY) as capped, pytest.raises(Refused, match="Spent"):
        capped.executions()


@pytest.mark.parametrize(
    "error", [Refused(409, "conflict", "No."), Unreachable("unreachable", "?"), TimedOut("ex_1", 2)]
)
def test_an_error_can_be_sent_to_another_process(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_signals_time_outs_failures_and_cancelling(client, world):
    flow = {
        "close": "manual",
        "triggers": [{"when": "n", "steps": [{"set": {"n": "{{ value }}"}}]}],
    }
    run, other = client.flow(flow).start(), client.flow(flow).start()
    with pytest.raises(TimeoutError, match=run.id) as late:
        run.result(timeout=0.01)
    assert late.value.execution_id == run.id
    run.signal("n", 3)
    run.seal()
    assert run.result() == {"n": 3}
    other.cancel()
    with pytest.raises(ExecutionCancelled):
        other.result()
    world.script(refuses(400))
    with pytest.raises(ExecutionFailed) as failure:
        client.agent().input("Hi.").run()
    assert failure.value.code == "model_failed"


def test_a_retry_and_a_fork_keep_the_runs_output_type(client, world):
    order = {"lines": [{"name": "Pen", "due": "2030-01-02"}]}
    world.script(refuses(400), says(order), says({"lines": []}))
    run = client.agent().input("x").output(Order).start()
    assert run.wait().status == "failed"
    assert (retried := run.retry()).result() == Order(**order)
    assert retried.fork("turn/1").result() == Order(lines=[])
    with pytest.raises(Refused, match="has been retried"):
        run.retry()


def test_a_request_is_delayed_and_names_a_webhook(client):
    at = datetime.now(UTC) + timedelta(days=1)
    request = client.agent().input("x").delay(at)
    assert request.start().cancel().start_at == at
    later = request.delay(timedelta(days=2)).start().cancel()
    assert round((later.start_at - later.created_at) / timedelta(hours=1)) == 48
    with pytest.raises(Refused, match=r"webhook\.url: 127\.0\.0\.1 is not a public address"):
        request.webhook("http://127.0.0.1/hook", "inbox.opened").start()


def test_lists_cross_pages(client, monkeypatch):
    monkeypatch.setattr("perdure.client.connection.PAGE_SIZE", 2)
    made = {client.keys.create("k", ["read"], tenant="paged").id for _ in range(5)}
    assert {key.id for key in client.keys.list(tenant="paged")} == made


def test_bad_input_and_wrong_servers_get_clear_errors(client, server, world):
    with pytest.raises(ValueError, match="must look like http"):
        Client(f"127.0.0.1:{server.port}", KEY)
    with pytest.raises(ValueError, match="must look like http"):
        Client("http://127.0.0.1:99999", KEY)
    for key in ("a ", "tické"):
        with pytest.raises(ValueError, match="idempotency key must be"):
            client.agent().input("Hi.").start(key)
    with pytest.raises(TypeError, match=r"output\.due: .*Use a Pydantic model"):
        client.agent().input("Hi.").output({"due": date}).start()
    with pytest.raises(TypeError, match="cannot be sent as JSON"):
        client.agent().input(str).start()
    with pytest.raises(ValueError, match="Give a key"):
        Client(server.url, "")
    with pytest.raises(ValueError, match="not a name or an id"):
        client.inbox.get("..")
    for reply in (says("I am a model."), answers({"hello": "world"})):
        world.script(reply)
        with Client(world.url, KEY) as lost, pytest.raises(ClientError, match="is not Perdure"):
            lost.executions()
    world.script(answers({"hello": "world"}))
    with Client(world.url, KEY) as lost, pytest.raises(ClientError, match="is not Perdure"):
        lost.attach("ex_1").get()
    assert "perdure_executions" in client.send("GET", "/metrics")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with Client(url, KEY, retries=1) as alone, pytest.raises(Unreachable, match="No answer"):
            alone.executions()
    with pytest.raises(RuntimeError, match="is closed"):
        alone.executions()


def test_no_origin_is_allowed_by_default(api):
    reply = api.get("/v1/executions", headers={"origin": "http://localhost:5173"})
    assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (200, None)
