from tests.features.skills.samples import commit, document, git, refused, upload, write, zipped
from tests.rig import until
from tests.rig.storage import sql
from tests.rig.world import calls, says


def start(api, name):
    return api.post("/v1/executions?wait=30", json={"input": "x", "skills": [name]})


def test_the_configurations_skills_are_listed_with_what_did_not_load(api):
    first = api.read("/v1/skills", limit=2, cursor="private")
    assert [skill["name"] for skill in first["items"]] == ["refunds", "remote"]
    assert api.read("/v1/skills", cursor=first["next_cursor"])["items"][0]["name"] == "report"
    assert api.read("/v1/skills/shipping")["instructions"] == "BODY-shipping"
    [problem] = api.read("/v1/skill-sources")["items"][0]["problems"]
    assert (problem["file"], problem["message"][:7]) == ("broken/SKILL.md", "line 1:")
    for response in [
        api.delete("/v1/skills/refunds"),
        api.delete("/v1/skills/refunds/trust"),
        api.post("/v1/skills/upload", content=zipped({"SKILL.md": document("refunds")})),
    ]:
        assert refused(response) == (409, "defined_in_configuration")


def test_trust_is_given_to_one_revision(api, world):
    world.always = lambda seen: says("ok")
    one = upload(api, {"SKILL.md": document("notes"), "x.md": "ONE"})
    pinned = f"notes@{one['revision']}"
    assert refused(start(api, "notes")) == (422, "untrusted_skill")
    assert api.get("/v1/skills/notes/files/x.md").text == "ONE"
    assert api.post("/v1/skills/notes/trust").status_code == 422
    assert api.send_json(f"/v1/skills/{pinned}/trust")["trusted"]
    assert start(api, "notes").status_code == 200
    upload(api, {"SKILL.md": document("notes"), "x.md": "TWO"})
    assert refused(start(api, "notes")) == (422, "untrusted_skill")
    assert start(api, pinned).status_code == 200
    assert api.delete("/v1/skills/notes").json()["retired_at"]
    assert refused(start(api, pinned)) == (422, "retired_skill")
    assert api.get("/v1/skills/notes").status_code == 404


def test_an_execution_keeps_its_revision(api, world):
    upload(api, {"SKILL.md": document("kept", body="OLD")}, trusted=True)
    world.script(calls(("refund", {"amount": 1})), calls(("read_skill", {"skill": "kept"})))
    world.script(says("ok"))
    id = api.run(input="x", skills=["kept"], actions=["refund"])["id"]
    upload(api, {"SKILL.md": document("kept", body="NEW")}, trusted=True)
    api.delete("/v1/skills/kept")
    api.decide(id)
    api.finish(id)
    assert api.records(id)[-1]["result"]["instructions"] == "OLD"


def test_a_required_skill_that_lost_its_trust_fails_the_step(api):
    upload(api, {"SKILL.md": document("fickle")}, trusted=True)
    agent = {"input": "x", "skills": ["fickle"], "skills_mode": "required"}
    steps = [{"wait": {"kind": "approval"}}, {"agent": agent}]
    id = api.run(flow={"triggers": [{"when": "start", "steps": steps}]})["id"]
    export = api.read(f"/v1/executions/{id}/snapshot/export")
    api.delete("/v1/skills/fickle/trust")
    api.decide(id)
    assert "fickle is no longer trusted" in api.finish(id)["error"]["message"]
    missing = api.send_json("/v1/snapshots/check", **export)["missing"]
    assert missing == [{"kind": "skill", "name": "fickle"}]


