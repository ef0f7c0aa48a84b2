import asyncio
from types import SimpleNamespace

import pytest

from perdure.config.models import ModelConfig
from perdure.core.errors import LimitExceeded
from perdure.core.messages import Message
from perdure.core.records import Usage
from perdure.integrations.providers.prices import compute_cost
from perdure.runtime.durable.journal import UsageMeter
from perdure.runtime.models.budget import Budget, Limits
from perdure.runtime.models.model import ModelRequest, RequestReport
from tests.rig import of_type, until
from tests.rig.protocols import PROTOCOLS, named
from tests.rig.world import DONE, USAGE, Reply, calls, chunk, pieces, refuses, says

PRICE = {"input": 1000, "output": 2000, "cached_input": 100}
THINKING = {"type": "enabled", "budget_tokens": 10_000}


def configure(config, world):
    config["models"] |= {
        "priced": world.model(price=PRICE, options={"max_completion_tokens": 900}),
        "listed": world.model("gpt-4o-mini"),
        "risky": world.model(price=PRICE, fallback=["main"]),
        "roomy": world.model(price=PRICE, max_output_tokens=64_000),
        "claude": world.model(provider="anthropic"),
        "thinker": world.model(provider="anthropic", options={"thinking": THINKING}),
        "responses": world.model(provider="openai-responses"),
    }


def test_cached_tokens_have_their_own_price(api, world):
    world.script(PROTOCOLS["openai"].streams("ok"))
    spent = api.run(input="x", model="priced")["usage"]["cost_usd"]
    assert spent == pytest.approx((6 * 1000 + 4 * 100 + 5 * 2000) / 1e6)


def test_a_well_known_model_needs_no_price(api, world):
    world.script(says("ok"))
    execution = api.run(input="x", model="listed", limits={"max_cost_usd": 1})
    assert execution["usage"]["cost_usd"] == pytest.approx((10 * 0.15 + 5 * 0.6) / 1e6)


@pytest.mark.parametrize("model", ["deepseek-r1:7b", "my-own"])
def test_a_self_hosted_model_has_no_price(model):
    config = ModelConfig(model=model, base_url="http://127.0.0.1:1/v1")
    assert compute_cost(config, Usage(input_tokens=1)) is None


@pytest.mark.parametrize("model", ["main", "risky"])
def test_a_cost_limit_on_an_unpriced_model_is_refused(api, model):
    asked = {"input": "x", "model": model, "limits": {"max_cost_usd": 1}}
    assert api.post("/v1/executions", json=asked).json()["code"] == "unpriced_model"


@pytest.mark.parametrize("limit", [{"max_tokens": 100}, {"max_cost_usd": 0.2}])
def test_output_is_capped_to_what_is_left_and_a_cut_names_the_limit(api, world, limit):
    world.script(says("so far", finish="length"))
    error = api.run(input="x", model="priced", limits=limit, output={"long": True})["error"]
    assert (error["code"], next(iter(limit)) in error["message"]) == ("limit_exceeded", True)
    assert 50 < world.requests[0].body["max_completion_tokens"] < 100


def test_a_request_that_cannot_fit_is_not_sent(api, world):
    world.results["lookup"].append(Reply(["x" * 5000], headers={}))
    world.script(calls(("lookup", {"key": "a"})))
    execution = api.run(input="x", actions=["lookup"], limits={"max_tokens": 3000})
    assert (execution["error"]["code"], execution["usage"]["model_requests"]) == (
        "limit_exceeded",
        1,
    )


def test_a_refusal_costs_nothing_and_a_broken_stream_its_reservation(api, world):
    world.script(refuses(503), Reply(pieces("half")), says("ok"))
    id = api.run(input="x", options={"max_tokens": 50}, limits={"max_tokens": 1000})["id"]
    attempts = of_type(api.events(id), "model.finished")
    assert [attempt["usage"]["output_tokens"] for attempt in attempts] == [0, 50, 5]


