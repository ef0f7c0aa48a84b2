"""What a guard takes out reaches no model, no stream and no later turn."""

import asyncio
import json

import pytest

from perdure.runtime.recording.export import ExecutionExport
from perdure.runtime.replay import replay
from tests.rig import ROOT, of_type
from tests.rig.flows import flow, keep
from tests.rig.storage import holding
from tests.rig.workspaces import refusal
from tests.rig.world import Reply, answers, calls, chunk, end, pieces, refuses, says

ID = "123-45-6789"


def configure(config, world):
    config["plugins"] = ["tests.rig.users_plugin"]
    config["agents"] = {"careful": {"guards": {"input": ["mask"]}}}
    own = {"approval": "always", "approvers": {"user": True}}
    config["actions"]["close"] = world.action("close", {}, **own)
    config["actions"]["dump"] = world.action("dump", {}, effect="read", max_result_chars=1000)
    return {"PYTHONPATH": ROOT}


def shown(events):
    return "".join(event["delta"] for event in of_type(events, "text.delta"))


def replay_differences(api, id):
    export = ExecutionExport.model_validate(api.read(f"/v1/executions/{id}/export"))
    return asyncio.run(replay(export, {})).differences


def test_a_file_s_name_and_a_user_s_reason_for_a_denial_are_input(api, world):
    world.script(calls(("close", {})), says("ok"), says("ok"))
    request = {"agent": "careful", "user": "ann", "session": "denying", "input": "x"}
    files = [{"url": "data:,hello", "name": f"{ID}.txt"}]
    guarded = request | {"agent": None, "guards": {"input": ["mask"]}, "actions": ["close"]}
    id = api.run(attachments=files, **guarded)["id"]
    api.decide(id, "deny", reason=f"Close {ID} instead.")
    api.finish(id)
    api.run(**request)
    assert all(text in world.requests[-1].text for text in ("Close [id] instead.", "[id].txt"))
    assert not any(ID in seen.text for seen in world.requests)


def test_a_large_result_is_guarded_before_it_is_cut(api, world):
    def read_start(seen):
        if path := json.loads(seen.body["messages"][-1]["content"]).get("artifact"):
            return calls(("read_artifact", {"path": path, "chars": 10}))
        return says("ok")

    world.results["dump"].append(answers(f"{ID} " * 500))
    world.script(calls(("dump", {})), refuses(400, "No."))
    world.always = read_start
    id = api.run(input="x", actions=["dump"], guards={"results": ["mask"]})["id"]
    retry = api.send_json(f"/v1/executions/{id}/retry?wait=60")
    assert json.loads(world.requests[-1].body["messages"][-1]["content"])["text"] == "[id] [id] "
    assert not any(part in seen.text for seen in world.requests for part in ("123-4", "5-6789"))
    assert (retry["text"], replay_differences(api, retry["id"])) == ("ok", [])


def test_a_replay_does_not_miss_what_a_guard_asked(api, world):
    world.script(says({"value": True}), says("Hi."), says({"value": True}))
    id = api.run(input="Hello.", guards={"input": ["judge"], "output": ["judge"]})["id"]
    assert replay_differences(api, id) == []


def test_what_an_input_guard_takes_out_is_not_even_stored(api, server, world):
    world.always = lambda seen: says("ok")
    given = {"input": {"mine": "321-54-9876"}, "info": 321549876, "session": "in"}
    history = [{"role": "user", "content": "321-54-9876"}]
    id = api.run(agent="careful", history=history, guards={"input": []}, **given)["id"]
    api.send_json(f"/v1/executions/{id}/fork?wait=60", from_step="turn/1")
    api.run(flow=flow({"agent": {}}), guards={"input": ["mask"]}, **given)
    api.run(input="Thanks.", session="in")
    assert (len(world.requests), world.requests[-1].text.count("[id]")) == (4, 2)
    assert not any("9876" in seen.text for seen in world.requests)
    assert holding(server.database, "321-54-9876", "321549876") == set()


def test_files_and_answers_to_questions_are_input(api, world):
    world.script(calls(("ask_user", {"question": f"Is it {ID}?"})), says("ok"), says("ok"))
    guards = {"input": ["mask"], "output": ["mask"]}
    request = {"session": "asking", "actions": ["ask_user"], "guards": guards}
    id = api.run(input="x", attachments=[{"url": "data:,555-66-7777"}], **request)["id"]
    assert api.pending(id)[0]["prompt"] == "Is it [id]?"
    api.decide(id, "answer", value="No, 555-66-7777.")
    api.finish(id)
    api.run(input="y", **request)
    assert "No, [id]." in world.requests[-1].text
    assert not any("555-66" in seen.text for seen in world.requests)


def test_a_turn_that_was_blocked_or_never_checked_leaves_no_words(api, world):
    request = {"session": "blocked", "guards": {"input": ["mask"]}}
    blocked = api.run(input="FORBIDDEN", **request)
    assert blocked["error"] == {
        "code": "guard_blocked",
        "message": "The guard mask blocked the input: Not here.",
    }
    waiting = api.run(flow=flow({"sleep": 3600}), **request)["id"]
    for id in (api.create(input=ID, **request), waiting):
        api.send_json(f"/v1/executions/{id}/cancel")
    world.script(says("ok"))
    api.run(input="Hello?", session="blocked")
    assert not any(word in world.requests[0].text for word in ("FORBIDDEN", ID))


