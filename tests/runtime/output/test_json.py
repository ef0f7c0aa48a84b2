import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.runtime.output.fields import FieldPath, build_updates
from tests.runtime.output.reading import contract, cuts, json_values, read

ANYTHING = contract(schema={})
PAIR = contract(fields={"name": "str", "n": "int"})


@settings(max_examples=400)
@given(json_values, st.booleans(), st.sampled_from([None, 1]), cuts)
def test_it_agrees_with_json_loads_however_the_text_is_split(value, ascii, indent, sizes):
    text = json.dumps(value, ensure_ascii=ascii, indent=indent)
    [reading], updates = read(ANYTHING, text, sizes)
    assert (repr(reading.data), reading.problem) == (repr(json.loads(text)), None)
    assert updates == list(build_updates(value, FieldPath()))


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from([*"{}[]\"',:\\/*`\n 1-e.u", '"name":', "true", "d83d", "```json"])),
    cuts,
)
def test_even_garbage_reads_the_same_however_it_is_split(tokens, sizes):
    for each in (ANYTHING, PAIR):
        assert read(each, "".join(tokens), sizes) == read(each, "".join(tokens))


@given(json_values.map(lambda value: json.dumps({"a": value})), st.data())
def test_a_cut_document_is_never_completed(text, data):
    readings, _ = read(ANYTHING, text[: data.draw(st.integers(0, len(text) - 1))])
    assert all(reading.problem for reading in readings)


@pytest.mark.parametrize(
    "text",
    [
        'Sure!\n```json\n{"name": "a ```b```", "n": 2}\n```\nAnything else?',
        "{name: 'a ```b```', n: 2,}",
        'Using {braces} or {}: {"name": "a ```b```", /* why */ "n": 2 // two\n}',
        'As in {"name": "x", "n": 0}:\n```\n{"name": "a ```b```", "n": 2}\n```',
        '\ufeff{"name": "x", "name": "a ```b```", "other": {"deep": [1]}, "n": 2}',
    ],
)
async def test_json_as_models_write_it_is_accepted_unchanged(text):
    verdict = await PAIR.judge(read(PAIR, text, [3])[0])
    assert (verdict.violations, verdict.parsed.data) == ([], {"name": "a ```b```", "n": 2})


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "a", "n": "2"}',
        '{"name": "a", "n": 2.5}',
        '{"name": "a", "n": true}',
        '{"name": "a", "n": 02}',
        '{"name": "a", "n": 1e999}',
        '{"name": a, "n": 2}',
        '{"name": "a" "n": 2}',
        '{"broken": ?, "inner": {"name": "a", "n": 2}}',
        '{"wrapper": {"name": "a", "n": 2}}',
        '{"n": ' + "[" * 5000,
    ],
)
async def test_no_value_is_coerced_or_invented(text):
    assert (await PAIR.judge(read(PAIR, text)[0])).violations


def test_undeclared_keys_are_never_streamed():
    nested = contract(fields={"rows": [{"id": "int"}]})
    [reading], updates = read(nested, '{"secret": "s", "rows": [{"id": 1, "secret": "s"}]}')
    assert [(u.field_path.path, u.value) for u in updates] == [
        ("rows[0].id", 1),
        ("rows[0]", {"id": 1}),
        ("rows", [{"id": 1}]),
    ]
    assert reading.extras == ["secret", "rows[0].secret"]


OPTIONAL = {"name": "str?", "n": "int?"}


@pytest.mark.parametrize(
    ("fields", "text", "cause"),
    [
        (["str"], '{"good": ["a"], "bad": ["b"]}', "is a JSON object"),
        (OPTIONAL, '[{"n": 1}, {"n": 2}]', "is a JSON array"),
        (OPTIONAL, 'Like {"n": 0}:\n[{"n": 1}, {"n": 2}]', "is a JSON array"),
        (["int"], "I cannot tell, but see [1].", "apart from its prose"),
        (["int"], "```\ncode\n```\n[1] Smith, 2020", "apart from its prose"),
        (["str"], "- [ ] milk\n- [ ] eggs", "apart from its prose"),
        (OPTIONAL, "I would write {} here.", "apart from its prose"),
        (OPTIONAL, '{"result": {"n": 1}}', "none of the declared fields"),
        (OPTIONAL, 'Draft: {"n": 1}\nFinal: {"n": 2}', "several different values"),
        (OPTIONAL, '```json\n{"n": 1}\n```\nNo, wait: {"n": 2}', "several different values"),
        (OPTIONAL, 'Draft: {"n": 1}\nFinal: {"n": "two"}', "n: "),
        (OPTIONAL, 'Draft: {"n": 1}\nFinal: {"n": 2', "ends before"),
        (OPTIONAL, r'{"name": "C:\dir\new"}', r"\d is not an escape"),
        (OPTIONAL, r'{"name": "C:\users}", "inner": {"n": 1}}', r"\u is not an escape"),
    ],
)
async def test_a_fragment_a_draft_or_a_guess_is_not_the_answer(fields, text, cause):
    each = contract(fields=fields)
    assert cause in (await each.judge(read(each, text, [3])[0])).violations[0]


@pytest.mark.parametrize(
    ("fields", "text", "data"),
    [
        (["int"], "As [1] shows, they are: [2, 3].\n\n[1] Smith, 2020", [2, 3]),
        (["int"], "The only one:\n[1]", [1]),
        (["str"], '- [ ] check\n- [x] list\nSo ["a"] it is.', ["a"]),
        (["str"], "[]", []),
        (OPTIONAL, "{}", {}),
        (OPTIONAL, "See [a link](x) " + "[1] " * 60 + '{"n": 1} or {braces}', {"n": 1}),
        (OPTIONAL, '{"type": "object"}\n{"n": 1}\nAgain: {"n": 1}', {"n": 1}),
        (OPTIONAL, r'{"name": "C:\dir"}', {"name": r"C:\dir"}),
    ],
)
async def test_the_answer_is_found_among_other_brackets(fields, text, data):
    each = contract(fields=fields)
    verdict = await each.judge(read(each, text, [3])[0])
    assert (verdict.violations, verdict.parsed.data) == ([], data)
