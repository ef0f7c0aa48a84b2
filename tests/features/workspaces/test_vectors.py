import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure.db.database import Database
from perdure.features.workspaces.store.vectors import _search
from perdure.runtime.workspace.vectors import Nearest, VectorNamespace
from tests.rig import ROOT, until
from tests.rig.storage import sql
from tests.rig.workspaces import Space, names
from tests.rig.world import SECRET, Reply, answers, refuses

TOPICS = {"one": ["cat kitten", "car truck", "tea"], "two": ["tea", "cat kitten", "car truck", "x"]}


def configure(config, world):
    config["retrieval"] = {
        "embedding": world.model("one", batch_size=500, query_prefix="query: "),
        "rerank": world.model("ranker"),
    }


def embeds(seen):
    """A dimension for each topic. It refuses poison, and more than 1,000 characters."""
    if seen.path.endswith("/rerank"):
        scores = [
            {"index": i, "relevance_score": len(d)} for i, d in enumerate(seen.body["documents"])
        ]
        return answers({"results": scores[::-1]})
    texts, topics = seen.body["input"], TOPICS[seen.body["model"]]
    if any("poison" in text or len(text) > 1000 for text in texts):
        return refuses(400, "cannot embed that")
    vectors = [[sum(word in text.split() for word in t.split()) for t in topics] for text in texts]
    # A graph index needs distances that differ, as those of real vectors do.
    vectors = [
        [x + random.Random(f"{t}{i}").random() / 20 for i, x in enumerate([*v, 0.1])]
        for t, v in zip(texts, vectors, strict=True)
    ]
    return answers({"data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)][::-1]})


def codes(answer):
    return [note["code"] for note in answer["notes"]]


def started(spawn, world, retrieval, **options):
    config = world.config() | {"retrieval": retrieval, "plugins": ["tests.rig.plugin"]}
    return spawn(config, PYTHONPATH=ROOT, **options).start()


def test_meaning_and_words_are_fused_and_then_reranked(space, world):
    world.always = embeds
    space.notes({"both": "kitten", "meaning": "a very old cat", "neither": "truck"})
    space.await_vectors()
    answer = space.post("retrieve", query="kitten", rerank=False)
    assert (names(answer), answer["mode"], answer["notes"]) == (["both", "meaning"], "hybrid", [])
    assert world.requests[-1].body["input"] == ["query: kitten"]
    reranked = space.post("retrieve", query="kitten")
    assert (names(reranked), reranked["reranked"]) == (["meaning", "both"], True)
    assert space.found("kitten", mode="keyword") == ["both"]
    assert space.found("tea") == []


def test_a_failing_model_costs_only_its_own_part(space, world):
    world.always = lambda seen: refuses(503, f"down, {SECRET}")
    space.notes({"a": "cat", "b": "cat too"})
    until(lambda: space.summary()["embedding_error"])
    answer = space.post("retrieve", query="cat")
    assert (len(answer["items"]), answer["mode"], answer["reranked"]) == (2, "keyword", False)
    assert codes(answer) == ["embedding_pending", "rerank_failed"]
    assert "503" in str(answer["notes"])
    assert SECRET not in str(answer)
    world.always = embeds
    space.await_vectors()
    world.always = lambda seen: answers({"data": [{"embedding": [1, 2]}]})
    assert codes(space.post("retrieve", query="cat", rerank=False)) == ["vectors_failed"]


def test_a_text_that_the_model_refuses_blocks_no_other(space, world):
    world.always = embeds
    space.notes({"bad": "poison cat", "long": "cat " + "and so on " * 200, "good": "cat"})
    space.await_vectors()
    assert sorted(space.found("kitten")) == ["good", "long"]


def test_the_index_finds_filtered_neighbours_and_forgets_the_deleted(space, world, server):
    world.always = embeds
    for start in range(0, 2400, 800):
        space.notes(
            {f"r{n}": f"car {n}" + " tea" * (n % 2) for n in range(start, start + 800)}, tags=["t"]
        )
    space.notes({"tagged": "cat", "gone": "cat"}, tags=["t"])
    space.note("cat", id="untagged", kind="k")
    space.await_vectors()
    space.call("DELETE", "records/gone")
    assert sorted(space.found("kitten")) == ["tagged", "untagged"]
    assert (space.found("kitten", tags=["t"]), space.found("kitten", filters={"kind": "k"})) == (
        ["tagged"],
        ["untagged"],
    )
    [[id, name]] = sql(
        server.database, "SELECT id, space FROM workspaces WHERE name = $1", space.name
    )
    count = f"SELECT count(*) FROM vectors_{name} WHERE workspace = $1"
    until(lambda: sql(server.database, count, id)[0][0] == 2402)


async def test_a_small_workspace_keeps_its_neighbours_beside_a_large_one(space, world, server):
    large, small = Space(space.api), space
    world.always = embeds
    large.notes({f"r{n}": f"cat {n}" for n in range(400)})
    small.notes({f"r{n}": f"car {n}" for n in range(5)})
    large.await_vectors(), small.await_vectors()
    [[id, name]] = await asyncio.to_thread(
        sql, server.database, "SELECT id, space FROM workspaces WHERE name = $1", small.name
    )
    database = Database(server.database)
    await database.open()
    async with database.transaction() as connection:
        # As if the large workspace had filled the 20,000 entries that a search visits.
        await connection.execute("SET LOCAL hnsw.max_scan_tuples = 1")
        near_cat = Nearest([1, 0, 0, 0.1], 5, [], None)
        found = await _search(connection, VectorNamespace("default", id, name), near_cat)
    await database.close()
    assert len(found) == 5


def test_a_filter_holds_for_what_is_written_during_the_search(space, world):
    world.always = embeds
    for start in range(0, 2100, 700):
        space.notes({f"r{n}": "car" for n in range(start, start + 700)}, scope={"user": "me"})
    space.await_vectors()
    world.script(Reply([gate := world.gate()]))
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(space.found, "cat", filters={"scope": {"user": "me"}})
        until(lambda: not world.replies)
        space.note("cat", scope={"user": "you"})
        gate.set()
    assert searching.result() == []
    space.await_vectors()


def test_a_worker_embeds_two_workspaces_at_once_and_puts_off_the_rest(spawn, world):
    gate, retrieval = world.gate(), {"embedding": world.model("one")}
    world.always = lambda seen: gate.wait() and embeds(seen)
    api = started(spawn, world, retrieval, workers=0).api
    spaces = [Space(api) for _ in range(8)]
    for space in spaces:
        space.note("cat")
    started(spawn, world, retrieval, command="worker")
    put_off = "SELECT id FROM pgqueuer WHERE execute_after > created + interval '0.5 s'"
    until(lambda: len(world.requests) + len(sql(spawn.database, put_off)) == len(spaces))
    assert len(world.requests) == 2
    gate.set()
    for space in spaces:
        space.await_vectors()


def test_embedding_survives_a_crash_and_a_new_model_starts_afresh(spawn, world):
    world.script(Reply([world.gate()]))
    world.always = embeds
    server = started(spawn, world, {"embedding": world.model("one")})
    space = Space(server.api)
    space.notes({"cat": "cat", "car": "car"})
    until(lambda: world.requests)
    assert space.found("cat") == ["cat"]
    server.crash_and_restart()
    space.await_vectors()
    assert space.found("kitten") == ["cat"]
    server.kill()
    api_only = started(spawn, world, {"embedding": world.model("two")}, workers=0)
    space = Space(api_only.api, space.name)
    answer = space.post("retrieve", query="kitten")
    assert (answer["items"], codes(answer)) == ([], ["embedding_pending"])
    started(spawn, world, {"embedding": world.model("two")}, command="worker")
    space.await_vectors()
    assert space.found("kitten") == ["cat"]


def test_without_pgvector_keywords_work_and_the_answer_says_so(spawn, world):
    sql(
        spawn.database,
        "CREATE ROLE plain LOGIN PASSWORD 'plain' IN ROLE pg_read_all_data, pg_write_all_data",
    )
    database = "postgresql://plain:plain@" + spawn.database.partition("@")[2]
    space = Space(started(spawn, world, {"embedding": world.model("one")}, database=database).api)
    space.note("cat", id="a")
    answer = space.post("retrieve", query="cat")
    assert (names(answer), answer["mode"], codes(answer)) == (["a"], "keyword", ["no_pgvector"])
    assert "CREATE EXTENSION" in space.api.read("/v1/capabilities")["vectors"]["reason"]


def test_plugins_can_embed_keep_and_rerank_but_not_leak(spawn, world):
    retrieval = {
        "embedding": {"provider": "vowels", "model": "v1", "min_similarity": 0.9},
        "rerank": {"provider": "shortest", "model": "v1"},
        "vector_store": "careless",
    }
    space = Space(started(spawn, world, retrieval).api)
    space.notes(
        {"long": "abracadabra", "short": "banana", "other": "iris", "gone": "papaya"}, tags=["t"]
    )
    space.note("cantata")
    space.await_vectors()
    space.call("DELETE", "records/gone")
    assert space.found("aaa", tags=["t"]) == ["short", "long"]


def test_a_real_local_model_finds_what_shares_no_word(spawn, world):
    pytest.importorskip("fastembed")
    model = {
        "provider": "local",
        "model": "Xenova/all-MiniLM-L6-v2",
        "file": "onnx/model_quantized.onnx",
    }
    space = Space(started(spawn, world, {"embedding": model}).api)
    space.notes({"pet": "The puppy barked at the postman.", "tax": "Invoices are archived yearly."})
    space.await_vectors()
    assert (space.found("a noisy dog"), space.found("quantum chromodynamics")) == (["pet"], [])
