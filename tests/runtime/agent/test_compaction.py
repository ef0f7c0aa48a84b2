"""Fitting prompts to the window. The scripted server refuses one that does not fit."""

import asyncio
import json
import re
from itertools import count, pairwise
from uuid import uuid4

import pytest

from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.replay import replay
from tests.rig import of_type, until
from tests.rig.flows import flow
from tests.rig.rules import count_tokens
from tests.rig.workspaces import Space
from tests.rig.world import Reply, answers, calls, refuses, says

WINDOW = 8192
RUSSIAN = "Здравствуйте, подскажите, пожалуйста, когда будет доставлен мой заказ. " * 12
SUMMARIZE = {"compaction": {"summarize": True, "model": "scribe"}}
TOO_LONG = refuses(400, "The prompt is longer than the context window.")


def configure(config, world):
    config["models"] |= {
        "small": world.model("small", context_tokens=WINDOW),
        "scribe": world.model("scribe", context_tokens=WINDOW),
        "large": world.model("large", context_tokens=10**6, max_attempts=1, fallback=["small"]),
    }
    config["models"]["capped"] = config["models"]["small"] | {"max_calls_per_turn": 1}
    config["models"]["unknown"] = world.model("unknown")
    config["actions"]["secret"] = world.action("secret", {}, effect="read", redact=["result.pin"])


@pytest.fixture(autouse=True)
def windows(world):
    world.rules.windows = {"small": WINDOW, "scribe": WINDOW}


@pytest.fixture
def session():
    return uuid4().hex


def page(number, words=1800):
    return f"page {number} begins. " + "line " * words + f"Its code is ORD-{number}."


def play(world, reply):
    """The scribe keeps every order number that it is shown."""

    def answer(seen):
        if seen.body["model"] == "scribe":
            return says(" ".join(dict.fromkeys(re.findall(r"ORD-\d+", seen.text))) or "None.", 500)
        return reply(seen)

    world.always = answer


def reading(world, pages, then=lambda seen: says("ok"), words=1800):
    world.results["lookup"].extend(answers(page(number, words)) for number in range(pages))
    numbers = count()
    play(
        world,
        lambda seen: (
            calls(("lookup", {"key": str(n)})) if (n := next(numbers)) < pages else then(seen)
        ),
    )


def asked(world, model="small"):
    return [seen for seen in world.requests if seen.body["model"] == model]


def results(seen):
    return [m["content"] for m in seen.body["messages"] if m["role"] == "tool"]


def compactions(api, execution):
    return of_type(api.events(execution["id"]), "context.compacted")


def cache_misses(requests):
    """How many prompts do not begin with the one before."""
    prompts = [seen.body["messages"] for seen in requests]
    return sum(b[: len(a)] != a for a, b in pairwise(prompts))


def test_old_results_are_cut_and_stay_readable(api, world):
    def read_the_first(seen):
        if "next_offset" in results(seen)[-1]:
            return says(json.loads(results(seen)[-1])["text"][-20:])
        pointer = json.loads(re.search(r"read_artifact (\{.*\})", results(seen)[0])[1])
        return calls(("read_artifact", pointer))

    reading(world, 6, read_the_first)
    execution = api.run(system="SYSTEM", input="QUESTION", model="small", actions=["lookup"])
    assert execution["text"].endswith("Its code is ORD-0.")
    last_page = world.requests[6]
    assert [m["content"] for m in last_page.body["messages"][:2]] == ["SYSTEM", "QUESTION"]
    assert (len(results(last_page)), results(last_page)[-1]) == (6, page(5))
    first = compactions(api, execution)[0]
    assert Space(api, execution["id"]).get(first["artifacts"][0]).text == page(0)
    assert execution["usage"]["model_requests"] == 8


def test_a_long_loop_drops_old_calls_in_rare_steps_and_lists_the_latest(api, world):
    reading(world, 120, words=60)
    request = {"input": "QUESTION", "actions": ["lookup"], "limits": {"max_turns": 200}}
    execution = api.run(model="small", **request)
    assert execution["text"] == "ok"
    events = compactions(api, execution)
    assert 0 < cache_misses(world.requests) == len(events) <= 8
    dropped = sum(event["dropped_calls"] for event in events)
    question, note = (m["content"] for m in world.requests[-1].body["messages"][:2])
    assert (question, dropped + len(results(world.requests[-1]))) == ("QUESTION", 120)
    assert f'lookup {{"key": "{dropped - 1}"}}: done' in note


