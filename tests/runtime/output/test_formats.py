import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.runtime.output.fields import FieldPath, build_updates
from tests.runtime.output.reading import contract, cuts, json_values, read

FIELDS = {"title": "str", "n": "int", "note": "str?", "rows": [{"id": "str"}], "free": "any"}
TEXT_FORMATS = ["xml_field", "hybrid", "flat_markdown", "yaml_literal"]


def written(format, data):
    """As the instructions ask for it."""
    if format == "json":
        return json.dumps(data)
    parts = []
    for name, value in data.items():
        is_text = name in ("title", "note") and value is not None
        body = value if is_text else json.dumps(value)
        if format == "xml_field":
            parts.append(f'<field name="{name}" type="text">{body}</field>')
        elif format == "yaml_literal":
            indented = "".join(f"\n  {line}" for line in body.split("\n"))
            parts.append(f"{name}: |{indented}" if is_text else f"{name}: {body}")
        else:
            fenced = format == "hybrid" and name not in ("title", "note")
            parts.append(f"### {name}\n" + (f"```json\n{body}\n```" if fenced else body))
    frame = {
        "xml_field": "<output>\n%s\n</output>",
        "yaml_literal": "<<<BEGIN YAML>>>\n%s\n<<<END>>>",
    }
    return frame.get(format, "%s\n") % "\n".join(parts)


MARKS = [
    "\n",
    "\n\n",
    "  ",
    "# n",
    "### other",
    "```",
    "</field>",
    "<b>",
    "n: 1",
    '"',
    "\\",
    "é😀",
    "x",
]
texts = st.lists(st.sampled_from(MARKS)).map(lambda marks: f"a{''.join(marks)}z")
records = st.fixed_dictionaries(
    {
        "title": texts,
        "n": st.integers(),
        "note": st.none() | texts,
        "rows": st.lists(st.fixed_dictionaries({"id": texts}), max_size=3),
        "free": json_values,
    }
)


@pytest.mark.parametrize("format", ["json", *TEXT_FORMATS])
@settings(max_examples=150)
@given(records, cuts)
def test_every_format_gives_the_same_data_and_fields_however_it_is_split(format, data, sizes):
    [reading], updates = read(contract(fields=FIELDS, format=format), written(format, data), sizes)
    assert (reading.problem, repr(reading.data), reading.streamed) == (None, repr(data), True)
    assert updates == list(build_updates(data, FieldPath()))


TOKENS = [*MARKS, "### title", "### n", "### note", "## free", "null", "nu", "\r\n", "[", "]", "2"]
TOKENS += ['<field name="title">', "<field name='n'>", '<field name="note"/>', "<", ">", "```md"]
TOKENS += ["title: |", "title:", "note: ", "rows:", "- id: 1", "free: ", "<<<END", "---", "x" * 401]
TOKENS += ["~~~", "```json", "# Title", "Note: ", " #", '<field name="other">']


@pytest.mark.parametrize("format", TEXT_FORMATS)
@settings(max_examples=400)
@given(st.lists(st.sampled_from(TOKENS + ["\n"] * 12), max_size=40), cuts)
def test_even_garbage_reads_the_same_however_it_is_split(format, tokens, sizes):
    each, text = contract(fields=FIELDS, format=format), "".join(tokens)
    assert read(each, text, sizes) == read(each, text)


@pytest.mark.parametrize("format", TEXT_FORMATS)
def test_text_streams_before_its_field_ends(format):
    text = written(format, {"title": "Hello there"})
    updates = contract(fields=FIELDS, format=format).reader().feed(text[: text.index(" there")])
    assert [(update.done, update.value) for update in updates] == [(False, "Hello")]


CODE = "Run:\n```\n# n\nls\n```"


@pytest.mark.parametrize(
    ("format", "text", "title"),
    [
        (
            "xml_field",
            "So:<x><field t=1 name='title'>\n1 < 2\n</field><field name='n'>2</field></x> Bye",
            "1 < 2",
        ),
        ("flat_markdown", "Sure!\r\n## **Title**:\r\n\r\na\r\nb\r\n\r\n## n\r\n2\r\n", "a\nb"),
        ("flat_markdown", f"```markdown\n### n\n2\n### title\n{CODE}\n```\nBye", CODE),
        ("hybrid", f"### n\n```json\n2\n```\n### title\n{CODE}", CODE),
        ("hybrid", '{"title": "a", "n": 2}', "a"),
        (
            "yaml_literal",
            "Here it is:\n```yaml\ntitle: Fix #42: now\nn: 2 # two\n```\nBye: now",
            "Fix #42: now",
        ),
        ("yaml_literal", "title: 1.10\nother: [1]\nn: 2", "1.10"),
        ("yaml_literal", 'title: "a\\tb"\nn: 2', "a\tb"),
        ("yaml_literal", "n: 2\ntitle: >\n  a\n  b\n", "a b"),
        ("yaml_literal", "title: |-\r\n\r\n    a\r\n      b\r\nn: 2\r\n", "a\n  b"),
    ],
)
async def test_formats_as_models_write_them(format, text, title):
    each = contract(fields={"title": "str", "n": "int"}, format=format)
    verdict = await each.judge(read(each, text, [3])[0])
    assert (verdict.violations, verdict.parsed.data) == ([], {"title": title, "n": 2})


