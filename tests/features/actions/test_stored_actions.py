import base64

import pytest
from standardwebhooks import Webhook

from tests.rig.storage import sql
from tests.rig.tools import begin, use
from tests.rig.workspaces import refusal

SIGNING = "whsec_" + base64.b64encode(b"s" * 24).decode()
TEXT = {"type": "string"}


def configure(config, world):
    config["egress"] = {"allow": ["127.0.0.1"]}
    url = f"{world.url}/act/get/{{id}}/x?fixed=1&q={{q}}"
    config["actions"]["get"] = world.action("get", {"id": TEXT, "q": TEXT}, url=url, method="GET")
    return {"PERDURE_SECRET_KEY": "k" * 32}


def test_a_stored_action_is_signed_and_its_secrets_are_never_shown_or_stored_plain(
    api, world, server
):
    body = world.action(
        "own", {}, method="PUT", headers={"x-token": "hush-hush"}, signing_secret=SIGNING
    )
    assert [api.put("/v1/actions/own", json=body).json()["revision"] for _ in range(2)] == [1, 1]
    record = use(api, world, "own", {"é": 1})
    [seen] = world.acted["own"]
    assert Webhook(SIGNING).verify(seen.raw, seen.headers) == {"é": 1}
    assert (seen.method, seen.headers["x-token"], seen.headers["webhook-id"]) == (
        "PUT",
        "hush-hush",
        record["id"],
    )
    stored = sql(
        server.database, "SELECT body FROM definitions UNION ALL SELECT plan FROM executions"
    )
    shown = (
        api.get("/v1/actions").text
        + api.get("/v1/actions/own").text
        + str([row[0] for row in stored])
    )
    assert not [secret for secret in ("hush-hush", SIGNING, "/act/own") if secret in shown]
    with api.with_key("admin", tenant="other") as stranger:
        assert stranger.get("/v1/actions/own").status_code == 404
        assert (
            stranger.post("/v1/executions", json={"input": "x", "actions": ["own"]}).status_code
            == 422
        )


def test_a_retired_action_fails_closed_also_after_its_approval(api, world):
    api.put("/v1/actions/brief", json=world.action("brief", {}, approval="always"))
    assert api.put("/v1/agents/user", json={"actions": ["brief"]}).is_success
    id = begin(api, world, "brief", {}, agent="user")
    api.settle(id)
    api.delete("/v1/actions/brief")
    api.decide(id)
    api.finish(id)
    assert (api.records(id)[0]["error"]["code"], world.acted["brief"]) == ("action_removed", [])


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("a", {"kind": "mcp", "command": "sh"}, (422, "invalid_request")),
        ("a", {"kind": "built_in"}, (422, "invalid_request")),
        ("a", {"url": "http://127.0.0.2:1/"}, (422, "egress_denied")),
        (
            "a",
            {"url": "http://{host}/", "parameters": {"properties": {"host": {}}}},
            (422, "invalid_request"),
        ),
        ("a", {"url": "http://127.0.0.1:1/{undeclared}"}, (422, "invalid_request")),
        ("charge", {"kind": "client"}, (409, "defined_in_configuration")),
        ("ask_user", {"kind": "client"}, (409, "defined_in_configuration")),
    ],
)
def test_what_cannot_be_defined_over_the_api(api, name, body, expected):
    assert refusal(api.put(f"/v1/actions/{name}", json=body)) == expected


def test_an_argument_stays_in_its_place_in_a_url(api, world):
    use(api, world, "get", {"id": "../a/b?c#%2e", "q": "&x=é +", "fixed": "2", "more": [1, True]})
    [seen] = world.acted["get"]
    assert (seen.method, seen.body) == ("GET", None)
    assert (
        seen.path
        == "/act/get/..%2Fa%2Fb%3Fc%23%252e/x?fixed=1&q=%26x%3D%C3%A9%20%2B&more=1&more=true"
    )
    assert "only dots" in use(api, world, "get", {"id": "..", "q": ""})["error"]["message"]
    assert "too long" in use(api, world, "get", {"id": "é" * 20_000, "q": ""})["error"]["message"]


def test_the_guard_and_the_key_are_consulted_for_each_call(spawn, world):
    config = world.config() | {"egress": {"allow": ["127.0.0.1"]}}
    server = spawn(config).start()
    secret = world.action("own", {}, headers={"x-token": "hush-hush"})
    assert refusal(server.api.put("/v1/actions/secret", json=secret)) == (422, "no_secret_key")
    assert server.api.put("/v1/actions/plain", json=world.action("own", {})).is_success
    server.env["PERDURE_SECRET_KEY"] = "a" * 32
    server.crash_and_restart()
    server.api.put("/v1/actions/secret", json=secret)
    server.env["PERDURE_SECRET_KEY"] = "b" * 32
    server.configure(world.config())
    server.crash_and_restart()
    assert "another PERDURE_SECRET_KEY" in use(server.api, world, "secret", {})["error"]["message"]
    assert "egress.allow" in use(server.api, world, "plain", {})["error"]["message"]
    assert not world.acted["own"]