@pytest.mark.parametrize("limit", [{"max_tokens": 1000}, {"max_cost_usd": 2}])
def test_a_lost_attempt_leaves_room_for_another(api, world, limit):
    world.script(Reply(pieces("half")), says("ok"))
    execution = api.run(input="x", model="roomy", limits=limit)
    lost, second = (seen.body["max_tokens"] for seen in world.requests)
    assert (execution["text"], execution["usage"]["output_tokens"]) == ("ok", lost + 5)
    assert 900 > lost + second > lost > 450


def test_a_long_answer_goes_on_into_the_room_that_was_kept(api, world):
    world.script(says("so far", finish="length"), says("so far, so good"))
    execution = api.run(input="x", limits={"max_tokens": 1000}, output={"long": True})
    assert execution["text"] == "so far, so good"


def test_an_alias_s_ceiling_is_not_what_is_reserved(api, world):
    world.script(says("ok"))
    api.run(input="x", model="roomy", limits={"max_tokens": 50_000})
    assert world.requests[0].body["max_tokens"] == 4096


def test_thinking_is_reserved_on_top_of_the_answer(api, world):
    world.script(PROTOCOLS["anthropic"].streams("ok"))
    api.run(input="x", model="thinker", limits={"max_tokens": 50_000})
    body = world.requests[0].body
    assert (body["max_tokens"], body["thinking"]) == (14_096, THINKING)


def test_usage_of_only_zeros_is_no_report(api, world):
    world.script(Reply([*pieces("ok"), chunk("stop") | {"usage": dict.fromkeys(USAGE, 0)}, DONE]))
    execution = api.run(input="x", options={"max_tokens": 50}, limits={"max_tokens": 1000})
    assert execution["usage"]["output_tokens"] == 50


def test_a_withheld_answer_costs_what_was_reported(api, world):
    ending = named("message_delta", delta={"stop_reason": "refusal"}, usage={"output_tokens": 3})
    world.script(PROTOCOLS["anthropic"].breaks_off("I will", ending, named("message_stop")))
    execution = api.run(input="x", model="claude", limits={"max_tokens": 1000})
    assert (execution["status"], execution["usage"]["output_tokens"]) == ("failed", 3)


def test_the_lowest_cap_that_a_protocol_takes_is_reserved(api, world):
    world.script(Reply([]))
    asked = {"options": {"max_tokens": 4}, "limits": {"max_tokens": 40}}
    execution = api.run(input="x", model="responses", **asked)
    assert execution["error"]["code"] == "limit_exceeded"
    assert world.requests[0].body["max_output_tokens"] == execution["usage"]["output_tokens"] == 16


def test_a_crashed_attempt_is_charged_its_reservation(spawn, world):
    config = world.config() | {"key_pools": {"one": {"keys": {"a": "pooled-secret"}}}}
    config["models"]["main"] |= {"api_key": None, "key_pool": "one"}
    server = spawn(config).start()
    world.script(Reply([world.gate()]), says("ok"))
    id = server.api.create(input="x", options={"max_tokens": 50}, limits={"max_tokens": 100})
    until(lambda: world.requests)
    server.crash_and_restart()
    assert server.api.settle(id)["usage"]["output_tokens"] == 55
    lost, _ = of_type(server.api.events(id), "model.finished")
    assert (lost["error"]["code"], lost["usage"]["output_tokens"]) == ("worker_lost", 50)
    assert (lost["model"], lost["key_id"], lost["usage"]["model_requests"]) == ("main", "a", 1)
    assert world.requests[1].body["max_tokens"] < 50


async def test_parallel_requests_cannot_overshoot_together():
    budget = Budget(Limits(max_tokens=1000), meter := UsageMeter())
    model = SimpleNamespace(wanted_output_tokens=lambda request: 300, cost=lambda usage: None)
    request = ModelRequest([Message(role="user", text="x")], max_output_tokens=300)

    async def spend_all_that_is_allowed():
        held = await budget.reserve(model, request)
        await asyncio.sleep(0)
        budget.settle(held, model, RequestReport(usage=held.max_usage, finish_reason="length"))

    spending = [spend_all_that_is_allowed() for _ in range(10)]
    results = await asyncio.gather(*spending, return_exceptions=True)
    assert (meter.usage.tokens, sum(isinstance(r, LimitExceeded) for r in results)) == (1000, 6)
