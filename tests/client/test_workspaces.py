"""Workspaces, skills and attachments, through the Python client and the commands."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app
from perdure.client import Client, CopyFailed, Refused
from tests.rig import ROOT
from tests.rig.processes import KEY
from tests.rig.samples import save, scan
from tests.rig.world import says

TREE = {"a.md": b"# Tea\r\n", "sub/50% #1?.bin": bytes(range(256)) * 4000, "sub/é/...": b""}


def configure(config, world):
    config["skills"] = {"uploads": True}
    return {"PERDURE_MAX_FILE_BYTES": 2 << 20}


@pytest.fixture
def client(server, api):
    with Client(server.url, KEY) as client:
        yield client


@pytest.fixture
def workspace(client, space):
    return client.workspace(space.name)


@pytest.fixture
def perdure(server):
    def perdure(*words, status=0, **env):
        env |= {"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY}
        result = CliRunner().invoke(app, ["workspaces", *map(str, words)], env=env)
        assert result.exit_code == status, result.output
        return result

    return perdure


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_a_file_comes_back_as_it_went_in(workspace):
    files = workspace.files
    first = files.put("d/a.json", '{"é": 1}', tags=["t"], scope={"user": "a:b"})
    files.put("d/a.json", b"\xff\xfe{\0}\0", expected_sha256=first.sha256)
    assert files.get("d/a.json", version=1) == '{"é": 1}'.encode()
    assert (files.text("d/a.json"), len(files.versions("d/a.json"))) == ("{}", 2)
    assert [f.path for f in files.list(tags=["t"], scope={"user": "a:b"})] == ["d/a.json"]
    with pytest.raises(Refused, match="has changed"):
        files.put("d/a.json", "late", expected_sha256=first.sha256)
    with pytest.raises(Refused, match="cannot leave"):
        files.put("../a", "out")
    files.delete("d/a.json")
    assert workspace.get().files == 0


def test_records_are_stored_and_found(workspace):
    stored = workspace.records.put("notes", {"fruit": "quince"}, tags=["t"])
    workspace.records.put_many([{"collection": "log", "content": "line\n" * 1200, "id": "log"}])
    assert workspace.records.list(tags=["t"]) == [workspace.records.get(stored.id)]
    assert [p.id for p in workspace.retrieve("quinces").items] == [stored.id]
    assert [match.line for match in workspace.grep("line", limit=None)] == [*range(1, 1201)]


def test_a_folder_goes_in_and_out_and_only_changes_are_sent(workspace, tmp_path):
    local = write_tree(tmp_path / "in", TREE | {".env": b"secret", "~$a.docx": b"lock"})
    progress = []
    result = workspace.files.upload_folder(local, "docs/", on_progress=progress.append)
    assert [f.path for f in result.copied] == ["docs/a.md", "docs/sub/50% #1?.bin"]
    assert result.skipped == [".env", "sub/é/...", "~$a.docx"]
    assert (progress[-1].files, progress[-1].bytes) == (2, sum(map(len, TREE.values())))
    (local / ".env").unlink(), (local / "~$a.docx").unlink()
    again = workspace.files.upload_folder(local, "docs", hidden=True)
    assert (len(again.copied), len(again.unchanged)) == (1, 2)
    out = write_tree(tmp_path / "out", {"a.md": b"# Old\r\n"})
    workspace.files.download_folder(out, "docs")
    assert read_tree(out) == TREE


def test_a_file_that_fails_does_not_stop_the_others(workspace, tmp_path):
    write_tree(tmp_path, {"a\\b": b"x", "huge": bytes(3 << 20), "z.txt": b"fine"})
    with pytest.raises(CopyFailed) as raised:
        workspace.files.upload_folder(tmp_path)
    assert raised.value.result.failed.keys() == {"a\\b", "huge"}
    assert workspace.files.get("z.txt") == b"fine"


def test_a_download_follows_no_link_out_of_its_folder(workspace, tmp_path):
    workspace.files.put("link/a.txt", "x")
    (out := tmp_path / "out").mkdir()
    (out / "link").symlink_to(tmp_path)
    with pytest.raises(CopyFailed, match="outside"):
        workspace.files.download_folder(out)
    assert not (tmp_path / "a.txt").exists()


def test_the_commands_copy_search_and_reread(perdure, space, tmp_path):
    files = {"tea.md": b"Steep it.\n", "a.bin": bytes(range(256))}
    local = write_tree(tmp_path / "in", files)
    uploaded = perdure("upload", space.name, local, TTY_COMPATIBLE="1", TERM="xterm")
    assert "2 of 2 files" in uploaded.stderr
    assert uploaded.stdout.startswith("not read: a.bin: ")
    assert "tea.md  line 1  Steep it." in perdure("search", space.name, "steep").stdout
    assert "Read 2, failed 0." in perdure("reread", space.name).stdout
    copied = json.loads(perdure("download", space.name, tmp_path / "out", "--json").stdout)
    assert (len(copied["copied"]), read_tree(tmp_path / "out")) == (2, files)
    assert "No such file" in perdure("upload", space.name, tmp_path / "no", status=2).stderr
    assert "no workspace" in perdure("reread", "misspelt", status=1).stderr


def test_a_skill_s_folder_is_uploaded_trusted_and_retired(client, tmp_path):
    card = b"---\nname: brief\ndescription: Writes briefly.\n---\nBe brief.\n"
    folder = write_tree(tmp_path / "brief", {"SKILL.md": card, "notes/a.txt": b"Short."})
    [skill] = client.skills.upload(folder).items
    assert (skill.trusted, client.skills.trust(skill.reference).trusted) == (False, True)
    assert client.skills.file("brief", "notes/a.txt") == b"Short."
    assert [each.name for each in client.skills.list()] == ["brief"]
    assert client.skills.retire("brief").retired_at


def test_images_and_files_are_attached(client, workspace, world, tmp_path):
    workspace.files.put("stored.txt", "From the workspace.")
    write_tree(tmp_path, {"local.csv": "Хлеб ржаной;120".encode("cp1251")})
    world.script(says("Seen."))
    request = client.agent().workspace(workspace.name).input("Look.").image(save(scan(""), "PNG"))
    request.file(tmp_path / "local.csv").file(stored="stored.txt").run()
    sent = json.dumps(world.requests[0].body, ensure_ascii=False)
    assert all(s in sent for s in ("data:image/png", "Хлеб ржаной", "local.csv", "the workspace."))
    assert len(request.body["attachments"]) == 1


def test_the_client_s_own_wheel_needs_only_httpx_and_pydantic(server, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(build, cwd=ROOT / "clients/python", check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
    [metadata] = (tmp_path / "site").glob("*/METADATA")
    needs = [line for line in metadata.read_text().splitlines() if line.startswith("Requires-Dist")]
    assert [line.split()[1].partition(">")[0] for line in needs] == ["httpx", "pydantic"]
    paths = [str(tmp_path / "site"), *(path for path in sys.path if "site-packages" in path)]
    program = f"""import sys; sys.path += {paths}; import perdure.client as c
assert c.__file__.startswith({paths[0]!r}); c.Client().workspace("alone").files.put("a", "b")"""
    env = os.environ | {"PERDURE_URL": server.url, "PERDURE_API_KEY": KEY}
    subprocess.run([sys.executable, "-IS", "-c", program], env=env, check=True)
    assert server.api.get("/v1/workspaces/alone/files/a").text == "b"
