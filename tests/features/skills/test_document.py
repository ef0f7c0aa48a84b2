import pytest

from perdure.runtime.skills.document import read_skill_document
from tests.features.skills.samples import document

PLAIN = "---\nname: refunds\ndescription: Café rules.\n---\n# Steps\n\n---\nCheck.\n"


def read(text, folder="refunds"):
    return read_skill_document(text.encode() if isinstance(text, str) else text, folder)


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r\n"),
        f"\n\n{PLAIN}",
        PLAIN.replace("---\n", "--- \n", 2),
        PLAIN.replace("name: ", "Name:"),
        PLAIN.replace("n: Café rules.", "n: >-\n\tCafé\n\trules."),
        PLAIN.replace("n: Café rules.", "n:\n  Café\n  rules."),
        PLAIN.replace("refunds", "'refunds'  # as the folder"),
    ],
)
def test_it_reads_the_same_however_it_was_saved(saved):
    assert read(saved) == read(PLAIN)
    assert read(saved).instructions == "# Steps\n\n---\nCheck."


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: a refund is due", None),
        ("[Beta] Refunds", None),
        ('"Refund" or "return" requests', None),
        ("`refund` *all* orders", None),
        ("Fixes bug #12 in C#", None),
        ("1.10", None),
        ("Use when: asked\n  for: refunds", "Use when: asked for: refunds"),
        ("|\n  One.\n  Two: three.", "One.\nTwo: three."),
        ('"One.\n\n  Two."', "One.\nTwo."),
    ],
)
def test_a_description_is_prose(written, meant):
    text = f"---\nname: refunds\ndescription: {written}\n---\n"
    assert read(text).card.description == (meant or written)


@pytest.mark.parametrize(
    ("text", "name", "warning"),
    [
        (document("other"), "other", "not its folder's"),
        (document("PDF Tools"), "pdf-tools", "spelled"),
        (PLAIN.replace("name: refunds\n", ""), "refunds", "no name"),
        (PLAIN.replace("Café", "x" * 2000), "refunds", "cut to 1024"),
    ],
)
def test_what_bends_the_format_loads_with_a_warning(text, name, warning):
    found = read(text)
    assert (found.card.name, warning in found.warnings[0]) == (name, True)
    assert len(found.card.description) <= 1024


def test_it_reads_what_a_skill_needs():
    more = "allowed-tools: Read, Bash(git add:*)\nmetadata:\n  version: 1.10\n  requires: a, b\n"
    found = read(document("refunds", f"{more}computes: [npv]\n"))
    assert (found.wants_shell, found.metadata["version"]) == (True, "1.10")
    assert (found.card.requires, found.card.computes) == (["a", "b"], ["npv"])
    assert not read(document("refunds", "allowed-tools: Read(Bash)\n")).wants_shell


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# Refunds\n", "line 1: it must open with front matter"),
        ("\n---\nname: a\n", "line 2: this front matter is not closed"),
        ("---\n---\n", "line 1: the front matter needs a name"),
        ("---\nname: a\ndescription:\n---\n", "line 3: description: say what"),
        (document("a", "name: b\n"), "line 4: the key 'name' appears twice"),
        (document("a", "license: a: b\n  c\nmetadata: @x\n"), "line 6: "),
        (document("a", "x: \x1b[0m\n"), "line 4: remove the control character"),
        (document("x" * 65), "line 2: name: give a name"),
        (document("a", "mcpServers: [x]\n"), "line 4: mcp: give each server"),
    ],
)
def test_a_broken_one_names_its_line(text, problem):
    with pytest.raises(ValueError, match=problem):
        read(text)
