import math
import random
from collections import Counter

import pytest

from tests.rig.storage import sql
from tests.rig.workspaces import Space, names, refusal


def test_scores_are_bm25_after_any_puts_and_deletes(space, server):
    draw, texts = random.Random(5), {}
    words = [f"w{n}" for n in range(30)]
    for _ in range(12):
        new = {
            f"r{draw.randrange(40)}": draw.choices(words, range(1, 31), k=draw.randint(1, 60))
            for _ in range(8)
        }
        space.notes({id: " ".join(text) for id, text in new.items()})
        texts |= new
        space.call("DELETE", f"records/{(gone := draw.choice(sorted(texts)))}")
        del texts[gone]
    average = sum(map(len, texts.values())) / len(texts)

    def weight(word, text):
        among, count = sum(word in other for other in texts.values()), Counter(text)[word]
        rarity = math.log(1 + (len(texts) - among + 0.5) / (among + 0.5))
        return rarity * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * len(text) / average))

    expected = {id: weight("w1", text) + weight("w20", text) for id, text in texts.items()}
    items = space.post("retrieve", query="w1 w20", limit=100)["items"]
    assert {i["id"]: i["score"] for i in items} == pytest.approx(
        {k: v for k, v in expected.items() if v}
    )
    space.notes(dict.fromkeys(texts, "x"), scope={"all": "y"})
    space.post("prune", scope={"all": "y"})
    for table in ("postings", "terms", "passages"):
        mine = "workspace = (SELECT id FROM workspaces WHERE name = $1)"
        assert not sql(server.database, f"SELECT FROM {table} WHERE {mine}", space.name)


@pytest.mark.parametrize(
    ("query", "id"),
    [
        ("Which rollouts were staged?", "en"),
        ("回滚", "zh"),
        ("点", "zh"),
        ("猫の写真", "ja"),
        ("ｻｰﾊﾞｰ", "ja"),
        ("서버", "ko"),
        ("STRASSE cafe", "de"),
        ("the who", "common"),
        ("lovelace", "json"),
    ],
)
def test_words_are_matched_as_people_write_them(api, query, id):
    space = Space(api, "languages")
    space.notes(
        {
            "en": "The customer prefers a staged rollout.",
            "zh": "客户要求分阶段上线并保留回滚检查点。",
            "ja": "猫がサーバーの上で寝ています。",
            "ko": "서버가 멈췄습니다",
            "de": "Ein Café an der Straße",
            "common": "Who? The Who.",
            "json": {"people": [{"name": "Ada\nLovelace"}]},
        }
    )
    assert space.found(query)[0] == id


@pytest.mark.parametrize("query", ["zebra", "?!", "回家", "'); DROP TABLE --\0\ud800"])
def test_no_match_is_an_empty_list(space, query):
    assert space.found(query) == []
    space.notes({"a": "apples", "b": "回滚"})
    answer = space.post("retrieve", query=query)
    assert (answer["items"], answer["omitted"], answer["mode"]) == ([], [], "keyword")
    assert [note["code"] for note in answer["notes"]] == ["no_embedding_model"]


@pytest.mark.parametrize("options", [{}, {"tags": ["bulk"]}, {"filters": {"kind": "rare"}}])
def test_a_large_workspace_still_gives_the_best_and_honours_filters(api, options):
    space = Space(api, "large")
    for start in range(0, 6000, 1000):
        texts = {f"r{n}": f"{('red', 'shoes')[n % 2]} item" for n in range(start, start + 1000)}
        space.notes(texts, tags=["bulk"])
    space.note("red shoes", id="untagged")
    space.note("red shoes", id="both", tags=["bulk"], kind="rare")
    space.note("red " + "words " * 99, id="weak", kind="rare")
    expected = {"": ["both", "untagged"], "tags": ["both", "r5999"], "filters": ["both", "weak"]}
    assert space.found("red shoes", **options)[:2] == expected["".join(options)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sources": ["records"]}, ["a", "b"]),
        ({"sources": ["files"]}, ["d/e/x.txt", "y.txt"]),
        ({"tags": ["t"]}, ["a", "y.txt"]),
        ({"tags": ["t", "unknown"]}, []),
        ({"filters": {"collection": "other"}}, ["b"]),
        ({"filters": {"scope": {"user": "1"}}}, ["b"]),
        ({"filters": {"folder": "d"}}, ["d/e/x.txt"]),
    ],
)
def test_retrieve_and_grep_take_the_same_filters(space, options, expected):
    space.note("word", id="a", tags=["t"])
    space.note("word", id="b", collection="other", scope={"user": "1", "app": "2"})
    space.put("d/e/x.txt", b"word")
    space.put("y.txt", b"earlier", params={"tag": "t"})
    space.put("y.txt", b"word")
    assert (
        sorted(space.found("word", **options)) == names(space.grep("word", **options)) == expected
    )


def test_packing_keeps_to_the_budget_and_says_what_it_left_out(space):
    filler = "Nothing of note. " * 20
    space.notes(
        {
            "long": f"{filler}Lion meets tiger. {filler}",
            "medium": "lion " + "x" * 60,
            "short": "a lion too",
        }
    )
    cut = space.post("retrieve", query="lion tiger", budget={"chars": 17})
    assert [(i["text"], i["truncated"]) for i in cut["items"]] == [("Lion meets tiger.", True)]
    packed = space.post("retrieve", query="lion tiger", budget={"chars": 720})
    assert names(packed) == ["long", "short"]
    assert [(o["id"], o["chars"], o["reason"]) for o in packed["omitted"]] == [
        ("medium", 65, "budget")
    ]
    assert {o["reason"] for o in space.post("retrieve", query="lion", limit=1)["omitted"]} == {
        "limit"
    }


def test_a_long_file_gives_the_passage_and_the_line_that_match(space):
    lines = [f"ordinary line {n}" for n in range(1, 5001)]
    lines[3999] = "a needle"
    space.put("hay.txt", "\n".join(lines).encode())
    [item] = space.post("retrieve", query="needle")["items"]
    assert item["text"].splitlines()[4000 - item["line"]] == "a needle"
    assert space.grep("3999\na needle")["items"][0]["line"] == 3999


def test_grep_is_exact_unless_asked_and_pages_through_every_match(space):
    space.notes({"a": "a.c\nabc\nA.C a.c", "b": "100%_\\"})
    space.put("c.py", b"x\nabc")
    assert [(m["line"], m["text"]) for m in space.grep("a.c")["items"]] == [
        (1, "a.c"),
        (3, "A.C a.c"),
    ]
    assert names(space.grep("%_\\")) == ["b"]
    assert names(space.grep("ABC", ignore_case=True, glob="*.py")) == ["c.py"]
    seen, more = [], {}
    while (page := space.grep(r"\ba.c\b", regex=True, limit=1, **more))["next_cursor"]:
        seen, more = seen + page["items"], {"cursor": page["next_cursor"]}
    assert [match["line"] for match in seen + page["items"]] == [1, 2, 3, 2]


def test_no_pattern_makes_grep_run_away(space):
    space.note("a" * 100_000 + "!")
    assert space.grep("^(a+)+$", regex=True) == {"items": [], "next_cursor": None}
    for pattern in ("(", r"(a)\1", "(a{999}){999}", r"\pL{50}"):
        response = space.call("POST", "grep", {"pattern": pattern, "regex": True})
        assert refusal(response) == (422, "invalid_pattern"), pattern
