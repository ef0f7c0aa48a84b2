import json
import re
from contextlib import ExitStack
from functools import cache
from typing import get_args

import pytest

from perdure.features.access.caller import Scope
from perdure.http.app import build_app
from tests.features.access.belongings import OWNER, Belongings, rows_of
from tests.features.workspaces import test_tenants as workspace_tests
from tests.rig import ROOT
from tests.rig.processes import Api
from tests.rig.storage import sql
from tests.rig.world import calls, says

DOCUMENT = build_app().openapi()
ROUTES = [
    (method, path, operation.get("x-scopes"))
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
]
REFUSED = {
    ("post", "/v1/chat/completions"): 404,  # the body names the agent
    ("post", "/v1/responses"): 404,
    ("post", "/v1/skills"): 403,  # no source is allowed here
    ("get", "/metrics"): 403,
    ("delete", "/v1/tenants/{name}"): 403,
    ("put", "/v1/tenants/{name}/limits"): 403,
    ("delete", "/v1/tenants/{name}/limits"): 403,
}
"""For another tenant's admin. Any other route is 404 if it names a thing, or else succeeds."""


def configure(config, world):
    config["agents"] = {"support": {"system": "S", "overridable": ["instruct"]}, "other": {}}
    config["models"]["private"] = world.model("private", tenants=["default"])
    config["skills"] = {"uploads": True}
    config["egress"] = {"allow": ["127.0.0.1"]}
    return {"PERDURE_SECRET_KEY": "a-key-for-stored-secrets"}


def test_the_committed_openapi_document_is_current():
    committed = ROOT / "openapi" / "openapi.json"
    assert json.loads(committed.read_text()) == DOCUMENT, "run `make openapi`"
    assert "field.done" in DOCUMENT["components"]["schemas"]["Event"]["discriminator"]["mapping"]


def test_every_route_but_the_probes_needs_a_key_with_its_scope(api, server):
    assert {template for _, template, scopes in ROUTES if not scopes} == {"/healthz", "/readyz"}
    with ExitStack() as stack:
        strangers = [stack.enter_context(Api(server.url, key)) for key in (None, "wrong")]
        lacking = cache(lambda *scopes: stack.enter_context(api.with_key(*scopes)))
        for method, template, scopes in (route for route in ROUTES if route[2]):
            path = re.sub(r"\{\w+\}", "x", template)
            assert [each.request(method, path).status_code for each in strangers] == [401, 401]
            others = sorted(set(get_args(Scope)) - {"admin", *scopes})
            assert lacking(*others).request(method, path).json()["code"] == "missing_scope", path


def test_no_route_shows_or_changes_what_another_tenant_has(api, server, world):
    """A new route fails here until `Belongings` has a thing and a body that it accepts."""
    routes = [r[:2] for r in ROUTES if r[2] and r[:2] not in workspace_tests.ROUTES]
    with (
        api.with_key("admin", tenant=OWNER) as owner,
        api.with_key("admin", tenant="stranger") as stranger,
    ):
        things = Belongings(owner, world, routes)
        before = rows_of(server.database, OWNER)
        for method, template in sorted(routes, key=lambda route: route[0] == "put"):
            response = things.send(stranger, method, template)
            unasked = [mark for mark in things.marks if mark not in str(response.url)]
            assert not any(mark in response.text for mark in unasked), template
            # Each tenant has every user, and a PUT makes what it names unless that has an id.
            names_a_thing = "{" in template.replace("{user}", "") and method != "put"
            usual = 404 if names_a_thing or "{id}" in template else 200
            status = 200 if response.is_success else response.status_code
            assert status == REFUSED.get((method, template), usual), (template, response.text)
        assert rows_of(server.database, OWNER) == before

        # Or a 404 would prove nothing: for their owner, the same requests find what they name.
        for method, template in sorted(routes, key=destroys):
            response = things.send(owner, method, template)
            assert response.status_code not in (401, 404, 422, 500), (template, response.text)

        for path in ("/v1/keys", "/v1/audit"):
            assert stranger.get(path, params={"tenant": OWNER}).status_code == 403
        request = {"name": "n", "scopes": ["admin"], "tenant": "default"}
        assert stranger.post("/v1/keys", json=request).status_code == 403
        request = {"input": "x", "model": "private"}
        assert stranger.post("/v1/executions", json=request).status_code == 422


def destroys(route):
    """What removes a thing goes after all that needs it."""
    method, template = route
    return method == "delete", template.endswith("/cancel"), -template.count("/")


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
