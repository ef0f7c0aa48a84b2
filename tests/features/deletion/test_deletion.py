"""After a deletion, every table of the database is searched, whoever added it."""

import pytest

from perdure.core import clock
from perdure.core.ids import id_at
from perdure.plugins import Plugin
from tests.rig import ROOT, until
from tests.rig.cast import write
from tests.rig.flows import APPROVAL, flow, keep, on
from tests.rig.storage import holding, sql
from tests.rig.workspaces import Space, refusal
from tests.rig.world import answers, calls, refuses, says

DONE = flow(keep("said", "{{ input }}"))
SECRETS = {"PERDURE_SECRET_KEY": "a-secret-key-for-tests-0123456789abcdef"}
MOMENT = 1e-6
"""In days."""

plugin = Plugin()


@plugin.workflow()
async def ask_clerk(ctx):
    return await ctx.agent("clerk", input="x")


def configure(config, world):
    config["retrieval"] = {"embedding": world.model("embedder")}
    config["egress"] = {"allow": ["127.0.0.1"]}
    config["plugins"] = [__name__]
    return SECRETS | {"PYTHONPATH": ROOT}


def rows_of_workspaces(database):
    """Terms and vectors hold no text to search for."""
    names = sql(
        database,
        """SELECT table_name FROM information_schema.columns
           WHERE column_name = 'workspace' AND data_type = 'bigint'""",
    )
    each = (
        f"SELECT '{name}', workspace FROM {name} WHERE workspace IS NOT NULL" for [name] in names
    )
    return {tuple(row) for row in sql(database, " UNION ".join(each))}


def chatty(world, mark):
    """A model that writes a file, makes a large call and answers; and that notes a fact."""

    def reply(seen):
        if seen.path.endswith("/embeddings"):
            return answers(
                {
                    "data": [
                        {"index": i, "embedding": [1, 2]} for i in range(len(seen.body["input"]))
                    ]
                }
            )
        if "long-term memory" in seen.text:
            return says({"facts": [{"text": f"Likes {mark}."}]})
        if seen.body["messages"][-1]["role"] == "tool" or "tools" not in seen.body:
            return says(f"About {mark}.", size=100)
        world.results["lookup"].append(answers(f"{mark} " * 5000))
        return calls(write("notes.txt", mark), ("lookup", {"key": mark}))

    world.always = reply
    return {"input": mark, "actions": ["workspace_write", "lookup"], "metadata": {"about": mark}}


def busy_flow(api, world, mark):
    """It waits with a timer, a question, a signal, a token and a webhook."""
    asking = {"wait": {"kind": "approval", "prompt": mark, "timeout": 3600}}
    definition = flow(asking, also=[on("start", {"sleep": 3600})])
    webhook = {"url": f"{world.url}/act/hook?{mark}"}
    id = api.run(input=mark, flow=definition, webhook=webhook)["id"]
    api.send_json(f"/v1/executions/{id}/token")
    api.post(
        f"/v1/executions/{id}/signals",
        json={"name": "x", "value": mark},
        headers={"idempotency-key": mark},
    )
    api.settle(id)
    return id


def test_nothing_is_left_of_an_execution(server, api, world, space):
    request = chatty(world, mark := "erasethisone")
    kept = {"type": "record", "id": space.note("Kept.")["id"]}
    space.await_vectors()
    before, agent = rows_of_workspaces(server.database), api.run(**request)["id"]
    Space(api, agent).await_vectors()
    fork = api.send_json(f"/v1/executions/{agent}/fork?wait=60", from_step="turn/2")["id"]
    waiting = busy_flow(api, world, mark)
    call = {"type": "action_call", "id": api.records(agent)[0]["id"], "execution_id": agent}
    space.post("links", source=kept, relation=mark, target=call)
    space.post("links", source={"type": "execution", "id": fork}, relation=mark, target=kept)
    assert refusal(api.delete(f"/v1/executions/{waiting}")) == (409, "not_ended")
    assert "pgqueuer" in holding(server.database, waiting)  # its timers, until it ends
    api.send_json(f"/v1/executions/{waiting}/cancel")
    sql(server.database, "INSERT INTO mail VALUES ($1, 9, 'default', 'flow', $2)", waiting, mark)
    ids, bystander = [agent, fork, waiting], api.run(input="kept", flow=DONE)["id"]
    assert holding(server.database, mark, *ids) >= {
        *(
            "executions",
            "events",
            "steps",
            "snapshots",
            "mail",
            "signal_keys",
            "inbox",
            "forks",
            "links",
        ),
        *("stream_tokens", "deliveries", "workspaces", "documents", "blob_parts"),
    }
    assert any(
        name.startswith("vectors_") for name, _ in rows_of_workspaces(server.database) - before
    )
    with api.with_key("run") as runner:
        assert refusal(runner.delete(f"/v1/executions/{agent}")) == (403, "missing_scope")
    assert api.delete(f"/v1/executions/{agent}").json()["id"] == agent
    assert Space(api, fork).get("notes.txt").text == mark
    assert [api.delete(f"/v1/executions/{id}").status_code for id in ids] == [404, 200, 200]
    until(lambda: holding(server.database, mark, *ids) == {"audit_log"})
    assert holding(server.database, mark) == set()
    assert rows_of_workspaces(server.database) == before
    assert api.events(bystander)[-1]["execution"]["data"] == {"said": "kept"}


