import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.runtime.output.fields import Place, updates_of
from tests.runtime.output.reading import contract, cuts, json_values, read

ANYTHING = contract(schema={})
PAIR = contract(fields={"name": "str", "n": "int"})


@settings(max_examples=400)
@given(json_values, st.booleans(), st.sampled_from([None, 1]), cuts)
def test_it_agrees_with_json_loads_however_the_text_is_split(value, ascii, indent, sizes):
    text = json.dumps(value, ensure_ascii=ascii, indent=indent)
    [reading], updates = read(ANYTHING, text, sizes)
    assert (repr(reading.data), reading.problem) == (repr(json.loads(text)), None)
    assert updates == list(updates_of(value, Place()))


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
    assert (verdict.violations, verdict.reading.data) == ([], {"name": "a ```b```", "n": 2})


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
    assert [(u.place.path, u.value) for u in updates] == [
        ("rows[0].id", 1),
        ("rows[0]", {"id": 1}),
        ("rows", [{"id": 1}]),
    ]
    assert reading.extras == ["secret", "rows[0].secret"]