def test_latest_results_that_cannot_fit_share_the_room(api, world):
    world.results["lookup"].extend([answers("я" * 19_000)] * 2)
    world.script(calls(*[("lookup", {"key": key}) for key in "ab"], ("upsert", {"key": "c"})))
    world.script(says("ok"))
    assert api.run(input="x", model="small", actions=["lookup", "upsert"])["text"] == "ok"
    first, second, short = results(world.requests[1])
    assert (first, json.loads(short)["done"]) == (second, "upsert")
    assert first.count("я") > 3000


def test_a_cut_result_is_stored_without_its_redacted_values(api, world):
    world.results["secret"].append(answers({"text": "word " * 3800, "pin": "pin-4711"}))
    world.script(calls(("secret", {})), says("ok"))
    execution = api.run(input="x", model="small", actions=["secret"])
    [path] = compactions(api, execution)[0]["artifacts"]
    stored = Space(api, execution["id"]).get(path).json()
    assert (len(stored["text"]), stored["pin"]) == (19_000, "[redacted]")


def test_a_flow_s_agent_is_fitted_too(api, world):
    reading(world, 6)
    steps = [{"agent": {"input": "x", "actions": ["lookup"]}}]
    assert api.run(flow=flow(*steps), model="small")["status"] == "completed"


def test_only_a_fallback_with_a_small_window_gets_a_shorter_prompt(api, world):
    history = [{"role": role, "content": RUSSIAN} for role in ("user", "assistant")] * 20
    world.script(refuses(503), says("ok"))
    assert api.run(input="x", history=history, model="large")["text"] == "ok"
    large, small = (len(seen.body["messages"]) for seen in world.requests)
    assert (large, small < 20) == (41, True)


def test_a_session_goes_on_for_ever_and_its_prefix_seldom_changes(api, world, session):
    play(world, lambda seen: says("Хорошо."))
    for number in range(40):
        execution = api.run(input=f"{number}. {RUSSIAN[:400]}", model="small", session=session)
        assert execution["text"] == "Хорошо."
    assert 0 < cache_misses(world.requests) <= 4
    assert world.requests[-1].body["messages"][0]["content"].startswith("[EARLIER TURNS]")
    assert compactions(api, execution)[0]["dropped_turns"] > 10


def test_a_session_over_max_history_chars_seldom_changes_its_prefix(api, world, session):
    play(world, lambda seen: says("ok"))
    for number in range(60):
        execution = api.run(input=f"{number}. {'word ' * 200}", session=session)
    assert 0 < cache_misses(world.requests) <= 4
    assert world.requests[-1].body["messages"][0]["content"].startswith("[EARLIER TURNS]")
    [event] = compactions(api, execution)
    shown = len(world.requests[-1].body["messages"]) // 2 - 1
    assert (event["reason"], event["dropped_turns"] + shown) == ("max_history_chars", 59)


def test_a_session_s_cut_results_read_the_same_in_each_turn_and_stay_readable(api, world, session):
    reading(world, 3, words=1500)
    request = {"model": "small", "session": session, "actions": ["lookup"]}
    for text in ("first", "second"):
        api.run(input=text, **request)
    before = results(world.requests[-1])
    path = re.search(r'"path":"(.*?)"', before[0])[1]
    world.script(calls(("read_artifact", {"path": path, "find": "ORD-", "chars": 40})))
    api.run(input="third", **request)
    *earlier, read = results(world.requests[-1])
    assert (earlier, "ORD-0" in read) == (before, True)


def test_with_no_known_window_nothing_is_cut_until_the_provider_refuses(api, world):
    world.rules.windows["main"] = WINDOW
    reading(world, 12)
    execution = api.run(input="x", actions=["lookup"])
    assert (execution["text"], len(world.take_refusals())) == ("ok", 1)
    assert results(world.requests[3]) == [page(number) for number in range(3)]
    assert compactions(api, execution)[0]["reason"] == "overflow"


def test_an_overflow_gets_one_tighter_try_and_no_fallback(api, world):
    history = [{"role": role, "content": RUSSIAN} for role in ("user", "assistant")] * 20
    world.script(TOO_LONG, TOO_LONG)
    error = api.run(input="x", history=history, model="large")["error"]
    assert (error["code"], "is the earlier turns" in error["message"]) == ("model_failed", True)
    first, second = (count_tokens(seen.body) for seen in world.requests)
    assert second < first / 4


