"""Aliases, stages, key pools, retries and fallbacks."""

from datetime import datetime

import pytest

from tests.rig import of_type, until
from tests.rig.protocols import PROTOCOLS, SEAL
from tests.rig.storage import sql
from tests.rig.world import answers, refuses, says

STRATEGIES = ("fixed", "random", "round_robin", "least_used")


def configure(config, world):
    pools = {name: {"strategy": name} for name in STRATEGIES}
    pools |= {"sticky": {}, "resting": {"strategy": "fixed", "cooldown": 2}, "spent": {}}
    pools["lenient"] = {"strategy": "fixed", "failover": [401], "cooldown": 0.001}
    keys = {id: f"pooled-secret-{id}" for id in "abc"}
    config["key_pools"] = {name: pool | {"keys": keys} for name, pool in pools.items()}
    config["models"] |= {name: world.model(name, api_key=None, key_pool=name) for name in pools}
    config["models"]["spent"]["retry_for"] = 0
    config["models"] |= {
        "other": world.model("other", drop_options=["temperature"], options={"top_p": 0.5}),
        "first": world.model("first", max_attempts=2, fallback=["claude"], allowed_options=["own"]),
        "claude": world.model("claude", provider="anthropic", fallback=["first"], max_attempts=1),
        "unnamed": world.model() | {"model": None},
    }
    config["agents"] = {
        "plain": {"model": "other"},
        "staged": {"stage_models": {"executor": "other", "verifier": "first"}},
    }


def keys_used(world):
    return "".join(seen.headers["authorization"][-1] for seen in world.requests)


@pytest.mark.parametrize(
    ("asked", "model"),
    [
        ({}, "main"),
        ({"agent": "plain"}, "other"),
        ({"agent": "plain", "model": "main"}, "main"),
        ({"agent": "staged"}, "other"),
        ({"agent": "staged", "model": "main"}, "main"),
        ({"model": "main", "stage_models": {"executor": "other"}}, "other"),
        ({"stage_models": {"planner": "other"}}, "main"),
    ],
)
def test_the_request_beats_the_agent_which_beats_the_default(api, world, asked, model):
    world.script(says("ok"))
    api.run(input="x", **asked)
    assert world.requests[0].body["model"] == model


@pytest.mark.parametrize("stages", [{"planner": "absent"}, {"plannr": "main"}])
def test_an_unknown_stage_or_model_is_refused(api, stages):
    refusal = api.post("/v1/executions", json={"input": "x", "stage_models": stages})
    assert (refusal.status_code, "stage_models.plann" in refusal.text) == (422, True)


def test_an_alias_adds_and_drops_options(api, world):
    world.script(says("ok"))
    api.run(input="x", model="other", options={"temperature": 1, "seed": 2})
    body = world.requests[0].body
    assert (body.get("temperature"), body["top_p"], body["seed"]) == (None, 0.5, 2)


def test_an_alias_with_no_model_takes_the_first_that_can_chat(api, world):
    world.script(answers({"data": [{"id": "nomic-embed-text"}, {"id": "llama"}]}), says("ok"))
    api.run(input="x", model="unnamed")
    assert world.requests[1].body["model"] == "llama"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_keys_are_chosen_by_the_strategy_and_recorded_by_id(api, world, strategy):
    world.always = lambda seen: says("ok")
    last = [api.run(input="x", model=strategy) for _ in range(21)][-1]
    used = keys_used(world)
    if strategy == "random":
        assert len(set(used)) > 1
        assert used != "abc" * 7
    else:
        assert used == ("aaa" if strategy == "fixed" else "abc") * 7
    events = api.events(last["id"])
    assert of_type(events, "model.finished")[0]["key_id"] == used[-1]
    assert "pooled-secret" not in str(events)


