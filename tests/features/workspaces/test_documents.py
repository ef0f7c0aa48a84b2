"""Documents by every way in, and what a search says of them."""

import base64

import pytest
import Stemmer

from perdure.runtime.workspace.languages import _CODES
from tests.rig.samples import pdf, rewrite, slides, word, workbook
from tests.rig.storage import sql
from tests.rig.workspaces import Space, names, refusal
from tests.rig.world import Reply, calls, says

POLISH = "Towar;Kwota\r\nMąka żytnia, świeża;120\r\nMasło z Łodzi;80\r\n"
FILES = {
    "a.csv": (POLISH.encode("cp1250"), "Masło z Łodzi;80"),
    "a.txt": (POLISH.encode("utf-16"), "Masło z Łodzi;80"),
    "a.xlsx": (workbook(Costs=[["Towar", "Kwota"], ["Masło", 80]]), "| Masło | 80 |"),
    "a.rtf": (rb"{\rtf1\ansi\ansicpg1250 Mas\'b3o\par}", "Masło"),
}


def configure(config, world):
    config["retrieval"] = {
        "rerank": {"provider": "local", "model": "cross-encoder/ms-marco-MiniLM-L6-v2"}
        | {"timeout": 600, "fuse": False}
    }


def find(space, query, **options):
    return space.post("retrieve", query=query, rerank=False, **options)["items"]


def returns(content, media_type="application/octet-stream"):
    return Reply([content], headers={"content-type": media_type})


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_the_same_by_every_way_in(api, space, world, name):
    content, line = FILES[name]
    space.put(name, content)
    assert line in space.call("GET", f"text/{name}").json()["lines"]
    world.results["lookup"].append(returns(content))
    world.script(calls(("lookup", {"key": "k"})), says("Read."))
    attachments = [{"path": name}, {"data": base64.b64encode(content).decode(), "name": name}]
    run = api.run(input="x", workspace=space.name, attachments=attachments, actions=["lookup"])
    assert world.requests[0].text.count(line) == 2
    assert line in str(api.records(run["id"])[0]["result"])


def test_a_binary_result_becomes_an_artifact(api, world):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    world.results["lookup"].append(returns(picture, "image/png"))
    world.script(calls(("lookup", {"key": "k"})), says("Kept."))
    run = api.run(input="x", actions=["lookup"])
    [record] = api.records(run["id"])
    assert Space(api, run["workspace"]).get(record["result"]["artifact"]).content == picture


def test_sources_name_their_page_sheet_and_slide(api, space, world):
    space.put("a.pdf", pdf("Cover", "Rent is due."))
    space.put("b.xlsx", workbook(Costs=[["Rent", 900]]))
    space.put("c.pptx", slides(("Rent", "It rises.")))
    world.script(says("900."))
    run = api.run(input="rent", workspace=space.name, retrieve={"rerank": False})
    places = {s["path"]: (s.get("page"), s.get("sheet"), s.get("slide")) for s in run["sources"]}
    assert places == {
        "a.pdf": (2, None, None),
        "b.xlsx": (None, "Costs", None),
        "c.pptx": (None, None, 1),
    }


def test_a_hit_leads_to_its_line_and_a_file_without_text_is_found_by_name(space):
    rows = [f"part{n},{n % 17}" for n in range(900)]
    space.put("stock.csv", "\n".join(["Stock list,", "", "part,held", *rows]).encode("utf-16"))
    space.put("logos/heron.bin", bytes(range(256)))
    [hit] = find(space, "part700")
    assert (hit["snippet"], hit["text"].split("\n")[0]) == ("part700,3", "part,held")
    text = space.call("GET", "text/stock.csv", params={"line": hit["snippet_line"], "limit": 1})
    assert (text.json()["lines"], text.json()["total_lines"]) == (["part700,3"], 903)
    assert [item["path"] for item in find(space, "heron")] == ["logos/heron.bin"]


def test_a_damaged_text_is_partial(space):
    stored = space.put("a.txt", "Счёт оплачен".encode("utf-8-sig") + b"\xff").json()
    assert stored["extraction"]["status"] == "partial"