@pytest.mark.parametrize(("slot", "part"), [("system", "the system prompt"), ("info", "the info")])
def test_a_prompt_that_cannot_be_cut_is_sent_and_its_largest_part_named(api, world, slot, part):
    execution = api.run(input="x", model="small", **{slot: "word " * 9000})
    assert f"The largest part of the prompt is {part}," in execution["error"]["message"]
    assert (len(world.take_refusals()), compactions(api, execution)) == (1, [])


@pytest.mark.parametrize("model", ["small", "main"])
def test_a_summary_carries_the_first_turn_s_order_number_to_the_last(api, world, session, model):
    play(world, lambda seen: says("Хорошо."))
    request = {"model": model, "session": session} | SUMMARIZE
    api.run(input="My order is ORD-4711.", **request)
    ended = [api.run(input=f"{number}. {RUSSIAN}", **request) for number in range(60)]
    assert {execution["text"] for execution in ended} == {"Хорошо."}
    assert "ORD-4711" in asked(world, model)[-1].body["messages"][0]["content"]
    summaries = len(asked(world, "scribe"))
    assert 0 < cache_misses(asked(world, model)) <= summaries <= 20
    assert sum(execution["usage"]["model_requests"] for execution in ended) == 60 + summaries
    assert not any("ORD-" in str(api.events(each["id"], type="delta")) for each in ended[-12:])


def test_a_summariser_with_an_unknown_small_window_reads_in_shorter_pieces(api, world, session):
    play(world, lambda seen: says("ok"))
    for number in range(20):
        api.run(input=f"ORD-{number} {'word ' * 200}", session=session)
    world.rules.windows["main"] = 1500
    world.always = lambda seen: says(" ".join(dict.fromkeys(re.findall(r"ORD-\d+", seen.text))))
    request = {"session": session, "max_history_chars": 2000, "compaction": {"summarize": True}}
    assert api.run(input="Which?", **request)["text"].split() == [f"ORD-{n}" for n in range(20)]
    assert len(world.take_refusals()) == 1


def test_a_summary_does_not_outlive_a_turn_that_is_deleted(api, world, session):
    play(world, lambda seen: says("ok"))
    request = {"session": session, "max_history_chars": 40} | SUMMARIZE
    first, *_ = (api.run(input=f"My order is ORD-{n}.", **request) for n in range(6))
    assert "ORD-0" in asked(world, "main")[-1].text
    assert api.delete(f"/v1/executions/{first['id']}").is_success
    api.run(input="And?", **request)
    assert set(re.findall(r"ORD-(\d)", asked(world, "main")[-1].text)) == set("12345")


def test_a_loop_s_summary_is_made_from_whole_results_and_is_journaled(spawn, world):
    configure(config := world.config(), world)
    server = spawn(config).start()
    ending = iter([calls(("refund", {"amount": 1})), says("ok")])
    reading(world, 45, lambda seen: next(ending), words=300)
    request = {"actions": ["lookup", "refund"], "limits": {"max_turns": 99}} | SUMMARIZE
    id = server.api.run(input="x", model="small", **request)["id"]
    summaries = len(asked(world, "scribe"))
    server.crash_and_restart()
    server.api.decide(id)
    assert server.api.finish(id)["text"] == "ok"
    assert "ORD-0 " in asked(world)[-1].body["messages"][1]["content"]
    assert (len(asked(world, "scribe")), cache_misses(asked(world)[-2:])) == (summaries, 0)


def test_a_summary_is_paid_for_from_the_budget(api, world, session):
    play(world, lambda seen: says("ok"))
    request = {"session": session, "max_history_chars": 10} | SUMMARIZE
    for _ in range(2):
        api.run(input="A question that is long enough.", **request)
    failed = api.run(input="x", limits={"max_model_requests": 1}, **request)
    assert (failed["error"]["code"], len(asked(world, "scribe"))) == ("limit_exceeded", 1)


def test_a_summary_that_is_written_while_a_turn_is_deleted_is_not_kept(api, world, session):
    play(world, lambda seen: says("ok"))
    request = {"session": session, "max_history_chars": 40} | SUMMARIZE
    first, *_ = (api.run(input=f"My order is ORD-{n}.", **request) for n in range(3))
    world.script(Reply([gate := world.gate(), *says("ORD-0").frames]))
    writing = api.create(input="My order is ORD-3.", **request)
    until(lambda: asked(world, "scribe") and not world.replies)
    assert api.delete(f"/v1/executions/{first['id']}").is_success
    gate.set()
    api.finish(writing)
    api.run(input="And?", **request)
    assert set(re.findall(r"ORD-(\d)", asked(world, "main")[-1].text)) == set("123")


