import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig import until
from tests.rig.storage import sql, stalled
from tests.rig.workspaces import names, refusal
from tests.rig.world import calls, says


def thing(type, id, **more):
    return {"type": type, "id": id} | more


@pytest.mark.parametrize(
    "content", ["nul \0 and half a pair \ud83d", {"z": [1, None], "a": "\0"}, "", 0, None]
)
def test_content_comes_back_exactly(space, content):
    stored = space.note(content, source={"by": "\0"})
    read = space.call("GET", f"records/{stored['id']}").json()
    assert read == stored
    assert (repr(read["content"]), read["source"]) == (repr(content), {"by": "\0"})


def test_a_list_is_filtered_and_paged_newest_first(space):
    space.notes({"a": "1", "b": "2", "c": "3"}, tags=["x", "y"], scope={"user": "u:1", "app": "z"})
    space.note("4", id="d", collection="other", kind="memo", tags=["x"])

    def ids(**params):
        return [record["id"] for record in space.items("records", **params)]

    assert ids() == ["d", "c", "b", "a"]
    assert (
        ids(tag=["x", "y"]) == ids(scope="user:u:1") == ids(collection="notes") == ["c", "b", "a"]
    )
    assert ids(kind="memo") == ["d"]
    cursor = space.api.read(f"{space.url}/records", limit=3)["next_cursor"]
    assert ids(cursor=cursor) == ["a"]


def test_a_page_of_large_records_ends_early(space):
    for id in "abc":
        space.note("", id=id, source="x" * (3 << 20))
    first = space.api.read(f"{space.url}/records")
    rest = space.api.read(f"{space.url}/records", cursor=first["next_cursor"])
    assert (names(first), names(rest), rest["next_cursor"]) == (["c", "b"], ["a"], None)


def test_an_own_id_replaces_its_record_unless_the_guard_is_stale(space):
    first = space.note("apples", id="a")
    assert first["sha256"] == hashlib.sha256(b"apples").hexdigest()
    assert space.note("apples", id="a") == first
    body, guard = {"collection": "notes", "content": "pears"}, {"if-match": f'"{first["sha256"]}"'}
    assert space.call("PUT", "records/a", body, headers=guard).json()["version"] == 2
    assert space.call("PUT", "records/a", body, headers=guard).status_code == 412
    assert space.call("DELETE", "records/a", headers=guard).status_code == 412
    assert (space.found("apples"), space.found("pears")) == ([], ["a"])


def test_writers_that_wait_for_a_workspace_leave_the_connections_to_others(space, server):
    space.note("first", id="a")
    with ThreadPoolExecutor(12) as pool:
        with stalled(server.database, "documents") as is_hanging:
            writes = [pool.submit(space.note, "more") for _ in range(12)]
            until(is_hanging)
            for _ in range(20):
                assert space.found("first") == ["a"]
            assert not any(write.done() for write in writes)
        assert all(write.result() for write in writes)


def test_a_bulk_put_is_all_or_nothing(space):
    good = {"id": "new", "collection": "c", "content": "x"}
    stale = good | {"id": "other", "expected_sha256": "0" * 64}
    assert space.call("POST", "records/bulk", {"records": [good, stale]}).status_code == 412
    assert space.call("POST", "records/bulk", {"records": [good, good]}).status_code == 422
    huge = good | {"id": "huge", "content": "x" * (4 << 20)}
    assert space.call("POST", "records/bulk", {"records": [good, huge]}).status_code == 413
    assert space.items("records") == []


