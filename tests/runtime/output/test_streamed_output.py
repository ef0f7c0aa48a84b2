"""Formats and long answers, as a client sees them."""

import json

import pytest

from tests.rig import fields_of, of_type, text_of, until
from tests.rig.world import Reply, pieces, refuses, says

PAIR = {"fields": {"name": "str", "n": "int"}}
DATA = {"title": "Rows", "rows": [{"id": n, "label": f"row number {n}"} for n in range(12)]}
LONG = {"fields": {"title": "str", "rows": [{"id": "int", "label": "str"}]}, "long": True}
STORY = " ".join(f"Sentence {n} of the story." for n in range(30))


def obedient(whole, size):
    """A model that writes so many characters at a time, and begins with the anchor when asked."""

    def reply(seen):
        *_, earlier, asking = [{"content": ""}, *seen.body["messages"]]
        done = len(earlier["content"].rstrip())
        anchor = asking["content"].partition("fence.\n\n")[2]
        finish = "length" if done + size < len(whole) else "stop"
        return says(anchor + whole[done : done + size], finish=finish)

    return reply


def test_auto_falls_back_to_json_after_an_unreadable_answer(api, world):
    world.script(says("### name\nAda\n### n\ntwo"), says({"name": "Ada", "n": 2}))
    events = api.events(api.create(input="x", output=PAIR | {"format": "auto"}))
    assert fields_of(events) == events[-1]["execution"]["data"] == {"name": "Ada", "n": 2}
    assert ("### name" in world.requests[0].text, "as JSON" in world.requests[1].text) == (
        True,
        True,
    )


def test_json_in_place_of_another_format_still_gives_fields(api, world):
    world.script(says({"name": "Ada", "n": 2}))
    events = api.events(api.create(input="x", output=PAIR | {"format": "xml_field"}))
    assert fields_of(events) == events[-1]["execution"]["data"] == {"name": "Ada", "n": 2}


def test_a_long_text_is_one_stream_with_no_reset(api, world):
    world.always = obedient(STORY, 170)
    events = api.events(api.create(input="x", output={"long": True}))
    assert text_of(events) == events[-1]["execution"]["text"] == STORY
    assert (len(world.requests), of_type(events, "stream.reset")) == (5, [])


def test_long_json_gives_each_field_once(api, world):
    world.always = obedient(json.dumps(DATA), 101)
    events = api.events(api.create(input="x", output=LONG))
    paths = [event["path"] for event in of_type(events, "field.done")]
    assert fields_of(events) == events[-1]["execution"]["data"] == DATA
    assert len(paths) == len(set(paths)) == 2 + 12 * 3


def test_a_part_that_fails_takes_back_only_its_own_text(api, world):
    whole = json.dumps(DATA)
    world.script(says(whole[:150], finish="length"), Reply(pieces("x" * 400)), refuses(503))
    world.always = obedient(whole, 1000)
    events = api.events(api.create(input="x", output=LONG))
    assert (text_of(events), fields_of(events)) == (whole, DATA)
    assert len(of_type(events, "stream.reset")) == 1


@pytest.mark.parametrize("shown", [True, False])
def test_a_long_answer_goes_on_after_a_crash(spawn, world, shown):
    server, whole = spawn().start(), json.dumps(DATA)
    second = (
        Reply([*pieces(whole[50:300]), world.gate()]) if shown else refuses(429, retry_after="3")
    )
    world.script(says(whole[:150], finish="length"), second)
    world.always = obedient(whole, 1000)
    id = server.api.create(input="x", output=LONG)
    server.api.events(
        id,
        until=lambda seen: len(text_of(seen)) == 300 or len(of_type(seen, "model.finished")) == 2,
    )
    server.crash_and_restart()
    until(lambda: len(world.requests) == 3)
    events = server.api.events(id)
    assert (text_of(events), fields_of(events), len(world.requests)) == (whole, DATA, 3)
    assert len(of_type(events, "stream.reset")) == shown


def test_a_long_answer_that_gets_nowhere_fails(api, world):
    world.always = lambda seen: says(STORY[:300], finish="length")
    execution = api.run(input="x", output={"long": True})
    assert (execution["error"]["code"], execution["text"]) == ("output_truncated", STORY[:300])
    assert len(world.requests) == 4


def test_an_empty_continuation_does_not_complete_a_cut_answer(api, world):
    world.script(says(STORY[:300], finish="length"), says(""))
    world.always = obedient(STORY, 1000)
    assert api.run(input="x", output={"long": True})["text"] == STORY
