"""Progress, resources, instructions, links and the search for tools, with both SDKs' servers."""

import json
import sys

from tests.rig import ROOT
from tests.rig.storage import sql
from tests.rig.tools import asked, begin, npm_server, replay_differences, use
from tests.rig.workspaces import Space
from tests.rig.world import calls, says

SCRIPT = str(ROOT / "tests" / "rig" / "mcp_shop.py")
SHOP = {"command": sys.executable, "args": [SCRIPT]}
LARGE = {"command": sys.executable, "args": [SCRIPT, "large"]}


def configure(config, world):
    config["mcp_servers"] = {
        "shop": SHOP | {"tools": {"count": {"redact": ["arguments.secret"]}}},
        "large": LARGE | {"tools": {"refundInvoice": {"approval": "always"}}},
        "bound": SHOP | {"bind": {"account": "x"}, "use_instructions": False},
        "everything": {"command": "node", "args": [npm_server("everything"), "stdio"]},
    }


def shown(request):
    return [tool["function"]["name"] for tool in request.body["tools"]]


def progress(api, record):
    events = api.events(record["execution"]["id"])
    return [event for event in events if event["type"] == "resource.progress"]


def test_progress_shows_as_events_of_the_call(api, world):
    arguments = {"duration": 0.3, "steps": 3}
    record = use(api, world, "everything__trigger-long-running-operation", arguments)
    first = progress(api, record)[0]
    assert (first["step"], first["resource"]) == (record["step"], "mcp:everything")
    assert (first["progress"], first["total"], first["message"]) == (1, 3, "1 of 3")


def test_a_flood_of_progress_is_thinned_and_tells_no_marked_value(api, world):
    events = progress(api, use(api, world, "large__count", {"to": 400}))
    assert events[0]["message"] == "at 1"
    assert 20 <= len(events) < 80
    events = progress(api, use(api, world, "shop__count", {"to": 1, "secret": "Zelda"}))
    assert [event["message"] for event in events] == ["1 of 1"]


def test_resources_are_listed_and_read(api, world):
    listing = use(api, world, "shop__mcp_list_resources", {})
    assert listing["effect"] == "read"
    assert [each["uri"] for each in listing["result"]["resources"]] == ["shop://terms"]
    assert listing["result"]["templates"][0]["uri_template"] == "shop://logos/{name}"
    read = "shop__mcp_read_resource"
    assert use(api, world, read, {"uri": "shop://terms"})["result"] == "No returns."
    logo = use(api, world, read, {"uri": "shop://logos/red"})
    stored = Space(api, logo["execution"]["workspace"]).get(logo["artifacts"][0]["path"])
    assert stored.content == b"\x89PNG\r\nred"
    assert use(api, world, read, {"uri": "shop://none"})["error"]["code"] == "action_failed"
    [first, *_] = use(api, world, "everything__mcp_list_resources", {})["result"]["resources"]
    assert use(api, world, "everything__mcp_read_resource", {"uri": first["uri"]})["result"]


def test_the_model_gets_the_instructions_of_the_servers_that_it_uses(api, world):
    world.script(says("ok"), says("ok"))
    api.run(input="x", actions=["shop__*"])
    assert world.requests[0].text.count("Prices are in cents.") == 1
    assert "shop__mcp_read_resource" in shown(world.requests[0])
    api.run(input="x", actions=["bound__*"])
    assert "Prices" not in world.requests[1].text
    assert "bound__mcp_read_resource" not in shown(world.requests[1])  # it would get round `bind`


def test_a_forms_defaults_fill_what_the_answer_leaves_out(api, world):
    id = begin(api, world, "shop__book", {})
    assert asked(api, id)["response_schema"]["required"] == ["name"]
    api.decide(id, "answer", value={"name": "Ada"})
    api.finish(id)
    assert api.records(id)[0]["result"] == {"seats": 2, "name": "Ada"}


def test_a_write_that_needs_a_sign_in_waits_and_is_then_sent_again(api, world, tmp_path):
    id = begin(api, world, "shop__pay", {"account": str(tmp_path / "ada")})
    assert api.settle(id)["status"] == "waiting"
    [item] = api.pending(id)
    assert (item["kind"], item["url"]) == ("clarification", "https://bank.example/link")
    (tmp_path / "ada").touch()
    api.decide(id, "answer", value=True)
    api.finish(id)
    assert api.records(id)[0]["result"] == {"result": "paid"}
    assert replay_differences(api, id) == []


def test_a_sign_in_can_be_declined_and_is_not_asked_for_ever(api, world, tmp_path):
    for verbs, code in ((["deny"], "denied"), (["answer"] * 3, "sign_in_required")):
        world.always = None
        id = begin(api, world, "shop__pay", {"account": str(tmp_path / "ada")})
        for verb in verbs:
            assert api.settle(id)["status"] == "waiting"
            api.decide(id, verb, **({"value": True} if verb == "answer" else {}))
        api.finish(id)
        assert api.records(id)[0]["error"]["code"] == code


def test_with_hundreds_of_tools_the_model_searches_and_a_resume_sees_the_same(api, world):
    world.script(
        calls(("search_tools", {"query": "refund an invoice"})),
        calls(("large__refundInvoice", {"number": 7})),
        says("ok"),
    )
    policy = [{"verdict": "deny", "actions": ["search_*"]}]
    id = api.create(input="x", actions=["large__*", "large__pay"], policy=policy)
    assert api.settle(id)["waiting_on"][0]["kind"] == "approval"
    api.decide(id)
    api.finish(id)
    assert shown(world.requests[0]) == ["large__pay", "search_tools"]
    assert shown(world.requests[1]) == ["large__pay", "search_tools", "large__refundInvoice"]
    assert world.requests[2].body["tools"] == world.requests[1].body["tools"]
    assert api.records(id)[1]["result"] == {"result": "refunded 7"}
    assert replay_differences(api, id) == []


def test_found_tools_make_room_for_newer_ones_and_any_can_be_called(api, world):
    searches = [("search_tools", {"query": f"aisle{number}"}) for number in range(20)]
    world.script(calls(*searches), calls(("large__shelf_0", {})), says("ok"))
    execution = api.run(input="x", actions=["large__*"])
    second, third = map(shown, world.requests[1:])
    assert set(second) == {"search_tools", *(f"large__shelf_{n}" for n in range(112, 160))}
    assert (len(third), third[-1]) == (49, "large__shelf_0")
    assert api.records(execution["id"])[-1]["result"] == "shelf 0"


def test_an_execution_that_an_earlier_release_began_is_still_shown_every_tool(api, world, server):
    world.script(calls(("large__refundInvoice", {"number": 7})), says("ok"))
    id = api.create(input="x", actions=["large__*"])
    api.settle(id)
    where = f"WHERE execution_id = '{id}' AND name = 'tools'"
    [[stored]] = sql(server.database, f"SELECT value FROM steps {where}")
    tools = {n: t for n, t in json.loads(stored)["value"].items() if not n.endswith("*")}
    sql(server.database, f"UPDATE steps SET value = $t${json.dumps({'value': tools})}$t$ {where}")
    api.decide(id)
    api.finish(id)
    assert shown(world.requests[1])[:100] == list(tools)[:100]
    assert "Prices" not in world.requests[1].text
