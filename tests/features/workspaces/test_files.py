import hashlib
import io
import random
import socket
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from perdure.db.database import Database
from perdure.features.workspaces.store import workspaces
from perdure.features.workspaces.store.documents import Where
from perdure.runtime.workspace.queries import Filters
from tests.rig import ROOT, until
from tests.rig.processes import KEY
from tests.rig.samples import pdf, word
from tests.rig.storage import sql, stalled
from tests.rig.workspaces import Space, refusal

SAID = "Crème brûlée costs €5"


def configure(config, world):
    config["plugins"] = ["tests.rig.plugin"]
    return {"PYTHONPATH": ROOT, "PERDURE_MAX_FILE_BYTES": 201 << 20}


def bomb():
    saved = io.BytesIO()
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr(
            "word/document.xml", f'<!DOCTYPE t [<!ENTITY e0 "ha">{entities}]><t>&e9;</t>'
        )
    return saved.getvalue()


def test_every_version_and_range_comes_back(space):
    first, second = (random.Random(seed).randbytes(1_200_000) for seed in (1, 2))
    for content in (first, second, second):
        space.put("données/a.bin", content)
    assert [v["version"] for v in space.items("versions/données/a.bin")] == [2, 1]
    assert space.get("données/a.bin", params={"version": 1}).content == first
    assert space.get("donne\u0301es/a.bin").content == second
    for header, part in {
        "524000-1049000": second[524000:1049001],
        "-7": second[-7:],
        "9-": second[9:],
    }.items():
        response = space.get("données/a.bin", headers={"range": f"bytes={header}"})
        assert (response.status_code, response.content) == (206, part)
    assert space.get("données/a.bin", headers={"range": "bytes=1200000-"}).status_code == 416
    changed = {"range": "bytes=0-1", "if-range": f'"{hashlib.sha256(first).hexdigest()}"'}
    assert space.get("données/a.bin", headers=changed).content == second
    head = space.call("HEAD", "files/données/a.bin")
    assert head.headers["content-length"] == "1200000"
    assert (
        space.get("données/a.bin", headers={"if-none-match": head.headers["etag"]}).status_code
        == 304
    )


def test_guards_refuse_a_write_that_would_lose_another(space):
    assert space.put("a", b"1", headers={"if-match": "*"}).status_code == 412
    etag = space.put("a", b"", headers={"if-none-match": "*"}).headers["etag"]
    assert space.put("a", b"2", headers={"if-none-match": "*"}).status_code == 412
    assert space.put("a", b"3", headers={"if-match": etag}).is_success
    assert refusal(space.put("a", b"4", headers={"if-match": etag})) == (412, "precondition_failed")
    assert space.get("a").content == b"3"


@pytest.mark.parametrize(
    "path", ["a%2F..%2Fb", "%2E%2E", "%2Fetc", "a%5Cb", "a//b", "a/", "a%00", "x" * 256]
)
def test_a_path_cannot_leave_the_workspace(space, path):
    assert space.put(path, b"x").status_code == 422


def test_files_form_a_tree_that_globs_list(space):
    for path in ("a.md", "d/b.md", "d/e/c.txt", "d/e/(c).md", "d0"):
        space.put(path, b"x")
    assert (
        refusal(space.put("d/e", b"x"))
        == refusal(space.put("a.md/x", b"x"))
        == (409, "path_conflict")
    )

    def paths(**params):
        return [file["path"] for file in space.items("files", **params)]

    assert paths(glob="**/*.md") == ["a.md", "d/b.md", "d/e/(c).md"]
    assert paths(glob="d/*/[!(].{txt,md}") == ["d/e/c.txt"]
    assert paths(glob="d/e/(?).md") == ["d/e/(c).md"]
    assert paths(folder="d/", limit=1) == ["d/b.md"]


