"""What a chat product does with a session: edit, rate, mend, seed, page, and talk on."""

import base64

import pytest

from tests.rig import of_type, until
from tests.rig.flows import flow
from tests.rig.workspaces import refusal
from tests.rig.world import Reply, answers, calls, refuses, says

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
ORDER = {"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
HISTORY = [
    {"role": "assistant", "content": "Welcome!"},
    {"role": "user", "content": [{"type": "text", "text": "Where is it?"}]},
    {"role": "assistant", "content": None, "tool_calls": [ORDER]},
    {"role": "tool", "tool_call_id": "call_1", "content": "IN-TRANSIT"},
    {"role": "assistant", "content": "On its way."},
]


def asked(seen):
    return [m["content"] for m in seen.body["messages"] if m["role"] == "user"]


def held(world, text):
    gate = world.gate()
    return gate, Reply([gate, *text.frames])


def test_an_edit_cancels_and_drops_the_turns_from_its_own_on(api, world):
    world.script(says("1"), says("2"), calls(("refund", {"amount": 1})), says("3"))
    ids = [api.run(input=text, session="edit", actions=["refund"])["id"] for text in "ABC"]
    edited = api.run(input="b", session="edit", replaces=ids[1])
    assert asked(world.requests[-1]) == ["A", "b"]
    assert [api.settle(id)["status"] for id in ids] == ["completed", "completed", "cancelled"]
    turns = api.read("/v1/sessions/edit/turns")["items"]
    assert [turn["execution_id"] for turn in turns] == [ids[0], edited["id"]]
    for session, id in (("edit", ids[1]), ("another", ids[0])):
        stale = api.post("/v1/executions", json={"input": "x", "session": session, "replaces": id})
        assert refusal(stale) == (404, "unknown_turn")


def test_a_turn_runs_alongside_as_soon_as_those_ahead_wait_for_a_person(api, world):
    gate, refund = held(world, calls(("refund", {"amount": 9})))
    world.script(refund, says("Not yet."), says("Refunded."), says("Bye."))
    request = {"session": "busy", "actions": ["refund"]}
    first = api.create(input="Refund me.", **request)
    until(lambda: world.requests)
    second = api.create(input="Well?", on_busy="alongside", **request)
    third = api.create(input="Thanks.", **request)
    assert api.read(f"/v1/executions/{second}")["status"] == "queued"
    gate.set()
    assert api.finish(second)["text"] == "Not yet."
    assert all(words in world.requests[1].text for words in ("Refund me", "still open", "waiting"))
    assert api.read(f"/v1/executions/{third}")["status"] == "queued"
    api.decide(first)
    api.finish(third)
    assert asked(world.requests[3]) == ["Refund me.", "Well?", "Thanks."]
    assert "still open" not in world.requests[3].text


def test_a_turn_does_not_run_alongside_one_that_sleeps(api):
    api.run(flow=flow({"sleep": 3600}), session="asleep")
    id = api.create(flow=flow(), session="asleep", on_busy="alongside")
    assert api.read(f"/v1/executions/{id}", wait=0.5)["status"] == "queued"


def test_a_retry_takes_the_failed_turn_s_place(api, world):
    world.script(says("1"), refuses(400), says("3"), says("MENDED"), says("4"))
    ids = [api.run(input=text, session="mend")["id"] for text in "ABC"]
    retry = api.send_json(f"/v1/executions/{ids[1]}/retry?wait=60", in_session=True)
    assert (retry["session"], asked(world.requests[-1])) == ("mend", ["A", "B"])
    api.run(input="D", session="mend")
    assert [m["content"] for m in world.requests[-1].body["messages"]][2:5] == ["B", "MENDED", "C"]
    world.script(refuses(400))
    alone = api.run(input="x")["id"]
    assert api.post(f"/v1/executions/{alone}/retry", json={"in_session": True}).status_code == 422


def test_feedback_is_shown_and_found(api):
    ids = [api.run(flow=flow(), session="rated")["id"] for _ in range(3)]
    for id, score in [(ids[0], 1), (ids[1], 1), (ids[1], -0.5)]:
        api.send_json(f"/v1/executions/{id}/feedback", score=score, comment="So.")
    [found] = api.read("/v1/executions", feedback="negative")["items"]
    assert (found["id"], found["feedback"]["comment"]) == (ids[1], "So.")
    turns = api.read("/v1/sessions/rated/turns")["items"]
    assert [turn["feedback"] and turn["feedback"]["score"] for turn in turns] == [1, -0.5, None]
    assert api.post(f"/v1/executions/{ids[0]}/feedback", json={"score": 2}).status_code == 422


def test_an_agent_gets_guidance_at_its_next_turn_and_after_a_wait(api, world):
    world.script(calls(("refund", {"amount": 1})), calls(("refund", {"amount": 1})), says("Done."))
    id = api.run(input="x", actions=["refund"])["id"]
    api.send_json(f"/v1/executions/{id}/guidance", text="BE-BRIEF")
    for _ in range(2):
        until(lambda: api.pending(id))
        api.settle(id)
        api.decide(id)
    events = api.events(id)
    assert [event["step"] for event in of_type(events, "guidance.applied")] == ["turn/2"]
    before, after = (seen.body["messages"] for seen in world.requests[1:])
    assert (before[-1]["content"], after[: len(before)]) == ("[GUIDANCE]\nBE-BRIEF", before)


def test_guidance_that_comes_during_the_answer_gets_a_turn(api, world):
    gate = world.gate()
    first, *rest = says("In English.").frames
    world.script(Reply([first, gate, *rest]), says("En français."))
    id = api.create(input="x")
    until(lambda: world.requests)
    api.send_json(f"/v1/executions/{id}/guidance", text="French, please.")
    api.run(flow=flow())  # by the time this is done, the worker has heard of the guidance
    gate.set()
    events = api.events(id)
    assert events[-1]["execution"]["text"] == "En français."
    assert [event["reason"] for event in of_type(events, "stream.reset")] == ["guidance"]


def test_sessions_have_titles_and_list_by_recency_and_turns_page_backwards(api):
    for name, text in zip("abcaa", "12345", strict=True):
        api.run(flow=flow(), input=text, session=name, user="pager")
    api.put("/v1/sessions/b?user=pager", json={"title": "Bee", "metadata": {"k": 1}})
    session = api.put("/v1/sessions/b?user=pager", json={"title": "B"}).json()
    assert (session["title"], session["metadata"], session["turns"]) == ("B", {"k": 1}, 1)

    def read_pages(path, **query):
        pages = [api.read(path, user="pager", limit=2, **query)]
        pages.append(api.read(path, user="pager", cursor=pages[0]["next_cursor"], **query))
        return [item for page in pages for item in page["items"]]

    assert [each["name"] for each in read_pages("/v1/sessions", order="recent")] == list("acb")
    assert [each["name"] for each in read_pages("/v1/sessions")] == list("abc")
    turns = read_pages("/v1/sessions/a/turns", order="newest")
    assert [turn["messages"][0]["text"] for turn in turns] == list("541")
    assert len(api.read("/v1/executions", user="pager", session="a")["items"]) == 3
    found = api.read("/v1/search/executions", user="pager", session="b")["items"]
    assert [(each["user"], each["session"]) for each in found] == [("pager", "b")]
    assert api.get("/v1/sessions/a").status_code == 404


def test_a_session_is_seeded_with_a_history_and_its_calls(api, world):
    assert api.put("/v1/sessions/seeded", json={"history": HISTORY}).json()["turns"] == 2
    world.script(says("ok"), says("ok"))
    api.run(input="And now?", session="seeded", actions=["lookup"])
    messages = world.requests[0].body["messages"]
    assert [m["role"] for m in messages[2:]] == ["user", "assistant", "tool", "assistant", "user"]
    assert messages[4]["content"] == "IN-TRANSIT"
    again = api.put("/v1/sessions/seeded", json={"history": HISTORY})
    assert refusal(again) == (409, "session_not_empty")
    seeded = api.read("/v1/sessions/seeded/turns")["items"][1]["execution_id"]
    api.run(input="Edited.", session="seeded", replaces=seeded)
    assert "IN-TRANSIT" not in world.requests[1].text


@pytest.mark.parametrize(
    "history",
    [HISTORY[:3], HISTORY[3:], [*HISTORY[:3], HISTORY[4]], [{"role": "system", "content": "x"}]],
)
def test_a_history_that_no_provider_would_take_is_refused(api, history):
    reply = api.put("/v1/sessions/bad", json={"history": history})
    assert (reply.status_code, api.get("/v1/sessions/bad").status_code) == (422, 404)


def test_an_attachment_can_be_asked_about_later(api, world):
    world.always = lambda seen: says("ok")
    attachments = [{"data": PNG}, {"url": "data:text/plain,CLAUSE-SEVEN", "name": "terms.txt"}]
    api.run(input="Read these.", attachments=attachments, session="attached")
    for text in ("One.", "Two."):
        api.run(input=text, session="attached")
    first = str(world.requests[-1].body["messages"][0])
    assert all(part in first for part in (PNG, "CLAUSE-SEVEN", "Read these."))
    assert PNG not in api.get("/v1/sessions/attached/turns").text


def test_a_flow_s_turn_keeps_its_agents_calls(api, world):
    world.results["lookup"].append(answers("ORDER-SEVEN"))
    world.script(calls(("lookup", {"key": "a"})), says("Found."), says("ok"))
    step = {"agent": {"actions": ["lookup"]}, "answer": True}
    api.run(flow=flow(step), input="x", session="flowing")
    api.run(input="y", session="flowing")
    assert "ORDER-SEVEN" in world.requests[-1].text


def test_an_answer_has_sources_and_a_follow_up_retrieves_in_context(api, world):
    files = {
        "returns.md": "Our policy.\nReturns are free within 30 days. Keep the receipt.",
        "returns-abroad.md": "Returns from abroad cost 9 euros.",
        "calls.md": "Calls abroad are dear. Abroad, abroad.",
    }
    for path, text in files.items():
        api.put(f"/v1/workspaces/help/files/{path}", content=text)
    api.put("/v1/agents/help", json={"workspace": "help", "retrieve": {"limit": 1}})
    world.script(says("They are free within 30 days."), says("Nine euros."))
    browser = api.as_user("ann", "help")
    first = browser.run(agent="help", input="Are returns free?", session="cited")
    quote = "Returns are free within 30 days."
    assert first["sources"] == [{"id": None, "path": "returns.md", "line": 2, "quote": quote}]
    assert browser.read("/v1/sessions/cited/turns")["items"][0]["sources"] == first["sources"]
    api.put("/v1/agents/help", json={"workspace": "help", "retrieve": {"limit": 3}})
    follow_up = browser.run(agent="help", input="And abroad?", session="cited")
    assert follow_up["sources"][0]["path"] == "returns-abroad.md"
    assert "returns.md" in [source["path"] for source in follow_up["sources"]]
