import pytest

from tests.rig import until
from tests.rig.flows import APPROVAL, charge, flow, keep, lookup, note, on
from tests.rig.processes import Process
from tests.rig.storage import sql
from tests.rig.workspaces import refusal
from tests.rig.world import calls, says


@pytest.fixture(scope="module")
def elsewhere(cluster, outside):
    config = outside.config()
    del config["actions"]["upsert"]
    other = Process(config, cluster.new_database())
    other.may_fork = False  # so that it has another hash seed
    try:
        yield other.start().api
    finally:
        other.close()


def export(api, id):
    api.send_json(f"/v1/executions/{id}/cancel")
    return api.read(f"/v1/executions/{id}/snapshot/export")


def test_an_export_hides_nothing_so_it_takes_an_admin_and_is_audited(api):
    id = api.run(flow=flow(close="manual"))["id"]
    with api.with_key("read") as reader:
        assert refusal(reader.get(f"/v1/executions/{id}/snapshot/export")) == (403, "missing_scope")
    export(api, id)
    [entry] = api.read("/v1/audit", subject=id, action="execution.exported")["items"]
    assert entry["details"] == {"redact": "none"}


def test_snapshots_are_versioned_and_old_ones_are_compacted(api, server):
    id = api.create(flow=flow(also=[on("s", note())], close="manual"))
    for value in range(6):
        api.signal(id, "s", value)
        api.settle(id)
    versions = [each["version"] for each in api.read(f"/v1/executions/{id}/snapshots")["items"]]
    assert (versions, api.snapshot(id)["waiting_on"][0]["kind"]) == ([7, 6, 5], "close")
    assert api.snapshot(id, version=5)["state"] == {"notes": [0, 1, 2, 3]}
    assert api.get(f"/v1/executions/{id}/snapshot?version=2").status_code == 404
    sql(server.database, "DELETE FROM snapshots WHERE execution_id = $1", id)
    assert api.snapshot(id)["state"] == {"notes": list(range(6))}, "the journal alone rebuilds it"


def test_a_flow_moves_with_its_revisions_joins_waits_and_spending(api, elsewhere, world):
    world.script(calls(("refund", {"amount": 5})), says("Refunded."))
    api.put(
        "/v1/flows/inner", json=flow({"agent": {"input": "x", "actions": ["refund"]}}, keep("said"))
    )
    branches = {"a": [{"flow": "inner"}], "b": [APPROVAL], "c": [{"sleep": 3}]}
    join = on({"all": ["a", "b"]}, keep("pair"))
    steps = [charge(1), {"emit": "a", "value": 1}, {"batch": branches}, keep("v", "{{ value.a }}")]
    api.put("/v1/flows/outer", json=flow(*steps, also=[join]))
    exported = export(api, api.run(flow="outer", metadata={"order": "A7"})["id"])
    assert "provider-secret" not in str(exported)
    assert elsewhere.send_json("/v1/snapshots/check", **exported) == {
        "runnable": True,
        "missing": [],
    }

    key = {"idempotency-key": "move"}
    id, again = (
        elsewhere.post("/v1/snapshots/import", json=exported, headers=key).json()["id"]
        for _ in "12"
    )
    assert (again, elsewhere.settle(id)["flow"], len(elsewhere.pending(id))) == (id, "outer", 2)
    elsewhere.signal(id, "b", 2)
    elsewhere.decide(id), elsewhere.decide(id)
    moved = elsewhere.finish(id)
    assert moved["data"] == {"pair": {"a": 1, "b": 2}, "v": {"said": "Refunded."}}
    assert (moved["usage"]["model_requests"], moved["metadata"]) == (2, {"order": "A7"})
    assert (len(world.acted["charge"]), len(world.acted["refund"])) == (1, 1)


def test_an_approval_that_was_given_but_not_acted_on_is_asked_anew(api, elsewhere, world):
    id = api.run(flow=flow({"action": "refund", "arguments": {"amount": 5}}))["id"]
    item = api.pending(id)[0]
    exported = export(api, id)
    for name, value in [("approval/asked", item), ("approval", item | {"status": "approved"})]:
        exported["entries"].append(
            {"name": f"{item['step']}/{name}", "kind": "note", "value": value}
        )
    moved = elsewhere.settle(elsewhere.send_json("/v1/snapshots/import", **exported)["id"])
    assert (moved["waiting_on"][0]["kind"], world.acted["refund"]) == ("approval", [])


def test_a_write_that_was_under_way_is_not_sent_again(api, elsewhere, world):
    world.hold("charge")
    id = api.create(flow=flow(charge(1)))
    until(lambda: world.acted["charge"])
    moved = elsewhere.send_json("/v1/snapshots/import", **export(api, id))["id"]
    assert elsewhere.settle(moved)["waiting_on"][0]["kind"] == "decision"
    [seen] = world.acted["charge"]
    assert seen.headers["idempotency-key"] in elsewhere.pending(moved)[0]["prompt"]


def test_what_is_missing_is_named_and_nothing_is_imported(api, elsewhere):
    exported = export(api, api.run(flow=flow(APPROVAL, lookup("x"), {"action": "upsert"}))["id"])
    checked = elsewhere.send_json("/v1/snapshots/check", **exported)
    assert checked == {"runnable": False, "missing": [{"kind": "action", "name": "upsert"}]}
    assert (
        "the action 'upsert'"
        in elsewhere.post("/v1/snapshots/import", json=exported).json()["detail"]
    )


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("snapshot", {"format": 2}),
        ("snapshot", {"branches": {}}),
        ("snapshot", {"realms": 7}),
        ("plan", {"request": {"flow": flow()}}),
        ("plan", {"request": {"input": "x"}}),
        ("plan", {"actions": {}}),
    ],
)
def test_a_damaged_snapshot_is_refused(api, part, damage):
    exported = export(api, api.run(flow=flow(APPROVAL, lookup("x")))["id"])
    exported[part] |= damage
    assert api.post("/v1/snapshots/import", json=exported).json()["code"] == "snapshot_invalid"


def test_a_signal_that_no_worker_had_read_moves_with_its_flow(spawn, elsewhere):
    api = spawn(workers=0).start().api
    id = api.create(flow=flow({"wait": {"signal": "paid"}}, keep("v")))
    api.signal(id, "paid", 9)
    moved = elsewhere.send_json("/v1/snapshots/import", **export(api, id))["id"]
    assert elsewhere.settle(moved)["data"] == {"v": 9}
