"""What is kept and shown of a call: artifacts and redaction."""

import json

from tests.rig import ROOT
from tests.rig.tools import begin, use
from tests.rig.workspaces import Space
from tests.rig.world import answers, calls, refuses, says

CARD, TOKEN = "4111-1111", "tok-12345"
LARGE = {"total": 2, "rows": [f"row {n} " + "x" * 100 for n in range(10_000)]}


def configure(config, world):
    marked = ["arguments.card", "result.users[*].token"]
    bill = world.action("bill", {"card": {"type": "string", "maxLength": 9}}, redact=marked)
    config["actions"] |= {"bill": bill, "gated": bill | {"approval": "always"}}
    config["plugins"] = ["tests.rig.plugin"]
    return {"PYTHONPATH": ROOT}


def everything_shown(api, id):
    with api.with_key("read") as reader:
        return str([api.events(id), api.records(id), reader.read("/v1/inbox", execution_id=id)])


def test_a_large_result_is_an_artifact_that_the_model_can_read_on_in(space, world):
    def read_on(seen):
        last = json.loads(seen.body["messages"][-1]["content"])
        return (
            says("ok")
            if "text" in last
            else calls(("read_artifact", {"path": last["artifact"], "find": "row 9000 "}))
        )

    world.results["charge"].append(answers(LARGE))
    world.script(calls(("charge", {"amount": 1})))
    world.always = read_on
    id = space.api.run(input="x", actions=["charge"], workspace=space.name)["id"]
    large, part = space.api.records(id)
    assert (large["result"]["digest"]["total"], len(world.requests[1].text) < 10_000) == (2, True)
    assert [len(request.body["tools"]) for request in world.requests] == [1, 2, 2]
    assert "row 9000 " in part["result"]["text"]
    assert space.get(path := large["artifacts"][0]["path"]).json() == LARGE
    assert space.found("row") == []
    assert (
        "not one of"
        in use(space.api, world, "read_artifact", {"path": path}, workspace=space.name)["error"][
            "message"
        ]
    )


def test_a_flow_gets_a_large_result_whole(api, world):
    world.results["lookup"].append(answers(LARGE))
    steps = [
        {"action": "lookup", "arguments": {"key": "a"}},
        {"set": {"n": "{{ value.rows | length }}"}},
    ]
    assert api.run(flow={"triggers": [{"when": "start", "steps": steps}]})["data"] == {"n": 10_000}


def test_marked_values_reach_the_action_the_approver_and_the_model_and_nobody_else(api, world):
    world.results["bill"].append(answers({"users": [{"token": TOKEN, "note": f"paid by {CARD}"}]}))
    id = begin(api, world, "gated", {"card": CARD}, session="paying")
    api.settle(id)
    assert api.pending(id)[0]["arguments"] == {"card": CARD}
    api.decide(id)
    api.finish(id)
    assert (world.arguments("bill"), TOKEN in world.requests[1].text) == ([{"card": CARD}], True)
    assert api.records(id)[0]["result"] == {
        "users": [{"token": "[redacted]", "note": "paid by [redacted]"}]
    }
    shown = everything_shown(api, id) + api.get("/v1/sessions/paying/turns").text
    assert (CARD in shown, TOKEN in shown) == (False, False)


def test_nor_do_they_show_in_errors_logs_artifacts_or_a_flows_events(api, server, world):
    world.results["bill"].extend(
        [refuses(400, f"{CARD} is blocked"), answers(LARGE | {"users": [{"token": TOKEN}]})]
    )
    tries = [
        ("bill", {"card": CARD}),
        ("bill", {"card": CARD}),
        ("bill", {"card": CARD * 2}),
        ("bill", f'{{"card": "{CARD}'),
        ("unlock", {"pin": CARD}),
    ]
    records = [use(api, world, action, arguments) for action, arguments in tries]
    ids = [record["execution"]["id"] for record in records]
    artifact = Space(api, ids[1]).get(records[1]["artifacts"][0]["path"]).text
    world.results["bill"].extend([answers({"users": [{"token": TOKEN}]}), refuses(400, CARD)])
    steps = [
        {"id": f"s{n}", "action": "bill", "arguments": {"card": "{{ input }}"}} for n in range(2)
    ]
    ids.append(api.run(flow={"triggers": [{"when": "start", "steps": steps}]}, input=CARD)["id"])
    shown = "".join(everything_shown(api, id) for id in ids) + server.log + artifact
    assert (CARD in shown, TOKEN in shown) == (False, False)


def test_nor_in_the_start_of_a_result_that_was_cut_short(api, world):
    world.results["bill"].append(answers({"users": [{"token": TOKEN}], "rest": "x" * (5 << 20)}))
    record = use(api, world, "bill", {"card": CARD})
    assert "truncated" in record["result"]
    assert TOKEN not in everything_shown(api, record["execution"]["id"])
