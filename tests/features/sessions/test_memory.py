import pytest

from tests.rig import ROOT, until
from tests.rig.world import Reply, end, pieces, refuses, says


def configure(config, world):
    config["plugins"] = ["tests.rig.plugin"]
    return {"PYTHONPATH": ROOT}


def facts(*texts, replaces=()):
    return says({"facts": [{"text": text, "replaces": replaces} for text in texts]})


def extraction(api, execution):
    listed = api.read("/v1/executions")["items"]
    [found] = [each for each in listed if each["metadata"].get("memory_of") == execution["id"]]
    return found["id"]


def talk(api, input, **request):
    """Gives the execution that extracted its facts."""
    execution = api.run(**{"input": input, "memory": True, "max_history_chars": 0} | request)
    assert execution["status"] == "completed"
    return api.finish(extraction(api, execution))


def remembered(api, session):
    return sorted(fact["content"] for fact in api.read(f"/v1/sessions/{session}/memories")["items"])


def test_facts_are_merged_recalled_listed_and_deleted(api, world):
    world.script(says("Noted."), facts("Lives in Oslo."))
    talk(api, "I live in Oslo", session="m1")
    world.script(says("Noted."), facts("lives in  Oslo", "Has a cat."))
    talk(api, "In Oslo, with my cat", session="m1")
    assert remembered(api, "m1") == ["Has a cat.", "lives in  Oslo"]
    world.script(says("Noted."), facts("Has two cats.", replaces=[1, 99]))
    talk(api, "Another cat came", session="m1", memory={"recent": 0})
    assert ("Has a cat." in world.requests[-2].text, "Oslo" in world.requests[-2].text) == (
        True,
        False,
    )
    assert remembered(api, "m1") == ["Has two cats.", "lives in  Oslo"]
    newest = api.read("/v1/sessions/m1/memories")["items"][0]["id"]
    assert api.delete(f"/v1/sessions/m1/memories/{newest}").is_success
    assert remembered(api, "m1") == ["lives in  Oslo"]


@pytest.mark.parametrize(("scope", "is_shared"), [("session", False), ("shared", True)])
def test_only_shared_facts_reach_another_session(space, world, scope, is_shared):
    world.script(says("ok"), facts("Deploys happen on Tuesday."), says("ok"), facts())
    for session in "ab":
        talk(
            space.api,
            "When do we deploy?",
            session=f"{scope}-{session}",
            workspace=space.name,
            memory={"scope": scope},
        )
    assert ("Tuesday" in world.requests[2].text) == bool(space.found("Tuesday")) == is_shared


def test_a_failed_extraction_fails_alone(api, world):
    world.script(says("ok"), refuses(400))
    assert talk(api, "x", session="m2")["error"]["code"] == "model_failed"
    assert remembered(api, "m2") == []


def test_an_extraction_spends_only_what_its_turn_left(api, world):
    world.script(says("ok"), says("not JSON"))
    assert (
        talk(api, "x", session="m3", limits={"max_model_requests": 2})["error"]["code"]
        == "limit_exceeded"
    )


def test_nothing_is_remembered_for_a_session_that_was_deleted_meanwhile(api, world):
    gate = world.gate()
    world.script(
        says("ok"), Reply([gate, *pieces('{"facts": [{"text": "A secret."}]}'), *end()]), says("ok")
    )
    id = extraction(api, api.run(input="x", session="m4", memory=True))
    until(lambda: len(world.requests) == 2)
    assert api.delete("/v1/sessions/m4").is_success
    api.run(input="a new one", session="m4")
    gate.set()
    assert api.finish(id)["status"] == "failed"
    assert remembered(api, "m4") == []


@pytest.mark.parametrize(
    ("memory", "cause"),
    [
        (True, "name a session"),
        ({"scope": "shared"}, "name a workspace"),
        ({"scope": "all"}, "scope"),
    ],
)
def test_memory_needs_somewhere_to_keep_facts(api, memory, cause):
    assert (
        cause in api.post("/v1/executions", json={"input": "x", "memory": memory}).json()["detail"]
    )


def test_a_plugins_extractor_takes_the_models_place(api, world):
    world.script(*[says("Noted.")] * 3)
    memory = {"extractor": "last_word"}
    for said in ("I live in Oslo", "I moved to Bergen"):
        talk(api, said, session="own", memory=memory)
    failed = talk(api, "odd", session="own", memory=memory)
    assert (remembered(api, "own"), len(world.requests)) == (["Bergen"], 3)
    assert "The memory extractor last_word failed" in failed["error"]["message"]
    unknown = {"input": "x", "session": "own", "memory": {"extractor": "last_wort"}}
    assert "unknown_extractor" in api.post("/v1/executions", json=unknown).text


def test_the_extracting_model_is_told_what_to_remember(api, world):
    world.script(says("Noted."), facts())
    talk(api, "Hello", session="told", memory={"instruct": "Note only allergies."})
    assert ["only allergies" in seen.text for seen in world.requests] == [False, True]
