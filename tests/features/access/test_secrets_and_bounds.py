"""What the operator configured stays hidden, and a key with bounds stays within them."""

import json

import pytest

from perdure.core.ids import derived_id
from perdure.integrations.tools.secrets import (
    list_certain_secrets,
    list_possible_secrets,
    list_program_secrets,
)
from tests.rig import until
from tests.rig.flows import flow
from tests.rig.world import Reply, says

KEY = "query/secret+456"
TOKEN = "T0ken0123456789abcdef"


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["models"]["costly"] = world.model("costly")
    url = f"{world.url}/echo/{TOKEN}?apikey=query%2Fsecret%2B456&format=compact"
    config["actions"]["echo"] = {"url": url, "effect": "read"}
    config["agents"] = {
        "open": {"overridable": ["flow"], "options": {"temperature": 0}},
        "free": {"overridable": ["flow", "model"]},
        "hooked": {"flow": flow(), "webhook": {"url": f"{world.url}/act/hook?k={TOKEN}"}},
    }
    return {"PERDURE_SECRET_KEY": "a-made-up-secret-key"}


def test_an_error_does_not_echo_the_urls_secrets(api, world):
    world.always = lambda seen: Reply([f"Bad {seen.path}, or {KEY}"], 400)
    execution = api.run(flow=flow({"action": "echo"}))
    told = json.dumps([execution, api.events(execution["id"])])
    assert "Bad /echo/[redacted]" in told
    assert "secret" not in told
    assert TOKEN not in told


def test_a_result_loses_only_what_is_surely_a_credential(api, world):
    world.always = lambda seen: Reply([json.dumps([KEY, "compact"])])
    execution = api.run(flow=flow({"action": "echo", "id": "a"}, result="{{ steps.a }}"))
    assert execution["data"] == ["[redacted]", "compact"]


def test_a_login_is_hidden_as_basic_authentication_sends_it():
    assert "dXNlcjpodW50ZXIy" in list_possible_secrets("https://user:hunter2@example.com/")
    assert list_certain_secrets("https://example.com/?key=user-settings&token={token}") == []


def test_a_programs_secrets_include_those_within_its_urls():
    found = list_program_secrets(
        ["--verbose", f"--key={TOKEN}"], ["postgres://app:hunter2@db/shop"]
    )
    assert {TOKEN, "hunter2"} <= set(found)
    assert "--verbose" not in found


def test_a_configured_webhook_is_called_and_never_shown(api, world):
    api.run(agent="hooked")
    [delivery] = until(lambda: api.read("/v1/webhooks/deliveries")["items"])
    shown = [delivery, api.read("/v1/agents"), api.read("/v1/agents/hooked")]
    assert TOKEN not in json.dumps(shown)
    assert until(lambda: [calls for name, calls in world.acted.items() if name.startswith("hook")])


@pytest.mark.parametrize("prefix", ["firing", "agui"])
def test_no_caller_may_use_a_key_that_perdure_derives(api, prefix):
    headers = {"idempotency-key": derived_id(prefix, "billing")}
    id = api.run(flow=flow({"fail": "No."}))["id"]
    chat = {"model": "open", "messages": [{"role": "user", "content": "x"}]}
    for path, body in (
        ("/v1/executions", {"flow": flow()}),
        (f"/v1/executions/{id}/retry", {}),
        ("/v1/chat/completions", chat),
    ):
        assert "reserved" in api.post(path, json=body, headers=headers).text


@pytest.mark.parametrize(
    ("agent", "step", "status"),
    [
        ("open", {"system": "S", "model": "main", "options": {"temperature": 0}}, 200),
        ("open", {"model": "costly"}, 403),
        ("open", {"options": {"temperature": 1}}, 403),
        ("open", {"limits": {"max_turns": 500}}, 403),
        ("open", {"compaction": {"summarize": True, "model": "costly"}}, 403),
        ("open", {"agent": "open", "model": "costly"}, 403),
        ("open", {"agent": "free", "system": "Another."}, 403),
        ("open", {"agent": "free", "model": "costly"}, 200),
        ("free", {"model": "costly"}, 200),
    ],
)
def test_a_step_sets_no_more_than_its_key_may(api, world, agent, step, status):
    world.always = lambda seen: says("ok")
    body = {"agent": agent, "input": "x", "flow": flow({"agent": step})}
    with api.with_key("run", agents=["open", "free"]) as bounded:
        assert bounded.post("/v1/executions?wait=30", json=body).status_code == status
