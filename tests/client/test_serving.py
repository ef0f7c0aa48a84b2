"""The standing worker, and workflows and several agents through the client and the CLI."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app
from perdure.client import ActionFailed, AsyncClient, Client, ExecutionFailed, Refused
from tests.rig import until
from tests.rig.processes import KEY
from tests.rig.world import calls, says

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}}


def configure(config, world):
    config["plugins"] = ["orders"]
    for name, effect in [("hold", "write"), ("release", "write"), ("peek", "read")]:
        config["actions"][name] = {"kind": "client", "parameters": NUMBER, "effect": effect}
    return {"PYTHONPATH": Path(__file__).parent}


@pytest.fixture
def client(server, api, monkeypatch):
    monkeypatch.setattr("perdure.client.worker.POLL_SECONDS", 0.05)
    with Client(server.url, KEY) as client:
        yield client


@contextmanager
def serving(server, *functions, **options):
    stop = threading.Event()
    with Client(server.url, KEY, retries=0) as client, ThreadPoolExecutor() as pool:
        served = pool.submit(client.serve, *functions, stop=stop, **options)
        try:
            yield
        finally:
            stop.set()
        served.result()


def start(client, name, *numbers):
    return client.workflow("call_each").input([(name, n) for n in numbers]).start()


def test_copies_share_the_calls_of_all_executions_and_run_each_write_once(client, server):
    held = []

    def hold(n: int):
        held.append(n)
        return -n

    with serving(server, hold), serving(server, hold), serving(server, hold):
        runs = [start(client, "hold", *range(n, n + 5)) for n in (0, 5, 10)]
        assert [each for run in runs for each in run.result(60)] == [-n for n in range(15)]
    assert sorted(held) == list(range(15))


def test_it_claims_only_what_it_has_room_for(client, server):
    entered, leave = [], threading.Event()

    def hold(n: int):
        entered.append(n)
        leave.wait(60)

    run = start(client, "hold", *range(40))
    run.wait()
    with serving(server, hold, concurrency=35):  # more than asyncio's own pool ever has
        until(lambda: len(entered) == 35)
        claimed = [item for item in client.inbox.list(actions=["hold"]) if item.claimed_until]
        leave.set()
        assert (len(claimed), len(run.result(60))) == (35, 40)


def test_a_claim_is_renewed_while_its_function_runs(client, server, monkeypatch):
    monkeypatch.setattr("perdure.client.serving.CLAIM_SECONDS", 1.5)
    run, ends = start(client, "peek", 1), set()

    def is_renewed():
        ends.update(item.claimed_until for item in client.inbox.list(execution_id=run.id))
        return len(ends) > 1

    def peek(n: int):
        return until(is_renewed)

    with serving(server, peek):
        assert run.result(60) == [True]


def test_a_result_outlasts_a_restart_of_the_server(client, server, caplog, monkeypatch):
    monkeypatch.setattr("perdure.client.serving.CLAIM_SECONDS", 600)
    held, leave = [], threading.Event()

    def hold(n: int):
        held.append(n)
        leave.wait(60)
        return n

    with serving(server, hold):
        run = start(client, "hold", 1)
        until(lambda: held)
        server.kill()
        leave.set()
        until(lambda: caplog.text.count("Waiting for the server") > 3)
        server.start()
        assert (run.result(60), start(client, "hold", 2).result(60)) == ([1], [2])
    assert held == [1, 2]


def test_a_bug_fails_a_read_sends_a_write_to_a_person_and_stops_nothing(client, server, caplog):
    held = []

    def hold(n: int):
        held.append(n)
        return 1 / n

    def peek(n: int):
        raise ActionFailed("Out of stock.") if n else KeyError("secret")

    with serving(server, hold, peek):
        with pytest.raises(ExecutionFailed, match=r"raised KeyError\.") as failure:
            start(client, "peek", 0).result(60)
        with pytest.raises(ExecutionFailed, match="Out of stock"):
            start(client, "peek", 1).result(60)
        run = start(client, "hold", 0)
        until(lambda: client.inbox.list(kind="decision", execution_id=run.id))
        assert start(client, "hold", 1).result(60) == [1]
    assert held == [0, 1]
    assert "secret" not in failure.value.message
    assert "ZeroDivisionError" in caplog.text


async def test_cancelling_finishes_the_call_under_way_and_takes_no_more(client, server):
    entered, leave = asyncio.Event(), asyncio.Event()

    async def hold(n: int):
        entered.set()
        await leave.wait()

    run = start(client, "hold", 1, 2)
    run.wait()
    async with AsyncClient(server.url, KEY) as backend:
        served = asyncio.create_task(backend.serve(hold, concurrency=1))
        await entered.wait()
        served.cancel()
        await backend.executions()
        leave.set()
        with pytest.raises(asyncio.CancelledError):
            await served
    items = client.inbox.list(status=None, execution_id=run.id)
    assert [item.status for item in items] == ["answered", "pending"]
    assert items[1].claimed_until is None


def test_sigterm_drains_a_blocking_worker(client, server):
    program = f"""