def test_a_model_is_told_that_an_attached_text_is_damaged(api, world):
    world.script(says("Read."))
    data = base64.b64encode("Счёт оплачен".encode("utf-8-sig") + b"\xff").decode()
    api.run(input="x", attachments=[{"data": data, "name": "a.txt"}])
    assert "some characters are wrong" in world.requests[0].text


def test_what_comes_before_a_damaged_part_is_kept(space):
    deck = slides(("Intro", "Marzipan"), ("Growth", "Nougat"))
    damaged = rewrite(deck, lambda name, part: part[:99] if name.endswith("slide2.xml") else part)
    extraction = space.put("a.pptx", damaged).json()["extraction"]
    assert (extraction["status"], extraction["reason"][-10:]) == ("partial", "(slide 2).")
    assert find(space, "marzipan")[0]["slide"] == 1
    assert space.put("b.docx", b"").json()["extraction"]["reason"] == "It is empty."


def test_rereading_replaces_the_text_and_never_loses_it(space, server):
    space.put("a.hex", word("Marzipan"), headers={"content-type": "text/plain"})
    space.put("b.txt", b"Nougat")
    own = "workspace = (SELECT id FROM workspaces WHERE name = $1)"
    sql(server.database, f"UPDATE passages SET text = 'Misread' WHERE {own}", space.name)
    assert space.post("reread/a.hex")["version"] == 1
    assert find(space, "marzipan")[0]["text"].startswith("Marzipan")
    retype = f"""UPDATE documents SET body = replace(body, 'text/plain', 'application/pdf')
                 WHERE {own}"""
    sql(server.database, retype, space.name)
    assert refusal(space.call("POST", "reread/b.txt")) == (409, "not_reread")
    assert find(space, "nougat")[0]["text"] == "Misread"


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("وَصَلَتِ الفَاتُورَةُ أَمْسِ", "الفاتورة"),
        ("בְּרֵאשִׁית בָּרָא אֱלֹהִים", "בראשית"),
        ("Мы получили новые договоры от поставщиков.", "договор"),
        ("Die Rechnungen wurden gestern an die Kunden geschickt.", "Rechnung"),
        ("Los clientes pagaron ayer todas las facturas pendientes.", "pagar"),
    ],
    ids=["arabic", "hebrew", "russian", "german", "spanish"],
)
def test_marks_and_endings_do_not_hide_a_word(space, text, query):
    space.notes({"wanted": text, "other": "Nothing of the kind."})
    assert [item["id"] for item in find(space, query)] == ["wanted"]


def test_every_language_of_the_stemmer_is_covered():
    older = {"porter", "dutch_porter"}
    assert {*_CODES, "english"} == set(Stemmer.algorithms()) - older


def test_tags_alone_find_records(space):
    space.notes({"old": "One", "new": "Two"}, tags=["rollout"])
    space.note("Three", tags=["other"])
    assert names(space.post("retrieve", tags=["rollout"])) == ["new", "old"]
    unmatched = space.post("retrieve", query="zebra", tags=["rollout"], rerank=False)
    assert (len(unmatched["items"]), unmatched["notes"][-1]["code"]) == (2, "tags_only")
    assert space.call("POST", "retrieve", {}).status_code == 422


def test_the_local_reranker_puts_the_answer_above_the_echo(space):
    pytest.importorskip("onnx")
    query = "How many people live in Berlin?"
    space.notes(
        {
            "echo": "Many people enjoy live music in Berlin.",
            "answer": "Berlin has a population of 3.7 million inhabitants.",
        }
    )
    assert space.found(query, rerank=False) == ["echo", "answer"]
    assert space.found(query) == ["answer", "echo"]


def test_the_local_reranker_gives_the_scores_on_its_model_s_card(space):
    pytest.importorskip("onnx")
    area = "in an area of 891.82 square kilometers."
    space.note(f"Berlin had a population of 3,520,031 registered inhabitants {area}")
    space.note("Berlin is well known for its museums.")
    found = space.post("retrieve", query="How many people live in Berlin?")["items"]
    assert [item["score"] for item in found] == pytest.approx([8.607, -4.320], abs=0.4)
