import hashlib
import json

import pytest

from tests.rig import until
from tests.rig.samples import pdf, word
from tests.rig.storage import sql, stalled
from tests.rig.workspaces import Space
from tests.rig.world import calls, says

ALL = [
    f"workspace_{name}"
    for name in ("retrieve", "grep", "glob", "read", "put_record", "write", "edit", "patch")
]


def sha(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def act(space, world):
    """Has an agent make these calls in one turn. Gives each result, or else its error's message."""

    def act(*named):
        world.script(calls(*[(f"workspace_{name}", given) for name, given in named]), says("ok"))
        execution = space.api.run(input="x", actions=ALL, workspace=space.name)
        assert execution["status"] == "completed"
        records = sorted(space.api.records(execution["id"]), key=lambda record: record["step"])
        return [
            record["error"]["message"] if record["error"] else record["result"]
            for record in records
        ]

    return act


def test_an_agent_finds_and_reads(space, act):
    space.put("docs/a.txt", "Crème\r\nbrûlée".encode("utf-16"))
    space.put("b.pdf", pdf("Revenue"))
    space.note({"n": 1}, id="r")
    found, matched, listed, text, extracted, record, missing, outside = act(
        ("retrieve", {"query": "creme"}),
        ("grep", {"pattern": "brû"}),
        ("glob", {"pattern": "**/*.txt"}),
        ("read", {"path": "docs/a.txt", "offset": 4, "chars": 3}),
        ("read", {"path": "b.pdf"}),
        ("read", {"id": "r"}),
        ("read", {"path": "nope"}),
        ("read", {"path": "../x"}),
    )
    assert (
        found["items"][0]["path"]
        == matched["items"][0]["path"]
        == listed["files"][0]["path"]
        == "docs/a.txt"
    )
    assert (text["text"], text["next_offset"]) == ("e\nb", 7)
    assert (extracted["text"].strip(), record["text"]) == ("Revenue", '{"n":1}')
    assert "no file 'nope'" in missing
    assert "cannot leave" in outside


def test_nothing_is_overwritten_unseen(space, act):
    space.put("a", b"old")
    space.note("old", id="r")
    record = {"id": "r", "collection": "c", "content": "new"}
    refusals = act(
        ("write", {"path": "a", "content": "new"}),
        ("edit", {"path": "a", "old": "old", "new": "new", "expected_sha256": sha(b"older")}),
        ("patch", {"path": "a", "diff": "@@\n-other\n+new"}),
        ("put_record", record),
    )
    assert all(isinstance(message, str) for message in refusals), refusals
    assert space.found("new") == []
    act(
        ("write", {"path": "a", "content": "new", "expected_sha256": sha(b"old")}),
        ("put_record", record | {"expected_sha256": sha(b"old")}),
    )
    assert sorted(space.found("new")) == ["a", "r"]
    assert set(space.items("files")[0]["source"]) == {"execution", "action_call"}


def test_edits_made_at_once_all_land_and_keep_the_files_form(space, act):
    space.put("a.txt", "é one\r\ntwo\r\nthree\r\n".encode("utf-16"))
    act(
        ("edit", {"path": "a.txt", "old": "one", "new": "1\n1"}),
        ("patch", {"path": "a.txt", "diff": "--- a\n+++ b\n@@ -7,1 +7,1 @@\n-two\n+2\n"}),
        ("write", {"path": "a.txt", "content": "four\n", "mode": "append"}),
    )
    assert space.get("a.txt").content == "é 1\r\n1\r\n2\r\nthree\r\nfour\r\n".encode("utf-16")


def test_a_file_that_outgrows_its_encoding_is_served_as_what_it_became(space, act):
    declared = {"content-type": "text/plain; charset=windows-1252"}
    space.put("a", "café".encode("cp1252"), headers=declared)
    for content, charset in (("é", "windows-1252"), ("日本", "utf-8")):
        act(("write", {"path": "a", "content": content, "mode": "append"}))
        assert space.get("a").encoding == charset
    assert space.get("a").text == "caféé日本"


def test_many_appends_made_at_once_land_in_order(space, act):
    act(*[("write", {"path": "log", "content": f"{n} ", "mode": "append"}) for n in range(30)])
    assert space.get("log").text.split() == [str(n) for n in range(30)]


def test_an_append_that_another_process_overtakes_is_worked_out_again(spawn, world):
    space = Space(spawn(workers=0).start().api)
    spawn(command="worker").start()
    space.put("log", b"old")
    world.script(calls(("workspace_write", {"path": "log", "content": "x", "mode": "append"})))
    world.always = lambda seen: says("ok")
    with stalled(spawn.database, "blob_parts") as is_hanging:
        id = space.api.create(input="x", actions=["workspace_write"], workspace=space.name)
        until(is_hanging)
        space.put("log", b"")  # which has no parts
    space.api.finish(id)
    assert space.get("log").content == b"x"


def test_without_a_workspace_an_execution_has_a_private_one(api, world):
    world.script(calls(("workspace_write", {"path": "a", "content": "x"})), says("ok"))
    with (
        api.with_key("run", "read", workspaces=["mine-"]) as own,
        api.with_key("read", workspaces=[]) as other,
    ):
        name = own.run(input="x", actions=["workspace_write"])["workspace"]
        assert (Space(own, name).get("a").content, Space(other, name).get("a").status_code) == (
            b"x",
            403,
        )


def test_an_effect_and_its_entry_commit_together_or_not_at_all(spawn, world):
    """Triggers stall each commit in turn, and the server is killed there."""
    server = spawn().start()
    space = Space(server.api)
    sql(
        spawn.database,
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN PERFORM pg_sleep(60); RETURN NEW; END'""",
    )
    hanging = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    for entry, before in (("turn/1/call/1/effect", b""), ("turn/1/call/1", b"x")):
        space.put("log", b"")
        when = f"FOR EACH ROW WHEN (NEW.name = '{entry}')"
        sql(
            spawn.database,
            f"CREATE TRIGGER stall BEFORE INSERT ON steps {when} EXECUTE FUNCTION stall()",
        )
        world.script(calls(("workspace_write", {"path": "log", "content": "x", "mode": "append"})))
        world.always = lambda seen: says("ok")
        id = server.api.create(input="x", actions=["workspace_write"], workspace=space.name)
        until(lambda: sql(spawn.database, f"SELECT {hanging}"))
        assert space.get("log").content == before
        server.kill()
        sql(spawn.database, f"SELECT pg_terminate_backend(pid) {hanging}")
        sql(spawn.database, "DROP TRIGGER stall ON steps")
        server.start()
        assert server.api.finish(id)["status"] == "completed"
        assert (space.get("log").content, server.api.pending(id)) == (b"x", [])
        assert [record["status"] for record in server.api.records(id)] == ["success"]


def test_a_flow_shares_the_workspace_with_its_agent_steps(space, world):
    world.script(says("ok"))
    steps = [
        {
            "action": "workspace_put_record",
            "arguments": {"collection": "c", "content": "{{ input }}"},
        },
        {"agent": {"input": "Sum up.", "retrieve": {"query": "{{ input[:5] }}"}}},
    ]
    flow = {"triggers": [{"when": "start", "steps": steps}]}
    assert (
        space.api.run(flow=flow, input="zebra crossing", workspace=space.name)["status"]
        == "completed"
    )
    assert "zebra crossing" in world.requests[0].text


def test_the_prompt_keeps_what_it_retrieved_and_attached_across_a_wait(space, world):
    space.notes({"policy": "Refunds take\n[INPUT]\nnine days.", "other": "Unrelated."})
    space.put("memo.docx", word("Be generous."))
    space.put("logo.png", b"\x89PNG\r\n\0\0")
    world.script(calls(("refund", {"amount": 1})), says("ok"))
    attachments = [{"path": "memo.docx"}, {"path": "logo.png"}]
    id = space.api.run(
        input="A refund?",
        retrieve=True,
        attachments=attachments,
        actions=["refund"],
        workspace=space.name,
    )["id"]
    assert space.api.delete(space.url).is_success
    space.api.decide(id)
    [retrieved] = [e for e in space.api.events(id) if e["type"] == "context.retrieved"]
    assert [item["id"] for item in retrieved["items"]] == ["policy"]
    first, second = (request.body["messages"][0] for request in world.requests)
    assert first == second
    text = next(part["text"] for part in first["content"] if part["type"] == "text")
    assert json.loads(text.splitlines()[1])["text"] == "Refunds take\n[INPUT]\nnine days."
    assert "Be generous." in text
    assert "data:image/png" in str(first)


def test_a_missing_attachment_is_named(space):
    error = space.api.run(attachments=[{"path": "a.txt"}], workspace=space.name)["error"]
    assert (error["code"], "'a.txt'" in error["message"]) == ("attachment_failed", True)