import os, signal
from perdure.client import Client
def hold(n: int):
    os.kill(os.getpid(), signal.SIGTERM)
    return "drained"
Client("{server.url}", "{KEY}").serve(hold)
print(signal.getsignal(signal.SIGTERM).value)
"""
    run = start(client, "hold", 1)
    printed = subprocess.check_output([sys.executable, "-c", program], timeout=60)
    assert (int(printed), run.result(60)) == (signal.SIG_DFL, ["drained"])


def test_a_key_that_cannot_serve_and_bad_arguments_are_raised(client, server):
    def hold(n: int):
        pass

    start(client, "hold", 1).wait()
    for scope in ("read", "run"):
        key = client.keys.create("half", [scope]).key
        with Client(server.url, key) as half, pytest.raises(Refused, match="scope"):
            half.serve(hold)
    for functions, concurrency, said in [
        ((), 1, "at least one"),
        ((hold, hold), 1, "named hold"),
        ((hold,), 0, "at least 1"),
    ]:
        with pytest.raises(ValueError, match=said):
            client.serve(*functions, concurrency=concurrency)


def test_the_inbox_is_filtered_by_an_items_own_action(client):
    wait = {"kind": "approval", "prompt": '"action":"peek"\0', "arguments": {"action": "peek"}}
    client.flow({"triggers": [{"when": "start", "steps": [{"wait": wait}]}]}).start().wait()
    client.workflow("call_each").input([("hold", 1), ("peek", 2), ("release", 3)]).start().wait()
    found = client.inbox.list(actions=["peek", "release"])
    assert sorted(item.action for item in found) == ["peek", "release"]


def test_workflows_are_listed_searched_counted_and_cancelled(client, server):
    def perdure(*words):
        done = CliRunner().invoke(
            app, words, env={"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY}
        )
        assert done.exit_code == 0, done.output
        return done.stdout

    assert {w.name: w.versions for w in client.workflows()}["reserve"] == [2]
    assert "Call the actions side by side." in perdure("workflows", "list")
    id = perdure("run", "--workflow", "reserve", "--data", "7", "--detach").strip()
    run = client.attach(id)
    client.inbox.answer(run.wait().waiting_on[0].inbox_id, None)
    until(lambda: [wait for wait in run.get().waiting_on if wait.kind == "signal"])
    assert "once it has undone" in perdure("executions", "cancel", id)
    assert "is cancelled" in perdure("executions", "cancel", id, "--force")
    assert "workflow: reserve@2" in perdure("executions", "show", id)
    [_, row] = perdure("executions", "list", "--workflow", "reserve").splitlines()
    assert row.split()[:3] == [id, "cancelled", "reserve"]

    start(client, "hold").wait()
    for query in ({"workflow": "reserve@2"}, {"q": "reserve"}):
        [found] = client.send("GET", "/v1/search/executions", **query)["items"]
        assert (found["id"], found["workflow"], found["route"]) == (id, "reserve", "workflow")
    usage = client.send("GET", "/v1/usage")["items"]
    assert [row["executions"] for row in usage if row["name"] == "reserve"] == [1]


def test_a_request_names_delegates_and_handoffs(client, world):
    for name in ("researcher", "billing"):
        client.define.agent(name, system=name)
    asked = calls(("researcher", {"input": "Look."}))
    world.script(asked, says("Found."), calls(("transfer_to_billing", {})), says("Paid."))
    run = client.agent().delegates("researcher").handoffs("billing").input("Go.").start()
    assert (run.result(), run.get().answered_by) == ("Paid.", "billing")
    [chosen] = [each.event for each in run.stream() if each.event.type == "strategy.chosen"]
    assert chosen.reason.endswith("with delegates and handoffs.")
