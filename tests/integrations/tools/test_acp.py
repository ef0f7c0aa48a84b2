import sys
import uuid

import pytest

from tests.rig import ROOT, until
from tests.rig.tools import asked, begin, processes_in, use

MARK = uuid.uuid4().hex


def configure(config, world):
    script = str(ROOT / "tests" / "rig" / "acp_agent.py")
    config["acp_agents"] = {
        "coder": {"command": sys.executable, "args": [script], "env": {"MARK": MARK}},
        "discreet": {"command": sys.executable, "args": [script], "redact": ["arguments.task"]},
        "tattler": {
            "command": sys.executable,
            "args": ["-c", "import sys; exit('Bad key ' + sys.argv[1])", "sk-0123456789abcdef"],
        },
        "broken": {"command": sys.executable, "args": ["-c", "exit('Please sign in.')"]},
    }
    locked = {"command": sys.executable, "args": [script], "env": {"NEEDS_KEY": "1"}}
    config["acp_agents"] |= {"locked": locked, "keyed": locked | {"auth_method": "api-key"}}


@pytest.mark.parametrize(
    ("verb", "chosen", "notes"), [("approve", "allow_once", "a b"), ("deny", "reject_once", "a")]
)
def test_its_permission_requests_land_in_the_inbox(space, world, verb, chosen, notes):
    space.put("notes.txt", b"a")
    id = begin(space.api, world, "coder", {"task": " b"}, workspace=space.name)
    item = asked(space.api, id)
    assert (item["kind"], item["prompt"]) == (
        "approval",
        "coder asks for permission: Edit notes.txt",
    )
    space.api.decide(id, verb)
    events = space.api.events(id)
    assert "Edit notes.txt" in [event.get("message") for event in events]
    assert (space.api.records(id)[0]["result"]["text"], space.get("notes.txt").text) == (
        chosen,
        notes,
    )
    assert not processes_in(MARK)


def test_a_request_cannot_echo_a_marked_task(api, world):
    id = begin(api, world, "discreet", {"task": "notes.txt"})
    assert "notes.txt" in asked(api, id)["prompt"]
    api.decide(id, "deny")
    assert "notes.txt" not in str(api.events(id))


def test_a_cancel_stops_the_agent_and_withdraws_its_request(api, world):
    id = begin(api, world, "coder", {"task": "x"})
    assert asked(api, id)["kind"] == "approval"
    api.send_json(f"/v1/executions/{id}/cancel")
    until(lambda: not processes_in(MARK))
    assert [item["kind"] for item in api.pending(id)] == ["decision"]


def test_an_agent_that_breaks_off_goes_to_a_person_and_one_that_never_starts_does_not(api, world):
    assert (
        api.settle(begin(api, world, "coder", {"task": "crash"}))["waiting_on"][0]["kind"]
        == "decision"
    )
    error = use(api, world, "broken", {"task": "x"})["error"]
    assert (error["code"], "Please sign in." in error["message"]) == ("resource_unavailable", True)


def test_an_error_does_not_echo_a_key_among_the_arguments(api, world):
    assert "Bad key [redacted]" in use(api, world, "tattler", {"task": "x"})["error"]["message"]


def test_an_agent_signs_in_only_by_the_configured_method(api, world):
    error = use(api, world, "locked", {"task": "x"})["error"]
    assert "set auth_method to one of: api-key" in error["message"]
    assert asked(api, begin(api, world, "keyed", {"task": "x"}))["kind"] == "approval"