@pytest.mark.parametrize(
    "type", ["text/html", "image/svg+xml", "application/pdf", "text/plain+xml"]
)
def test_a_download_is_never_active_content(space, type):
    space.put('x";.html', b"<script>1</script>", headers={"content-type": type})
    headers = space.get('x";.html').headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''x%22%3B.html"
    assert (headers["x-content-type-options"], "sandbox" in headers["content-security-policy"]) == (
        "nosniff",
        True,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_200_mb_pass_through_in_bounded_memory(space, server):
    def peak_mb():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) >> 10

    block, received = random.Random(0).randbytes(1 << 20), hashlib.sha256()
    before = peak_mb()
    stored = space.put("big.bin", (block for _ in range(200))).json()
    with space.api.stream("GET", f"{space.url}/files/big.bin") as response:
        for chunk in response.iter_bytes():
            received.update(chunk)
    assert (stored["bytes"], stored["sha256"]) == (200 << 20, received.hexdigest())
    assert peak_mb() - before < 40


def test_equal_bytes_are_kept_once_and_what_no_file_has_is_swept(spawn):
    server = spawn(PERDURE_MAX_FILE_BYTES=2000).start()
    space = Space(server.api)
    for path, content in {"a": b"same", "b": b"same", "c": b"same", "d": b"other"}.items():
        space.put(path, content)
    for path in "ad":
        space.call("DELETE", f"files/{path}")
    assert space.put("e", b"x" * 2001).status_code == 413
    with socket.create_connection(("127.0.0.1", server.port)) as cut:
        head = f"PUT {space.url}/files/f HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {KEY}"
        cut.sendall(f"{head}\r\ncontent-length: 9\r\n\r\nhalf".encode())
        until(lambda: len(sql(spawn.database, "SELECT FROM blobs")) == 6)
    sql(spawn.database, "UPDATE blobs SET touched_at = now() - interval '2 hours'")
    server.crash_and_restart()
    until(lambda: len(sql(spawn.database, "SELECT FROM blobs")) == 1)
    assert len(sql(spawn.database, "SELECT FROM blob_parts")) == 1
    assert {f["path"]: space.get(f["path"]).content for f in space.items("files")} == dict.fromkeys(
        "bc", b"same"
    )


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("a.md", f"# Menu\r\n{SAID}\r\n".encode("utf-8-sig")),
        ("a.txt", f"Menu\r\n{SAID}".encode("utf-16")),
        ("a.txt", f"\ufeffMenu\r{SAID}".encode("utf-16-be")),
        ("a.csv", f"dish;n\r\n{SAID}\r\n".encode("cp1252")),
        ("no-suffix", f"Menu\n{SAID}".encode()),
        (
            "a.html",
            "<h1>Menu</h1><script>x<y</script><p>Cr<b>&egrave;me</b>\n brûlée costs €5".encode(
                "cp1252"
            ),
        ),
        ("a.DOCX", word(f"Menu\n{SAID}")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(space, path, content):
    assert space.put(path, content).json()["extraction"] == {"status": "whole", "reason": None}
    assert space.grep("^Cr.*5$", regex=True)["items"] == [{"path": path, "line": 2, "text": SAID}]
    assert space.found("creme") == [path]
    assert space.get(path).content == content


@pytest.mark.parametrize("locked", [{}, {"owner_password": "only against editing"}])
def test_a_pdf_is_read_whatever_its_name(space, locked):
    space.put("scan", pdf("Quarterly revenue", **locked))
    assert space.found("revenues") == ["scan"]
    assert space.get("scan", params={"as": "text"}).text.strip() == "Quarterly revenue"


@pytest.mark.parametrize(
    ("path", "content", "why"),
    [
        ("a.pdf", pdf("x", owner_password="a", user_password="b"), "password"),
        ("a.pdf", pdf("x")[:200], "damaged"),
        ("a.pdf", pdf(" "), "No text"),
        ("a.docx", b"not a zip", "damaged"),
        ("a.docx", bomb(), "damaged"),
        ("a.bin", bytes(range(256)), "not text"),
        ("a.rot", b"\xff", "UnicodeDecodeError"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_kept_whole_and_says_why(space, path, content, why):
    extraction = space.put(path, content).json()["extraction"]
    assert extraction["status"] == "none"
    assert why in extraction["reason"]
    assert space.get(path).content == content


def test_a_long_text_says_how_much_of_it_is_searched(space):
    extraction = space.put("log", b"first\n" + b"filler line\n" * 400_000 + b"last").json()[
        "extraction"
    ]
    assert extraction["status"] == "partial"
    assert (space.found("first"), space.found("last")) == (["log"], [])


def test_plugins_add_readers_and_exporters(space):
    space.put("a.rot", b"frperg")
    assert space.found("secret") == ["a.rot"]
    assert space.get("a.rot", params={"as": "shout"}).content == b"FRPERG"
    assert space.get("a.rot", params={"as": "shuot"}).json()["detail"].endswith("'shout'?")
    able = space.api.read("/v1/capabilities")
    assert (".rot" in able["file_types"], able["export_formats"]) == (True, ["shout", "text"])
    assert (able["vectors"]["available"], able["rerank"]["available"]) == (False, False)


@pytest.mark.parametrize(
    ("glob", "paths"),
    [("[a-c-e]", "-be"), ("[!-b]", "0de"), ("[!-!]", "0bde"), ("[d-]", "-d"), ("[--0]", "-0")],
)
def test_a_dash_in_a_globs_set_is_a_range_only_between_two_members(space, glob, paths):
    for path in "-0bde":
        space.put(path, b"")
    assert "".join(file["path"] for file in space.items("files", glob=glob)) == paths


async def test_listing_a_folder_reads_no_file_outside_it(space, server):
    for path in (*(f"a/{n}" for n in range(20)), "b/x", "c/x"):
        space.put(path, b"")
    fetched = "SELECT pg_stat_get_xact_tuples_returned('documents_by_name'::regclass)"
    database = Database(server.database)
    await database.open()
    async with database.transaction() as connection:
        workspace = await workspaces.find(connection, "default", space.name)
        for where in (
            Where(workspace, "file", Filters(folder="b")),
            Where(workspace, "file").match_glob("b/*"),
        ):
            assert len(await where.select(connection, "name", 100)) == 1
        read = await connection.fetchval(fetched)
    await database.close()
    assert read == 2


@pytest.mark.parametrize(
    ("index", "filters"), [("tags", {"tags": ["rare"]}), ("scope", {"scope": {"user": "rare"}})]
)
async def test_a_rare_tag_or_scope_is_found_by_its_index(space, server, index, filters):
    space.notes({f"r{n}": "x" for n in range(1000)}, tags=["usual"], scope={"user": "usual"})
    space.note("x", id="rare", **filters)
    database = Database(server.database)
    await database.open()
    async with database.connection() as connection:
        await connection.execute("VACUUM ANALYZE documents")
        workspace = await workspaces.find(connection, "default", space.name)
        found = await Where(workspace, "record", Filters(**filters)).select(connection, "key", 100)
        await connection.execute("SELECT pg_stat_force_next_flush()")
        scans = await connection.fetchval(
            f"SELECT pg_stat_get_numscans('documents_by_{index}'::regclass)"
        )
    await database.close()
    assert ([row["name"] for row in found], scans > 0) == (["rare"], True)


def test_an_upload_keeps_the_scope_that_the_file_got_while_it_was_read(space, server):
    space.put("a", b"first", params={"scope": "user:old"})
    uploaded = "SELECT FROM blob_parts WHERE data = 'the third upload'"
    with ThreadPoolExecutor(2) as pool, stalled(server.database, "file_versions") as is_hanging:
        pool.submit(space.put, "a", b"second", params={"scope": "user:new"})
        until(is_hanging)
        third = pool.submit(space.put, "a", b"the third upload")
        until(lambda: sql(server.database, uploaded))
    assert third.result().json()["scope"] == {"user": "new"}
    for user, paths in (("new", ["a"]), ("old", [])):
        assert space.found("third", filters={"scope": {"user": user}}) == paths
