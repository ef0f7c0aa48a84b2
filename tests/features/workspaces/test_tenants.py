"""Two tenants use the same names for everything, and neither sees or changes the other's."""

import re

import pytest

from perdure.http.app import build_app
from tests.rig.workspaces import Space, refusal
from tests.rig.world import answers, calls, says

ROUTES = [
    (method, path)
    for path, operations in build_app().openapi()["paths"].items()
    for method in operations
    if path.startswith(("/v1/workspaces", "/v1/sessions"))
]
RECORD, FILE = {"type": "record", "id": "x"}, {"type": "file", "id": "x"}


def configure(config, world):
    config["retrieval"] = {"embedding": world.model("embedder")}
    config["agents"] = {"librarian": {"workspace": "library"}}


def serve(seen):
    if seen.path.endswith("/embeddings"):
        return answers({"data": [{"embedding": [1, 1]} for _ in seen.body["input"]]})
    return says({"facts": [{"text": "private"}]} if "long-term" in seen.text else "private")


@pytest.fixture(scope="module")
def owner(server, outside):
    """A workspace and a session, both `same`, with one of everything."""
    outside.always, api = serve, server.api
    space = Space(api, "same")
    space.note("private", id="x", scope={"a": "b"})
    space.put("x", b"private")
    space.call("PUT", "checkpoints/x", {"state": "private"})
    space.ids = {
        "links": space.post("links", source=RECORD, relation="private", target=FILE)["id"],
        "pins": space.post("pins", target=FILE, reason="private")["id"],
    }
    space.token = space.post("leases/x", owner="private")["token"]
    space.execution = api.run(input="private", session="same", memory=True)["id"]
    api.finish(api.read("/v1/executions")["items"][0]["id"])
    space.ids["memories"] = api.read("/v1/sessions/same/memories")["items"][0]["id"]
    space.await_vectors()
    return space


def everything(owner):
    paths = [
        f"{owner.url}/{p}" for p in ("records", "files", "links", "pins", "checkpoints", "leases/x")
    ]
    return [
        owner.api.read(p) for p in (*paths, "/v1/sessions/same/turns", "/v1/sessions/same/memories")
    ]


def send(api, owner, method, template):
    kind = template.removesuffix("/{id}").removesuffix("/{path}").rpartition("/")[2]
    path = re.sub(r"\{(id|path)\}", owner.ids.get(kind, "x"), template.replace("{name}", "same"))
    record = {"collection": "c", "content": "own"}
    bodies = {
        "retrieve": {"query": "privately"},
        "grep": {"pattern": "priv"},
        "prune": {"scope": {"a": "b"}},
        "records": record,
        "bulk": {"records": [record | {"id": "x"}]},
        "files": "own",
        "reread": None,
        "links": {
            "source": RECORD,
            "relation": "r",
            "target": {"type": "execution", "id": owner.execution},
        },
        "pins": {"target": FILE},
        "checkpoints": {"state": 1, "expected_version": 0},
        "leases": {"owner": "own"},
        "{name}": {"title": "own"},
        "renew": {"token": owner.token},
        "release": {"token": owner.token},
    }
    return api.request(method, path, json=bodies[kind] if method in ("post", "put") else None)


@pytest.mark.parametrize(("method", "template"), ROUTES)
def test_no_route_shows_or_changes_another_tenants_data(owner, world, method, template):
    world.always, before = serve, everything(owner)
    with owner.api.with_key("admin", tenant=f"t{ROUTES.index((method, template))}") as stranger:
        for _ in range(2):  # with no workspace of that name, and then with one
            response = send(stranger, owner, method, template)
            assert response.status_code < 500
            assert "private" not in response.text
            assert not (response.is_success and template.endswith(("renew", "release")))
            Space(stranger, "same").note("own")
            Space(stranger, "same").await_vectors()
    assert everything(owner) == before


@pytest.mark.parametrize(("method", "template"), ROUTES)
def test_no_route_takes_a_key_past_its_prefixes(owner, method, template):
    with owner.api.with_key("read", "run", workspaces=["u1-"], sessions=["u1-"]) as bounded:
        response = send(bounded, owner, method, template)
    if "{name}" in template:
        assert refusal(response) == (403, "out_of_bounds")
    else:
        assert response.json()["items"] == []


def test_no_prompt_or_action_draws_on_another_tenant(owner, world):
    named = {
        "retrieve": {"query": "privately"},
        "grep": {"pattern": "priv"},
        "read": {"path": "x"},
        "glob": {},
    }
    world.script(calls(*[(f"workspace_{name}", given) for name, given in named.items()]))
    world.always = serve
    with owner.api.with_key("admin", tenant="prompted") as stranger:
        actions = [f"workspace_{name}" for name in named]
        stranger.run(
            input="privately",
            actions=actions,
            workspace="same",
            session="same",
            retrieve=True,
            memory=True,
        )
        stranger.finish(stranger.read("/v1/executions")["items"][0]["id"])
    assert not re.search(r"private\b", world.requests[1].text)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"session": "u1-a", "workspace": "u1-b"}, 200),
        ({}, 200),
        ({"session": "u2-a"}, 403),
        ({"workspace": "u2-a"}, 403),
        ({"attachments": [{"path": "x"}]}, 403),
    ],
)
def test_a_key_with_prefixes_starts_executions_only_within_them(api, world, fields, status):
    world.always = serve
    with api.with_key("run", agents=["librarian"], workspaces=["u1-"], sessions=["u1-"]) as bounded:
        body = {"agent": "librarian", "input": "x"} | fields
        assert bounded.post("/v1/executions?wait=20", json=body).status_code == status
