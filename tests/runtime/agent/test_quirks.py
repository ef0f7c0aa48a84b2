"""Replies that real models give, and that must not end a run."""

import pytest

from tests.rig import text_of
from tests.rig.protocols import PROTOCOLS
from tests.rig.world import Reply, calls, end, says

CHAT, CLAUDE = PROTOCOLS["openai"], PROTOCOLS["anthropic"]


def configure(config, world):
    config["models"]["two"] = world.model(max_calls_per_turn=2)
    config["models"]["one"] = world.model(provider="anthropic", max_calls_per_turn=1)
    config["actions"]["gated"] = world.action(
        "gated", {"tags": {"type": "array"}}, approval="always"
    )


def charges(*amounts):
    return [("charge", {"amount": amount}) for amount in amounts]


def last_told(world):
    return world.requests[-1].body["messages"][-1]["content"]


def test_a_reply_cut_in_a_call_runs_nothing_and_is_tried_again(api, world):
    rambling = CHAT.streams("So.", [*charges(1, 1, 1), ("charge", '{"amou')], cut=True)
    world.script(rambling, Reply(end()), calls(*charges(2)), says("ok"))
    id = api.run(input="x", actions=["charge"])["id"]
    assert (text_of(api.events(id)), world.arguments("charge")) == ("ok", [{"amount": 2}])
    assert "none of its calls was run" in world.requests[1].body["messages"][-1]["content"]


@pytest.mark.parametrize("cut", [False, True])
def test_calls_over_the_alias_s_cap_are_not_run_and_the_model_is_told(api, world, cut):
    world.script(CHAT.streams("", charges(1, 2, 3, 4, 5), cut=cut), says("ok"))
    assert api.run(input="x", model="two", actions=["charge"])["text"] == "ok"
    assert sorted(each["amount"] for each in world.arguments("charge")) == [1, 2]
    assert "3 further ones were not run" in last_told(world)


def test_a_cut_call_within_the_cap_is_not_run(api, world):
    world.script(CHAT.streams("", charges(1, 2), cut=True), says("ok"))
    assert api.run(input="x", model="two", actions=["charge"])["text"] == "ok"
    assert not world.acted["charge"]


def test_a_capped_reply_goes_back_with_its_thinking(api, world):
    world.script(CLAUDE.streams("", charges(1, 2), "hm"), CLAUDE.streams("ok"))
    assert api.run(input="x", model="one", actions=["charge"])["text"] == "ok"
    first, second = world.requests
    assert first.body["tool_choice"]["disable_parallel_tool_use"]
    assert [b["type"] for b in second.body["messages"][1]["content"]] == ["thinking", "tool_use"]


def test_from_the_third_identical_call_in_a_row_the_model_is_told(api, world):
    same, spaced = ("lookup", {"key": "a"}), ("lookup", '{ "key":"a" }')
    other = ("lookup", {"key": "b"})
    world.script(*map(calls, [same, spaced, same, same, other, same]), says("ok"))
    api.run(input="x", actions=["lookup"])
    results = [m["content"] for m in world.requests[-1].body["messages"] if m["role"] == "tool"]
    assert ["times in a row" in each for each in results] == [False] * 2 + [True] * 2 + [False] * 2


def test_an_empty_reply_after_a_call_is_tried_again_and_is_never_a_success(api, world):
    world.script(calls(*charges(1)), says(" \n"), says("ok"))
    assert text_of(api.events(api.create(input="x", actions=["charge"]))) == "ok"
    assert "was empty" in last_told(world)
    world.script(calls(*charges(1)), *[Reply(end())] * 3)
    failed = api.run(input="x", actions=["charge"])
    assert (failed["error"]["code"], "empty" in failed["error"]["message"]) == (
        "model_failed",
        True,
    )
    world.script(says("at last"))
    assert api.send_json(f"/v1/executions/{failed['id']}/retry?wait=60")["text"] == "at last"
    assert len(world.acted["charge"]) == 2


def test_arguments_that_were_only_read_leniently_are_not_reported_as_edited(api, world):
    world.script(calls(("gated", {"tags": '["a"]'})), says("ok"))
    id = api.run(input="x", actions=["gated"])["id"]
    api.decide(id)
    api.finish(id)
    assert (world.arguments("gated"), "edited" in last_told(world)) == ([{"tags": ["a"]}], False)
