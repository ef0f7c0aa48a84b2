import os
import sqlite3
from contextlib import closing

import pytest

from tests.rig.tools import use
from tests.rig.world import calls, says


def configure(config, world):
    config["sqlite"] = {"writable": True, "max_rows": 2, "seconds": 1}


@pytest.fixture
def query(space, world, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES (1), (x'ff'), (3)"
        )
    space.put("shop.db", (tmp_path / "db").read_bytes())

    def query(text, action="sqlite", **more):
        record = use(
            space.api,
            world,
            action,
            {"path": "shop.db", "query": text} | more,
            workspace=space.name,
        )
        return record["error"]["message"] if record["error"] else record["result"]

    return query


def test_a_query_gives_bounded_rows_and_takes_parameters_as_values(query):
    assert query("SELECT a FROM t") == {
        "columns": ["a"],
        "rows": [[1], [{"hex": "ff"}]],
        "truncated": True,
    }
    assert query("SELECT ?", parameters=["'; DROP TABLE t"])["rows"] == [["'; DROP TABLE t"]]
    assert query("PRAGMA table_info(t)")["rows"][0][1] == "a"
    assert "no such table: u" in query("SELECT * FROM u")
    assert "no file 'other.db'" in query("SELECT 1", path="other.db")


def test_it_changes_nothing_and_reaches_no_other_file(query, space, tmp_path):
    assert "readonly" in query("DELETE FROM t")
    for action in ("sqlite", "sqlite_write"):
        for text in (
            f"ATTACH '{tmp_path}/db' AS x",
            f"VACUUM INTO '{tmp_path}/copy'",
            "PRAGMA query_only = 0",
        ):
            assert isinstance(query(text, action), str), text
    assert "time" in query(
        "WITH RECURSIVE r(n) AS (VALUES (1) UNION ALL SELECT n FROM r) SELECT count(*) FROM r"
    )
    assert (os.listdir(tmp_path), space.items("files")[0]["version"]) == (["db"], 1)


def test_writes_made_at_once_all_land(query, space, world):
    inserts = [
        ("sqlite_write", {"path": "shop.db", "query": f"INSERT INTO t VALUES ({n})"})
        for n in range(5)
    ]
    world.script(calls(*inserts), says("ok"))
    space.api.run(input="x", actions=["sqlite_write"], workspace=space.name)
    assert query("SELECT count(*) FROM t")["rows"] == [[8]]