def test_in_a_named_workspace_only_its_artifacts_go(server, api, world, space):
    id = api.run(**chatty(world, "erasetheartifact"), workspace=space.name)["id"]
    assert len(sql(server.database, "SELECT 1 FROM blob_parts WHERE length(data) > 50000")) == 1
    api.delete(f"/v1/executions/{id}")
    assert [file["path"] for file in space.items("files")] == ["notes.txt"]
    assert sql(server.database, "SELECT 1 FROM blob_parts WHERE length(data) > 50000") == []
    space.await_vectors()


@pytest.mark.parametrize("use", ["delegate", "workflow"])
def test_artifacts_go_from_a_stored_agent_s_own_workspace(api, world, space, use):
    asked = chatty(world, "erasethedelegates")
    api.put("/v1/agents/clerk", json={"actions": asked["actions"], "workspace": space.name})
    if use == "delegate":
        world.script(calls(("clerk", {"input": "x"})))
        id = api.run(input="x", delegates=["clerk"])["id"]
    else:
        id = api.run(workflow="ask_clerk")["id"]
    assert len(space.items("files")) == 2
    api.delete(f"/v1/executions/{id}")
    assert [file["path"] for file in space.items("files")] == ["notes.txt"]
    space.await_vectors()


def test_nothing_is_left_of_a_session_deleted_with_its_executions(server, api, world):
    request = chatty(world, mark := "erasethistalk") | {"session": "talk", "memory": True}
    ids = [api.run(**request)["id"] for _ in range(2)]
    until(lambda: api.read("/v1/sessions/talk/memories")["items"])
    assert holding(server.database, mark) >= {"turns", "executions", "documents", "passages"}
    with api.with_key("run") as runner:
        assert refusal(runner.delete("/v1/sessions/talk?executions=true")) == (403, "missing_scope")
    pin = (space := Space(api)).post("pins", target={"type": "execution", "id": ids[0]})
    assert refusal(api.delete("/v1/sessions/talk?executions=true")) == (409, "pinned")
    assert api.read("/v1/sessions/talk")["turns"] == 2
    space.call("DELETE", f"pins/{pin['id']}")
    assert api.delete("/v1/sessions/talk?executions=true").json()["turns"] == 2
    until(lambda: holding(server.database, mark, *ids) == {"audit_log"})
    assert holding(server.database, mark) == set()


def test_the_executions_of_a_session_that_is_gone_can_still_be_deleted(server, api):
    api.run(input="erasetheleftover", flow=DONE, session="gone")
    api.delete("/v1/sessions/gone")
    assert "executions" in holding(server.database, "erasetheleftover")
    assert [api.delete("/v1/sessions/gone?executions=true").status_code for _ in range(2)] == [
        200,
        404,
    ]
    assert holding(server.database, "erasetheleftover") == set()