def test_results_are_guarded_for_this_turn_and_later_ones(api, world):
    api.put("/v1/workspaces/kb/files/a.md", content=f"Her number is {ID}.")
    world.results["charge"] += [answers({"note": f"line\n{ID}"}), answers("FORBIDDEN")]
    world.script(
        calls(("charge", {"amount": 1})), says("ok"), calls(("charge", {"amount": 1})), says("ok")
    )
    request = {"input": "number?", "session": "results", "actions": ["charge"]}
    guards = {"results": ["mask"]}
    api.run(guards=guards, workspace="kb", retrieve=True, **request)
    blocked = api.run(guards=guards, **request)
    assert blocked["error"]["code"] == "guard_blocked"
    assert api.records(blocked["id"])[0]["status"] == "success"
    api.run(**request)
    assert world.requests[1].text.count("[id]") == 2
    assert not any(word in seen.text for seen in world.requests for word in (ID, "FORBIDDEN"))


def test_fields_come_only_from_what_was_passed(api, world):
    answer = says({"number": ID}, size=3)
    world.script(Reply([chunk(reasoning_content=f"It is {ID}."), *answer.frames]))
    run = api.run(input="x", output={"fields": {"number": "str"}}, guards={"output": ["mask"]})
    events = api.events(run["id"])
    assert (run["data"], of_type(events, "field.done")[0]["value"]) == ({"number": "[id]"}, "[id]")
    assert "123-" not in json.dumps(events)


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_an_answer_streams_by_the_sentence_if_its_guards_allow(api, world, size):
    gate = world.gate()
    world.script(Reply([*pieces(f"It is {ID}. And 123-", size), gate, *pieces("45-6789!"), *end()]))
    id = api.create(input="x", guards={"output": ["mask_sentences"]})
    assert shown(api.events(id, until=shown)) == "It is [id]. "
    gate.set()
    events = api.events(id)
    assert shown(events) == events[-1]["execution"]["text"] == "It is [id]. And [id]!"
    assert not of_type(events, "stream.reset")


def test_a_blocked_sentence_takes_back_those_before_it(api, world):
    world.script(says("Fine. FORBIDDEN. More."))
    events = api.events(api.create(input="x", guards={"output": ["mask_sentences"]}))
    ended = events[-1]["execution"]
    assert (ended["error"]["code"], ended["text"], shown(events)) == (
        "guard_blocked",
        None,
        "Fine. ",
    )
    assert ended["usage"]["model_requests"] == 1


def test_a_long_answer_is_guarded_across_its_parts(api, world):
    start = "This is the start of a long answer, and the number is 123-"
    world.script(says(start, finish="length"), says(f"{start}45-6789. Done."))
    run = api.run(input="x", output={"long": True}, guards={"output": ["mask_sentences"]})
    assert run["text"].endswith("the number is [id]. Done.")
    assert "123-" not in json.dumps(api.events(run["id"]))


def test_a_guarded_stream_survives_a_killed_worker(spawn, world):
    config = world.config()
    server = spawn(config, **configure(config, world)).start()
    world.script(Reply([*pieces("One. 123-"), world.gate()]), says(f"Two. {ID}"))
    id = server.api.create(input="x", guards={"output": ["mask_sentences"]})
    server.api.events(id, until=shown)
    server.crash_and_restart()
    events = server.api.events(id)
    assert (shown(events), events[-1]["execution"]["text"]) == ("One. Two. [id]", "Two. [id]")
    assert len(of_type(events, "stream.reset")) == 1


def test_a_flow_s_and_a_workflow_s_result_and_published_values_are_guarded(api):
    guards = {"output": ["mask"]}
    steps = [{"publish": "{{ input }}"}, {"publish": "FORBIDDEN"}, keep("a", "{{ input }}")]
    run = api.run(flow=flow(*steps), input=ID, guards=guards)
    published = of_type(api.events(run["id"]), "flow.published")
    assert (run["data"], [event["value"] for event in published]) == ({"a": "[id]"}, ["[id]"])
    assert replay_differences(api, run["id"]) == []
    run = api.run(workflow="greet", context={"plan": ID}, guards=guards)
    assert [e["value"] for e in of_type(api.events(run["id"]), "flow.published")] == ["[id]"]


@pytest.mark.parametrize("guard", ["broken", "forgetful", "slow"])
def test_a_guard_that_fails_lets_nothing_through(api, server, world, guard):
    assert api.run(input=ID, guards={"input": [guard]})["error"]["code"] == "guard_failed"
    world.script(says(ID))
    events = api.events(api.create(input="x", guards={"output": [guard]}))
    assert events[-1]["execution"]["error"]["code"] == "guard_failed"
    assert ID not in json.dumps(events) + server.log


def test_a_guard_can_ask_a_model_once_within_the_budget(api, world):
    world.script(
        says({"value": True}),
        calls(("refund", {"amount": 1})),
        says("Rude."),
        says({"value": False}),
    )
    guards = {"input": ["judge"], "output": ["judge"]}
    id = api.run(input="Hello.", user="ann", actions=["refund"], guards=guards)["id"]
    api.decide(id)
    events = api.events(id)
    ended = events[-1]["execution"]
    assert (ended["error"]["code"], ended["usage"]["model_requests"]) == ("guard_blocked", 4)
    assert ("polite to ann" in world.requests[0].text, shown(events)) == (True, "")
    assert [event["verdict"] for event in of_type(events, "guard.acted")] == ["blocked"]


def test_a_guard_that_would_not_run_is_refused(api):
    def start(**body):
        return api.post("/v1/executions", json={"input": "x", "start_in": 9999} | body)

    assert "Did you mean 'mask'?" in start(guards={"output": ["maks"]}).text
    assert refusal(start(delegates=["careful"])) == (422, "unsupported_in_step")
    assert start(delegates=["careful"], guards={"input": ["mask"]}).status_code == 202