def test_links_join_things_that_exist_and_go_with_them(space, world):
    world.script(calls(("lookup", {"key": "a"})), says("ok"))
    execution = space.api.run(input="x", actions=["lookup"])["id"]
    call = thing("action_call", space.api.records(execution)[0]["id"], execution_id=execution)
    space.note("x", id="claim")
    space.put("a/b.txt", b"proof")
    for target in (thing("file", "a/b.txt"), thing("execution", execution), call, call):
        space.post("links", source=thing("record", "claim"), relation="cites", target=target)
    assert len(space.items("links", source="record:claim", relation="cites")) == 3
    assert [link["source"]["id"] for link in space.items("links", target="file:a/b.txt")] == [
        "claim"
    ]
    dangling = {"source": call, "relation": "r", "target": call | {"id": "ac_1"}}
    assert refusal(space.call("POST", "links", dangling)) == (422, "unknown_target")
    space.call("DELETE", "files/a/b.txt")
    assert len(space.items("links")) == 2


def test_prune_takes_its_scope_and_spares_what_is_pinned(space):
    mine = {"user": "u1", "task": "t"}
    space.notes({f"r{n}": "words" for n in range(250)}, scope=mine)
    space.note("words", id="theirs", scope={"user": "u2"})
    space.put("f.txt", b"words", params={"scope": "user:u1"})
    space.call("PUT", "checkpoints/c", {"state": 1, "scope": mine})
    pin = space.post("pins", target=thing("record", "r7"), reason="audit")
    assert refusal(space.call("POST", "prune", {"scope": {}})) == (422, "empty_scope")
    counts = {"records": 249, "files": 1, "checkpoints": 1, "pinned": 1}
    assert space.post("prune", scope={"user": "u1"}, dry_run=True) == counts
    assert space.post("prune", scope={"user": "u1"}) == counts
    assert sorted(space.found("words")) == ["r7", "theirs"]
    assert refusal(space.call("DELETE", "records/r7")) == (409, "pinned")
    assert refusal(space.api.delete(space.url)) == (409, "pinned")
    space.call("DELETE", f"pins/{pin['id']}")
    assert space.call("DELETE", "records/r7").is_success


def test_a_deleted_workspace_is_empty_at_once_and_leaves_no_rows(space, server):
    space.note("words")
    space.put("f.txt", b"words")
    [[id]] = sql(server.database, "SELECT id FROM workspaces WHERE name = $1", space.name)
    assert space.api.delete(space.url).json()["files"] == 1
    assert space.found("words") == space.items("files") == []
    until(lambda: not sql(server.database, "SELECT FROM workspaces WHERE id = $1", id))
    owned = "SELECT table_name FROM information_schema.columns WHERE column_name = 'workspace'"
    for [table] in sql(server.database, f"{owned} AND data_type = 'bigint'"):
        assert not sql(server.database, f"SELECT FROM {table} WHERE workspace = $1", id), table


def test_of_those_who_race_for_a_checkpoint_or_a_lease_one_wins(space):
    with ThreadPoolExecutor(8) as pool:
        saves = pool.map(
            lambda n: space.call("PUT", "checkpoints/c", {"state": n, "expected_version": 0}),
            range(8),
        )
        claims = pool.map(lambda n: space.call("POST", "leases/l", {"owner": f"o{n}"}), range(8))
    for responses in (saves, claims):
        assert sorted(response.status_code for response in responses) == [200, *[409] * 7]
    assert (
        space.call("PUT", "checkpoints/c", {"state": 0, "expected_version": 1}).json()["version"]
        == 2
    )


def test_a_lease_that_ran_out_can_no_longer_write(space):
    first = space.post("leases/l", owner="a", seconds=60)
    guarded = {"state": 1, "lease": {"name": "l", "token": first["token"]}}
    assert space.call("PUT", "checkpoints/c", guarded).is_success
    assert "token" not in space.call("GET", "leases/l").json()
    space.post("leases/l/renew", token=first["token"], seconds=0.01)
    until(lambda: space.call("GET", "leases/l").status_code == 404)
    second = space.post("leases/l", owner="b")
    assert second["fence"] == first["fence"] + 1
    assert refusal(space.call("PUT", "checkpoints/c", guarded)) == (409, "lease_lost")
    assert space.call("POST", "leases/l/release", {"token": first["token"]}).status_code == 409
    space.post("leases/l/release", token=second["token"])
    assert space.post("leases/l", owner="a")["fence"] == first["fence"] + 2