def test_nested_yaml_is_typed_by_the_schema():
    text = """\
        rows:
        - id: 007
          secret: 1
        - id: |
            no
        free: 007.5
    """
    [reading], _ = read(contract(fields=FIELDS, format="yaml_literal"), textwrap.dedent(text))
    assert reading.data == {"rows": [{"id": "007"}, {"id": "no"}], "free": 7.5}
    assert reading.extras == ["rows[0].secret"]


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("xml_field", '<field name="n">2</field><field name="title">cut', "ends before"),
        ("xml_field", "I cannot say.", "none of the fields"),
        ("flat_markdown", "### title\na\n### n\ntwo", "n: it is not valid JSON"),
        ("flat_markdown", "### title\na\n### n\n2\n### title\nb", "twice"),
        ("flat_markdown", "### title\na\n### n\n", "required"),
        ("hybrid", '### title\na\n### n\n"2"', "n: "),
        ("yaml_literal", "title: |\n  a\nand more\nn: 2", "not indented"),
        ("yaml_literal", "title: a\nn: [2", "not valid YAML"),
    ],
)
async def test_no_value_is_lost_or_invented(format, text, cause):
    each = contract(fields={"title": "str", "n": "int"}, format=format)
    assert cause in (await each.judge(read(each, text)[0])).violations[0]


@pytest.mark.parametrize(
    ("fields", "format"),
    [
        ({"a": "str", "b": "x|y"}, "xml_field"),
        ({"a": "str", "b": ["str"]}, "hybrid"),
        ({"a": "int"}, "json"),
        ({"a<b": "str"}, "json"),
        (["str"], "json"),
    ],
)
def test_auto_chooses_by_shape(fields, format):
    assert contract(fields=fields, format="auto").format == format


LOOSE = {"title": "str", "note": "str?", "n": "int?", "risk": "low|high?", "tags?": ["str?"]}


async def judged(format, text, **spec):
    each = contract(fields=LOOSE, format=format, **spec)
    assert read(each, text, [1]) == read(each, text)
    return await each.judge(read(each, text)[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("title: |\n  a\nNote: x\n  b", "not indented: 'Note'"),
        ("title: >\n  a\nNote: x", "not indented: 'Note'"),
        ("title: a\ntags:\n- |\n  b\nNote: x", "not indented: 'Note'"),
        ("title: |\n  a\n```sh\nls\n```", "not indented: '```sh'"),
        ("```yaml\ntitle: |\n  a\n```\nls\n```\n```", "not indented: '```'"),
        ("title: |\n  a\n---\n  b", "not indented: '---'"),
        ("title: |\n  a\n<<<<<<< HEAD\n  b", "not indented: '<<<<<<< HEAD'"),
        ("title: a\n```\nnote: b", "note: it comes after the end"),
        ("title: a\ntags:\n  - issue #12", "'#12' would be lost"),
        ("title: a\ntags:\n  - #12", "'#12' would be lost"),
        ("title: >\n  a\n# Part two\n", "'# Part two' would be lost"),
    ],
)
async def test_yaml_that_would_lose_text_is_rejected(text, cause):
    assert cause in (await judged("yaml_literal", text)).violations[0]


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("hybrid", "# title\na\n### note\nb", "note: its heading is not at the level"),
        ("hybrid", "### title\na\n## note\nb", "note: its heading is not at the level"),
        ("hybrid", "# Title\nHello.\n### title\na", "title: its heading is not at the level"),
        ("hybrid", "### title\n```\n### note\na\n### risk\nlow\n### n\n2\n```", "in code"),
        ("hybrid", "### title\na\n### n\n```json\n1\n```\nOr:\n```json\n2\n```", "text follows"),
        ("xml_field", '<field name="title">a<field name="note">b</field>', "</field> is missing"),
        ("xml_field", '<field name="title">a<field name="other">b</field>', "ends before"),
    ],
)
async def test_fields_are_never_merged(format, text, cause):
    assert cause in (await judged(format, text)).violations[0]


BLOCK, TILDES = "Write:\n```md\n### note\nb\n```\nSo.", "~~~\n### title\n~~~"
TAGS = '<field name="x">1</field><field name="y">2</field>'


@pytest.mark.parametrize(
    ("format", "text", "data"),
    [
        ("hybrid", "# Title\n\n### title\na\n### note\nb", {"title": "a", "note": "b"}),
        ("hybrid", "### title\n#### Note\n### note\nb", {"title": "#### Note", "note": "b"}),
        ("hybrid", f"### title\n{BLOCK}", {"title": BLOCK}),
        ("hybrid", f"### title\n{BLOCK}\n### note\nc", {"title": BLOCK, "note": "c"}),
        ("hybrid", f"### title\n{TILDES}", {"title": TILDES}),
        ("hybrid", "### title\na\n### n\n```json\n2\n```\nHope it helps!", {"title": "a", "n": 2}),
        ("hybrid", "### n\n2\n### other\nb\n### title\na", {"title": "a", "n": 2}),
        ("hybrid", "### title\na\n### risk\n\n", {"title": "a"}),
        ("xml_field", '<field name="title">a</field><field name="risk"></field>', {"title": "a"}),
        ("xml_field", f'<field name="title">{TAGS}</field>', {"title": TAGS}),
        ("yaml_literal", "title: a\nrisk: |\n", {"title": "a"}),
        ("yaml_literal", "```yaml\ntitle: |\n  a\n```\nBye", {"title": "a"}),
        ("yaml_literal", "title: a\ntags:\n- 'b #1' # c", {"title": "a", "tags": ["b #1"]}),
    ],
)
async def test_each_field_gets_its_own_text(format, text, data):
    verdict = await judged(format, text)
    assert (verdict.violations, verdict.parsed.data) == ([], data)


async def test_an_undeclared_heading_is_text_unless_extras_are_forbidden():
    text = "### title\na\n### other\nb"
    assert (await judged("hybrid", text)).parsed.data == {"title": "a\n### other\nb"}
    forbidden = await judged("hybrid", text, extra="forbid")
    assert forbidden.violations == ["other: is not a declared field"]