def test_a_retry_keeps_its_key_unless_the_status_is_listed(api, world):
    world.script(refuses(503), refuses(429), says("ok"), refuses(401))
    assert api.run(input="x", model="sticky")["text"] == "ok"
    assert "401" in api.run(input="x", model="sticky")["error"]["message"]
    used = keys_used(world)
    assert used[0] == used[1] != used[2]
    assert len(used) == 4


def test_a_refused_key_rests_and_then_returns(api, world):
    world.script(refuses(429))
    world.always = lambda seen: says("ok")
    api.run(input="x", model="resting")
    until(lambda: api.run(input="x", model="resting") and keys_used(world).endswith("a"))
    assert keys_used(world).startswith("abb")


def test_when_every_key_is_refused_the_attempts_run_out(api, world):
    world.always = lambda seen: refuses(429)
    assert "429" in api.run(input="x", model="spent")["error"]["message"]
    assert (sorted(keys_used(world)[:3]), len(world.requests)) == (["a", "b", "c"], 5)


def test_a_cool_down_that_is_too_short_cannot_make_it_loop(api, world):
    world.always = lambda seen: refuses(401)
    assert api.run(input="x", model="lenient")["error"]["code"] == "model_failed"
    assert len(world.requests) == 3


def test_a_long_retry_after_is_honoured_with_no_worker(api, server, world):
    world.script(refuses(429, retry_after="6"), says("ok"))
    id = api.create(input="x")
    parked = f"SELECT FROM executions WHERE id = '{id}' AND job_id IS NULL AND status = 'running'"
    until(lambda: sql(server.database, parked))
    assert api.settle(id)["text"] == "ok"
    first, second = (
        datetime.fromisoformat(e["at"]) for e in of_type(api.events(id), "model.started")
    )
    assert (second - first).total_seconds() >= 6


def test_a_long_retry_after_does_not_hold_up_a_fallback(api, world):
    world.script(refuses(429, retry_after="3600"), PROTOCOLS["anthropic"].streams("ok"))
    assert api.run(input="x", model="first")["text"] == "ok"


@pytest.mark.parametrize("options", [{"stop": 5}, {"stop": ["a", 5]}, {"n": 2}])
def test_an_option_that_cannot_work_is_refused(api, options):
    refusal = api.post("/v1/executions", json={"input": "x", "options": options})
    assert (refusal.status_code, f"{next(iter(options))} must be" in refusal.text) == (422, True)


def test_a_fallback_in_another_protocol_carries_on_with_the_history(api, world):
    chat, claude = PROTOCOLS["openai"], PROTOCOLS["anthropic"]
    asking = chat.streams("", [("lookup", {"key": "a"})], "hm")
    world.script(asking, refuses(500), refuses(500), claude.streams("ok"))
    execution = api.run(input="x", model="first", actions=["lookup"], options={"own": 1})
    assert (execution["text"], execution["usage"]["model_requests"]) == ("ok", 4)
    last = world.requests[-1]
    assert [exchange[:2] for exchange in claude.exchanges(last.body)] == [("lookup", {"key": "a"})]
    assert (SEAL in last.text, "own" in last.body, world.requests[0].body["own"]) == (
        False,
        False,
        1,
    )


def test_when_all_fail_each_cause_is_named(api, world):
    world.script(refuses(529, "busy"), refuses(500), refuses(502, "gone"))
    message = api.run(input="x", model="claude")["error"]["message"]
    assert "'claude': The provider answered 529: busy" in message
    assert "'first': The provider answered 502: gone" in message


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_opaque_data_goes_back_after_a_restart(spawn, world, provider):
    protocol, config = PROTOCOLS[provider], world.config()
    config["models"]["main"]["provider"] = provider
    server = spawn(config).start()
    world.script(protocol.streams("", [("refund", {"amount": 1})], "hm"), protocol.streams("ok"))
    id = server.api.run(input="x", actions=["refund"])["id"]
    server.crash_and_restart()
    server.api.decide(id)
    assert server.api.settle(id)["text"] == "ok"
    assert world.requests[1].text.index(SEAL) < world.requests[1].text.rindex('"done\\"')
