import json
import re
from pathlib import Path

import pytest

from perdure.api.app import build_app
from tests.rig.processes import Api
from tests.rig.storage import sql
from tests.rig.world import calls, says

DOCUMENT = build_app().openapi()
ROUTES = [
    (method, path, operation["x-scopes"])
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
    if path.startswith("/v1/")
]


def configure(config, world):
    config["agents"] = {"support": {"system": "S", "overridable": ["instruct"]}, "other": {}}
    config["models"]["private"] = world.model("private", tenants=["default"])


def test_the_committed_openapi_document_is_current():
    committed = Path(__file__).parents[2] / "openapi" / "openapi.json"
    assert json.loads(committed.read_text()) == DOCUMENT, "run `make openapi`"
    assert "field.done" in DOCUMENT["components"]["schemas"]["Event"]["discriminator"]["mapping"]


def test_every_route_needs_a_key_with_its_scope(api, server):
    for method, template, scopes in ROUTES:
        path = re.sub(r"\{\w+\}", "x", template)
        others = sorted({"read", "run", "approve", "define"} - set(scopes))
        with Api(server.url, None) as nobody, Api(server.url, "wrong") as stranger:
            assert nobody.request(method, path).status_code == 401
            assert stranger.request(method, path).status_code == 401
        with api.with_key(*others) as lacking:
            assert lacking.request(method, path).status_code == 403, path


def test_another_tenant_finds_nothing(api, world):
    world.script(calls(("refund", {"amount": 1})))
    execution = api.run(input="x", actions=["refund"])
    api.put("/v1/agents/mine", json={})
    key = api.send_json("/v1/keys", name="mine", scopes=["read"])
    ids = {"executions": execution["id"], "inbox": execution["waiting_on"][0]["inbox_id"]}
    api.put("/v1/flows/mine", json={"triggers": [{"when": "start", "steps": []}]})
    ids |= {"flows": "mine", "agents": "mine", "keys": key["id"]}
    bodies = {"answer": {"value": 1}, "signals": {"name": "a"}, "guidance": {"text": "a"}}
    bodies["ag-ui"] = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user"}]}
    with api.with_key("admin", tenant="other") as stranger:
        for method, template, _ in ROUTES:
            resource, verb = template.split("/")[2], template.split("/")[-1]
            if "{" in template and resource in ids and method != "put":
                path = re.sub(r"\{\w+\}", ids[resource], template)
                assert stranger.request(method, path, json=bodies.get(verb)).status_code == 404, (
                    path
                )
        assert stranger.read("/v1/executions")["items"] == stranger.read("/v1/inbox")["items"] == []
        assert (
            stranger.post("/v1/executions", json={"input": "x", "model": "private"}).status_code
            == 422
        )
        request = {"name": "n", "scopes": ["admin"], "tenant": "default"}
        assert stranger.post("/v1/keys", json=request).status_code == 403


def test_the_scope_run_cannot_deny_an_approval(api, world):
    world.script(calls(("refund", {"amount": 1})))
    with api.with_key("run") as backend:
        [wait] = backend.run(input="x", actions=["refund"])["waiting_on"]
        assert backend.post(f"/v1/inbox/{wait['inbox_id']}/deny").status_code == 403


def test_a_key_is_shown_once_and_stored_as_a_digest(api, server):
    key = api.send_json("/v1/keys", name="shop", scopes=["read"])
    stored = str(sql(server.database, "SELECT api_keys::text FROM api_keys"))
    assert key["id"] in stored
    assert key["key"] not in stored + api.get("/v1/keys").text


def test_every_table_has_a_tenant(server):
    lacking = sql(
        server.database,
        """SELECT table_name FROM information_schema.columns WHERE table_schema = 'public'
           GROUP BY 1 HAVING NOT bool_or(column_name = 'tenant' AND is_nullable = 'NO')""",
    )
    assert {name for [name] in lacking if not name.startswith("pgqueuer")} == {"perdure_version"}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"agent": "support", "info": "i", "instruct": "j", "limits": {"max_turns": 1}}, 200),
        ({"agent": "support", "system": "mine"}, 403),
        ({"agent": "support", "model": "main"}, 403),
        ({"agent": "other"}, 403),
        ({}, 403),
    ],
)
def test_a_key_with_bounds_starts_only_its_agents_as_they_are(api, world, body, status):
    world.always = lambda seen: says("ok")
    with api.with_key("run", agents=["support"]) as client:
        assert (
            client.post("/v1/executions?wait=20", json={"input": "x"} | body).status_code == status
        )


def test_a_key_with_bounds_cannot_have_a_scope_that_would_lift_them(api):
    request = {"name": "n", "scopes": ["run", "define"], "agents": ["support"]}
    assert api.post("/v1/keys", json=request).status_code == 422