def test_long_results_are_cut_before_a_session_is_summarised(api, world, session):
    world.results["lookup"].extend([answers("word " * 1550)] * 3)
    play(
        world,
        lambda seen: (
            says("A) red B) blue")
            if seen.body["messages"][-1]["role"] == "tool"
            else calls(("lookup", {"key": "a"}))
        ),
    )
    for _ in range(3):
        api.run(input="Which?", model="small", actions=["lookup"], session=session, **SUMMARIZE)
    assert (world.requests[-1].text.count("B) blue"), asked(world, "scribe")) == (2, [])


def test_a_session_s_summary_heeds_a_window_that_a_refusal_revealed(api, world, session):
    world.rules.windows["unknown"] = WINDOW
    play(world, lambda seen: says("ok"))
    for number in range(40):
        api.run(input=f"ORD-{number} {RUSSIAN}", model="unknown", session=session, **SUMMARIZE)
    assert (len(world.take_refusals()), "ORD-0 " in asked(world, "unknown")[-1].text) == (1, True)


def test_a_summary_that_is_too_long_is_asked_for_again(api, world, session):
    request = {"session": session, "max_history_chars": 40} | SUMMARIZE
    world.script(says("a"), says("b"), says(RUSSIAN * 3, 500), says("ORD-7"), says("c"))
    for _ in range(3):
        api.run(input="A question that is long enough.", **request)
    assert world.requests[-1].body["messages"][0]["content"].endswith("\nORD-7")


def test_notes_to_the_model_outlast_the_cutting_of_a_result(api, world):
    world.results["lookup"].extend([answers("word " * 3900)] * 3)
    lookup = ("lookup", {"key": "a"})
    world.script(calls(lookup), calls(lookup), calls(lookup, ("charge", {"amount": 1})), says("ok"))
    api.run(input="x", model="capped", actions=["lookup", "charge"])
    assert re.search(
        "cut from.*times in a row.*were not run", results(world.requests[-1])[-1], re.S
    )


def test_a_result_that_only_just_fits_leaves_the_earlier_turns(api, world):
    history = [{"role": role, "content": RUSSIAN[:150]} for role in ("user", "assistant")] * 3
    world.results["lookup"].append(answers("word " * 3300))
    world.script(calls(("lookup", {"key": "a"})), says("ok"))
    api.run(input="x", history=history, model="small", actions=["lookup"])
    assert world.requests[-1].body["messages"][:6] == history


def test_a_long_rejected_answer_is_cut(api, world):
    world.script(says({"a": "word " * 5000}, 5000), says({"n": 1}))
    output = {"fields": {"n": "int"}}
    assert api.run(input="word " * 2000, model="small", output=output)["data"] == {"n": 1}


def test_messages_of_users_alone_go_one_by_one(api, world):
    world.script(says("ok"))
    api.run(history=[{"role": "user", "content": RUSSIAN}] * 30, model="small")
    assert 5 < len(world.requests[0].body["messages"]) < 15


def test_memories_are_extracted_within_a_small_window(api, world, session):
    world.rules.windows["small"] = 5000
    world.script(says(RUSSIAN * 8, 5000), says({"facts": []}))
    api.run(input=RUSSIAN * 8, session=session, memory={"model": "small"})
    assert until(lambda: asked(world) or world.refusals) == asked(world)


def test_a_fork_and_a_replay_follow_a_compacted_run(api, world):
    reading(world, 6)
    id = api.run(input="x", model="small", actions=["lookup"])["id"]
    fork = api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step="turn/7")
    original, forked = (seen.text for seen in world.requests[-2:])
    assert (fork["text"], forked) == ("ok", original.replace(id, fork["id"]))
    path = re.search(r'"path":"(.*?)"', results(world.requests[-1])[0])[1]
    assert Space(api, fork["id"]).get(path).text == page(0)
    export = ExecutionExport.model_validate(api.read(f"/v1/executions/{id}/export"))
    assert asyncio.run(replay(export, {})).differences == []


@pytest.mark.parametrize(
    ("compaction", "cause"),
    [({"model": "scribe"}, "only with summarize"), ({"summarize": True, "model": "x"}, "Unknown")],
)
def test_a_setting_that_cannot_be_honoured_is_refused(api, compaction, cause):
    refusal = api.post("/v1/executions", json={"input": "x", "compaction": compaction})
    assert (refusal.status_code, cause in refusal.text) == (422, True)