def test_a_private_repository_is_installed_and_its_token_is_not_kept(api, server, host):
    repository = host.root / "acme" / "tools"
    files = {"s/x/SKILL.md": document("x"), "s/y/SKILL.md": "", "z/SKILL.md": document("z")}
    tagged = commit(repository, files)
    git(repository, "tag", "-m", "One", "v1")
    commit(repository, {"s/x/more": ""})
    source = {"source": f"{host.url}/acme/tools", "ref": "v1", "subpath": "s", "token": "hush-hush"}
    installed = api.send_json("/v1/skills", **source)
    assert [(s["name"], s["commit"], s["trusted"]) for s in installed["items"]] == [
        ("x", tagged, False)
    ]
    assert [problem["file"] for problem in installed["problems"]] == ["s/y/SKILL.md"]
    stored = str(sql(server.database, "SELECT skills::text FROM skills"))
    assert "hush" not in stored + server.log + api.get("/v1/skill-sources").text
    for change, expected in [
        ({"ref": "v2"}, (422, "skill_source_failed")),
        ({"source": f"{host.url}/ours"}, (403, "source_not_allowed")),
        ({"source": str(repository)}, (403, "source_not_allowed")),
    ]:
        assert refused(api.post("/v1/skills", json=source | change)) == expected


def test_a_tag_that_looks_like_a_number_is_installed_as_typed(api, host):
    repository = host.root / "acme" / "versions"
    commit(repository, {"SKILL.md": document("versioned")})
    git(repository, "tag", "-m", "Older", "1.1")
    newer = commit(repository, {"more": ""})
    git(repository, "tag", "-m", "Newer", "1.10")
    body = f"source: {host.url}/acme/versions\nref: 1.10\ntoken: hush-hush"
    reply = api.post("/v1/skills", content=body, headers={"content-type": "application/yaml"})
    assert [skill["commit"] for skill in reply.json()["items"]] == [newer]


def test_skills_and_trust_belong_to_one_tenant(api):
    files = {"SKILL.md": document("mine")}
    upload(api, files, trusted=True)
    with api.with_key("admin", tenant="other") as stranger:
        for name in ("mine", "private"):
            assert stranger.get(f"/v1/skills/{name}").status_code == 404
            assert refused(start(stranger, name)) == (422, "unknown_skill")
        assert not upload(stranger, files)["trusted"]


def test_a_restart_reads_the_sources_anew_and_outlasts_a_remote_that_is_down(
    api, server, world, host
):
    write(server.folder, {"late/SKILL.md": document("late")})
    (host.root / "ours").rename(host.root / "away")
    try:
        server.crash_and_restart()
    finally:
        (host.root / "away").rename(host.root / "ours")
    assert api.read("/v1/skills/late")["trusted"]
    remote = api.read("/v1/skill-sources")["items"][1]
    assert remote["skills"] == ["remote"]
    assert "git cannot read" in remote["problems"][0]["message"]


def test_withdrawing_trust_by_name_covers_every_revision_though_it_is_retired(api):
    first = upload(api, {"SKILL.md": document("dubious", body="ONE")}, trusted=True)
    upload(api, {"SKILL.md": document("dubious", body="TWO")})
    api.delete("/v1/skills/dubious")
    assert api.delete("/v1/skills/dubious/trust").is_success
    assert not api.read(f"/v1/skills/dubious@{first['revision']}")["trusted"]


def test_a_password_in_a_url_without_a_scheme_is_not_shown(api):
    response = api.post("/v1/skills", json={"source": "me:hush@127.0.0.1/tools"})
    assert (response.status_code, "hush" in response.text) == (422, False)


def test_an_archive_of_absurd_depth_is_refused(api):
    files = {"s/SKILL.md": document("s"), "a/" * 1000 + "x.md": ""}
    response = api.post("/v1/skills/upload", content=zipped(files))
    assert refused(response) == (422, "skill_source_failed")


def test_a_reload_reaches_every_process(spawn, world, tmp_path):
    write(tmp_path, {"old/SKILL.md": document("old"), "kept/SKILL.md": document("kept")})
    config = world.config() | {
        "skills": {"sources": [{"source": str(tmp_path), "trust": "trusted"}]}
    }
    first, second = (spawn(config).start().api for _ in range(2))
    (tmp_path / "old/SKILL.md").unlink()
    write(tmp_path, {"new/SKILL.md": document("new"), "kept/SKILL.md": document("kept", body="V2")})
    [source] = first.send_json("/v1/skill-sources/reload")["items"]
    assert source["skills"] == ["kept", "new"]
    until(lambda: second.read("/v1/skill-sources")["items"][0]["skills"] == ["kept", "new"])
    assert second.read("/v1/skills/kept")["instructions"].strip() == "V2"
    assert second.get("/v1/skills/old").status_code == 404
