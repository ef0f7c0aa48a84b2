"""`perdure backup` and `restore`. One backup, of a running server, serves every test."""

import json
import shutil
import stat
import subprocess
import sys
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from perdure.cli import archives
from perdure.config.settings import load_settings
from perdure.core.errors import StartupError
from perdure.db import migrate
from tests.rig.processes import Api, Process, environment
from tests.rig.storage import reachable_folder, sql
from tests.rig.workspaces import Space
from tests.rig.world import answers, calls, says

ODD = "tab\t newline\n backslash\\. nul\0 \ud800 猫"
EVERY_BYTE = bytes(range(256))


def embeds(seen):
    vectors = [[1, 0.1] if "cat" in t or "kitten" in t else [0.1, 1] for t in seen.body["input"]]
    return answers({"data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)]})


def perdure(*arguments, **env):
    command = [sys.executable, "-m", "perdure", *map(str, arguments), "--json"]
    return json.loads(
        subprocess.run(command, env=environment(**env), stdout=subprocess.PIPE).stdout
    )


@pytest.fixture(scope="module")
def backup(outside):
    """Of a finished execution, one that waits to call an action with a secret, and a workspace."""
    outside.reset()
    config = outside.config() | {"retrieval": {"embedding": outside.model("embedder")}}
    config["egress"] = {"allow": ["127.0.0.1"]}
    server = Process(config, PERDURE_API_KEY=None)
    try:
        data, file = server.start().home / "data", server.home / "backup.zip"
        key = (data / "api.key").read_text().strip()
        with Api(server.url, key) as api:
            action = outside.action("own", {}, approval="always", headers={"x-token": "hush"})
            api.put("/v1/actions/own", json=action).raise_for_status()
            outside.script(says(ODD), calls(("own", {})))
            finished, waiting = api.run(input="x"), api.run(input="x", actions=["own"])
            outside.always, space = embeds, Space(api, "kept")
            space.notes({"pet": "an old cat", "ride": "a truck"})
            space.put("bytes.bin", EVERY_BYTE).raise_for_status()
            space.await_vectors()
        made = perdure("backup", file, "--data-dir", data)
        assert server.stop() == 0
        yield SimpleNamespace(
            file=file,
            data=data,
            made=made,
            key=key,
            config=config,
            finished=finished,
            waiting=waiting,
        )
    finally:
        server.close()


@pytest.fixture
def folder():
    folder = reachable_folder()
    yield folder
    shutil.rmtree(folder)


def settings(data_dir=None, **env):
    return load_settings(environment(**env), data_dir)


def assert_it_goes_on(server, backup, world):
    with Api(server.start().url, backup.key) as api:
        assert api.read(f"/v1/executions/{backup.finished['id']}")["text"] == ODD
        world.script(says("Done."), says("New."))
        api.decide(backup.waiting["id"])
        assert api.finish(backup.waiting["id"])["text"] == "Done."
        assert [seen.headers["x-token"] for seen in world.acted["own"]] == ["hush"]
        assert api.run(input="x")["text"] == "New."
        world.always, space = embeds, Space(api, "kept")
        assert space.found("kitten")[0] == "pet"
        assert [seen.body["input"] for seen in world.requests[2:]] == [["kitten"]]
        assert space.get("bytes.bin").content == EVERY_BYTE
        assert Space(api, "new").note("Its ids follow the old ones.")["id"]


def test_a_backup_opens_in_a_new_data_directory_with_its_keys(backup, spawn, world):
    assert backup.made["keys"] == ["api.key", "secret.key"]
    assert stat.S_IMODE(backup.file.stat().st_mode) == 0o600
    server = spawn(backup.config, database=None, PERDURE_API_KEY=None)
    restored = perdure("restore", backup.file, "--data-dir", server.home / "data")
    assert restored["rows"] == backup.made["rows"]
    assert_it_goes_on(server, backup, world)
    again = perdure("restore", backup.file, "--data-dir", server.home / "data")
    assert "Another Perdure is using" in again["error"]["message"]


def test_it_moves_to_an_external_database(backup, hosted, spawn, world):
    url = hosted.new_database("moved") + "?sslmode=require"
    refused = perdure("restore", backup.file, PERDURE_DATABASE_URL=url)
    assert "CREATE EXTENSION vector" in refused["error"]["message"]
    hosted.as_superuser("moved", "CREATE EXTENSION vector")
    notes = perdure("restore", backup.file, PERDURE_DATABASE_URL=url)["notes"]
    assert f"PERDURE_SECRET_KEY=$(unzip -p {backup.file} secret.key)" in notes[1]
    assert sql(url, "SELECT FROM pg_indexes WHERE indexdef LIKE '%USING hnsw%'")
    with ZipFile(backup.file) as archive:
        keys = {variable: archive.read(n).decode() for n, variable in archives.VARIABLES.items()}
    assert_it_goes_on(spawn(backup.config, database=url, **keys), backup, world)


async def test_a_stopped_database_is_backed_up_too_and_the_keys_may_stay_out(backup, folder):
    made = await archives.back_up(settings(backup.data), folder / "bare.zip", with_keys=False)
    assert made.rows >= backup.made["rows"]
    assert "does not hold the secret key" in made.notes[0]
    with ZipFile(folder / "bare.zip") as archive:
        assert not [name for name in archive.namelist() if name.endswith(".key")]


async def test_nothing_is_overwritten(backup, cluster, folder):
    before = backup.file.read_bytes()
    with pytest.raises(StartupError, match="exists already"):
        await archives.back_up(settings(backup.data), backup.file, with_keys=True)
    assert backup.file.read_bytes() == before
    for used in (settings(backup.data), settings(PERDURE_DATABASE_URL=cluster.new_database())):
        with pytest.raises(StartupError, match="has Perdure's tables already"):
            await archives.restore(used, backup.file)
    (folder / "secret.key").write_text("the key to other secrets")
    with pytest.raises(StartupError, match="holds another key"):
        await archives.restore(settings(folder), backup.file)
    assert (folder / "secret.key").read_text() == "the key to other secrets"


async def test_what_cannot_be_backed_up_is_refused(backup, folder):
    for given, path, cause in [
        (settings(folder), folder / "a.zip", "There is no database in"),
        (settings(PERDURE_DATABASE_URL="postgres://unused"), folder / "a.zip", "pg_dump"),
        (settings(backup.data), folder / "absent" / "a.zip", "No such file"),
    ]:
        with pytest.raises(StartupError, match=cause):
            await archives.back_up(given, path, with_keys=True)
    assert not list(folder.iterdir())


def rewritten(source, target, name, change):
    with ZipFile(source) as old, ZipFile(target, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return target


async def test_a_restore_that_fails_leaves_the_database_empty(backup, cluster, folder):
    url, whole = cluster.new_database(migrated=False), backup.file.read_bytes()
    (folder / "cut").write_bytes(whole[:-100])
    (folder / "flipped").write_bytes(whole[:80] + bytes(20) + whole[100:])
    ZipFile(folder / "other", "w").close()
    revision = f'"{backup.made["revision"]}"'.encode()
    for name, member, change in [
        ("newer", "manifest.json", lambda text: text.replace(revision, b'"9999"')),
        ("short", "tables/steps.tsv", lambda text: text.partition(b"\n")[2]),
        ("garbled", "tables/steps.tsv", lambda text: b"what\n"),
    ]:
        rewritten(backup.file, folder / name, member, change)
    for name, cause in {
        "absent": "No such file",
        "cut": "damaged",
        "flipped": "damaged",
        "other": "not a backup",
        "newer": "newer than this Perdure",
        "short": "steps should have",
        "garbled": "nothing was changed",
    }.items():
        with pytest.raises(StartupError, match=cause):
            await archives.restore(settings(PERDURE_DATABASE_URL=url), folder / name)
    other_key = settings(PERDURE_DATABASE_URL=url, PERDURE_SECRET_KEY="another" * 4)
    with pytest.raises(StartupError, match="not the backup's"):
        await archives.restore(other_key, backup.file)
    assert await migrate.read_revision(url) is None
