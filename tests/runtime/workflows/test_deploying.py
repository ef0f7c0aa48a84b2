"""Changing a workflow's code while runs wait."""

import json
import subprocess
import sys

import pytest

from tests.rig import until
from tests.rig.flows import flow
from tests.rig.processes import environment

SHOP = """
from perdure.plugins import Plugin

plugin = Plugin()


@plugin.workflow(version=1)
async def order(ctx) -> str:
    await ctx.action("charge", amount=5)
    await ctx.signal("go")
    return "first"


@plugin.handler(effect="read")
def pack(step):
    return "packed"
"""
SECOND = """

@plugin.workflow("order", version=2)
async def order_2(ctx) -> str:
    return "second"
"""


@pytest.fixture
def shop(spawn, world):
    server = spawn(world.config() | {"plugins": ["shop"]}, PYTHONDONTWRITEBYTECODE=1)

    def deploy(code):
        if server.process:
            server.kill()
        (server.home / "shop.py").write_text(code)
        server.start()

    server.deploy = deploy
    deploy(SHOP)
    return server


def perdure(server, *arguments):
    env = environment(PERDURE_DATABASE_URL=server.database, PYTHONDONTWRITEBYTECODE=1)
    command = [sys.executable, "-m", "perdure", *arguments]
    return subprocess.run(command, cwd=server.home, env=env, capture_output=True, text=True)


def test_changed_code_is_never_acted_on_and_fitting_code_carries_on(shop, world):
    api = shop.api
    id = api.run(workflow="order")["id"]
    changes = {
        ("amount=5", "amount=6"): "The step charge/1 now has other arguments.",
        ('"charge"', '"refund"'): "has the step charge/1, where the code now starts refund",
        ("    await ctx.action", "    oops; await ctx.action"): "raises NameError",
        ("version=1", "version=2"): "order@1 is not registered",
    }
    for number, (change, words) in enumerate(changes.items()):
        shop.deploy(SHOP.replace(*change))
        if not number:
            api.signal(id, "go")
        until(lambda words=words: words in json.dumps(api.settle(id)["waiting_on"]))
        assert [wait["kind"] for wait in api.settle(id)["waiting_on"]] == ["code"]
    shop.deploy(SHOP + SECOND)
    assert api.finish(id)["data"] == "first"
    assert (world.arguments("charge"), api.pending(id)) == ([{"amount": 5}], [])
    assert api.run(workflow="order")["data"] == "second"
    assert api.run(workflow="order@1")["status"] == "waiting"


def test_a_flow_waits_for_a_handler_that_was_renamed(shop):
    api = shop.api
    steps = [{"wait": {"signal": "go"}}, {"id": "p", "call": "pack"}]
    id = api.run(flow=flow(*steps, result="{{ steps.p }}"))["id"]
    shop.deploy(SHOP.replace("def pack", "def wrap"))
    api.signal(id, "go")
    [wait] = api.settle(id)["waiting_on"]
    assert (wait["kind"], "'pack'" in wait["message"]) == ("code", True)
    shop.deploy(SHOP)
    assert api.finish(id)["data"] == "packed"


def test_check_replays_waiting_runs_against_the_new_code_and_changes_nothing(shop, world):
    api = shop.api
    id = api.run(workflow="order")["id"]
    flow_id = api.run(flow=flow({"wait": {"signal": "go"}}, {"call": "pack"}))["id"]
    before = api.settle(id)
    assert perdure(shop, "check", "--stored").returncode == 0
    (shop.home / "shop.py").write_text(SHOP.replace("=5", "=6").replace("def pack", "def wrap"))
    checked = perdure(shop, "check", "--stored")
    said = checked.stdout + checked.stderr
    assert checked.returncode == 1
    assert f"{id}: order@1 no longer fits this run. The step charge/1" in said
    assert f"{flow_id}: The handler 'pack' is not registered." in said
    assert (api.settle(id), len(world.acted["charge"])) == (before, 1)


def test_an_export_replays_with_its_plugin_and_shows_what_a_change_would_do(shop):
    api = shop.api
    id = api.run(workflow="order")["id"]
    api.signal(id, "go")
    api.finish(id)
    (shop.home / "run.json").write_text(json.dumps(api.read(f"/v1/executions/{id}/export")))
    replay = ("replay", "run.json", "--plugin", "shop", "--json")
    assert json.loads(perdure(shop, *replay).stdout)["differences"] == []
    for change, aspect in [(("first", "other"), "outcome"), (("=5", "=6"), "code")]:
        (shop.home / "shop.py").write_text(SHOP.replace(*change))
        [difference] = json.loads(perdure(shop, *replay).stdout)["differences"]
        assert difference["aspect"] == aspect