def test_nothing_is_left_of_a_tenant(server, api, world):
    mark, tenant = "erasethistenant", "leaving"
    api.put(f"/v1/tenants/{tenant}/limits", json={"max_queued": 100})
    with api.with_key("admin", tenant=tenant) as theirs:
        done = theirs.run(**chatty(world, mark), session="s", workspace="w")["id"]
        waiting = busy_flow(theirs, world, mark)
        theirs.create(input=mark, flow=DONE, start_in=3600)
        space = Space(theirs, "w")
        space.post("pins", target={"type": "execution", "id": done})
        space.put("again.txt", mark)
        space.await_vectors()
        theirs.put("/v1/agents/a", json={"system": mark})
        theirs.put("/v1/schedules/s", json={"cron": "@yearly", "request": {"input": mark}})
        assert len(holding(server.database, tenant)) >= 25
        assert refusal(theirs.delete(f"/v1/tenants/{tenant}")) == (403, "forbidden")
        assert refusal(api.delete("/v1/tenants/default")) == (409, "default_tenant")
        deleted = api.delete(f"/v1/tenants/{tenant}").json()
        assert theirs.get("/v1/executions").status_code == 401
    assert deleted == {"tenant": tenant, "executions": 3, "workspaces": 1}
    until(lambda: holding(server.database, mark, tenant, done, waiting) == {"audit_log"})
    left = sql(
        server.database, "SELECT tenant, action FROM audit_log t WHERE t::text LIKE '%leaving%'"
    )
    assert set(map(tuple, left)) == {("default", "limits.set"), ("default", "tenant.deleted")}


def test_retention_takes_what_is_old_unless_it_is_open_or_pinned(spawn, world):
    ages = {"execution_days": MOMENT, "session_days": MOMENT, "audit_days": 1}
    config = world.config() | {"egress": {"allow": ["127.0.0.1"]}}
    server = spawn(config, **SECRETS).start()
    api, database = server.api, spawn.database
    world.hold("charge")
    world.script(*[calls(("charge", {"amount": 1})), calls(("lookup", {"key": "a"})), says("ok")])
    undecided = api.create(input="x", actions=["charge"])
    until(lambda: world.acted["charge"])
    api.send_json(f"/v1/executions/{undecided}/cancel")
    called = api.run(input="x", actions=["lookup"])["id"]
    pinned, filed = (api.run(flow=DONE)["id"] for _ in range(2))
    waiting = api.run(flow=flow(APPROVAL), session="busy")["id"]
    world.results["hook"].append(refuses(429, retry_after="3600"))
    unheard = api.run(flow=DONE, webhook={"url": f"{world.url}/act/hook"})["id"]
    space, call = Space(api), api.records(called)[0]["id"]
    pin = space.post("pins", target={"type": "execution", "id": pinned})
    space.post("pins", target={"type": "action_call", "id": call, "execution_id": called})
    Space(api, filed).put("a.txt", "a")
    Space(api, filed).post("pins", target={"type": "file", "id": "a.txt"})
    old = api.run(input="erasetheold", flow=DONE, session="erasetheold")["id"]
    Space(api, old).put("a.txt", "erasetheold")
    api.send_json("/v1/keys", name="k", scopes=["read"], tenant="another")
    sql(
        database,
        "UPDATE audit_log SET id = $1 WHERE tenant = 'another'",
        id_at("au", clock.after(-90_000)),
    )
    recent = api.run(flow=DONE)["id"]
    sql(database, "UPDATE executions SET ended_at = now() + interval '1 day' WHERE id = $1", recent)
    assert holding(database, "key.created") == {"audit_log"}

    def left():
        return {execution["id"] for execution in api.read("/v1/executions")["items"]}

    spawn(config | {"retention": ages}, command="worker", **SECRETS).start()
    until(lambda: not holding(database, "key.created"))
    until(lambda: holding(database, "erasetheold", old) == {"audit_log"})
    expired = [e for e in api.read("/v1/audit")["items"] if e["action"].endswith(".expired")]
    assert {(e["action"], e["subject"]) for e in expired} == {
        ("executions.expired", old),
        ("session.expired", "erasetheold"),
    }
    assert left() == {undecided, called, pinned, filed, waiting, recent, unheard}
    assert [session["name"] for session in api.read("/v1/sessions")["items"]] == ["busy"]
    assert refusal(api.delete(f"/v1/executions/{undecided}")) == (409, "decision_open")
    api.decide(undecided, "answer", value={"outcome": "failed"})
    space.call("DELETE", f"pins/{pin['id']}")
    [delivery] = api.read("/v1/webhooks/deliveries")["items"]
    api.send_json(f"/v1/webhooks/deliveries/{delivery['id']}/redeliver")
    until(lambda: left() == {called, filed, waiting, recent})
