"""A key that any keyword looks at reaches validation, and streams as a field."""

import json

import pytest

from tests.runtime.output.reading import contract, read

BASE = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
NEEDS_B = {"required": ["b"]}
NAMING_B = [
    {"if": NEEDS_B, "else": False},
    {"if": {"properties": {"b": {"const": 2}}}, "then": False},
    {"if": {"$ref": "#/$defs/B"}, "else": False, "$defs": {"B": {"anyOf": [NEEDS_B]}}},
    {"if": {"required": ["a"]}, "then": NEEDS_B},
    {"if": {"required": ["c"]}, "else": NEEDS_B},
    {"dependentRequired": {"a": ["b"]}},
    {"dependentRequired": {"b": ["a"]}},
    {"dependentSchemas": {"a": NEEDS_B}},
    {"dependentSchemas": {"b": {"required": ["a"]}}},
    DRAFT_7 | {"dependencies": {"a": ["b"]}},
    DRAFT_7 | {"dependencies": {"a": NEEDS_B}},
    {"required": ["a", "b"]},
    {"not": {"not": NEEDS_B}},
    {"not": {"properties": {"b": {"const": 2}}}},
    {"propertyNames": {"enum": ["a", "b"]}},
    {"enum": [{"a": "x", "b": 1}]},
]
COUNTING_B = [
    {"minProperties": 2},
    {"propertyNames": {"pattern": "^[ab]$"}},
    {"not": {"maxProperties": 1}},
    {"not": {"propertyNames": {"const": "a"}}},
    {"if": {"properties": {"a": True}, "additionalProperties": False}, "then": False},
]
ANSWER = {"a": "x", "b": 1}


async def judge(text, **spec):
    """The data, and the paths of the fields that were streamed."""
    judging = contract(**spec)
    readings, updates = read(judging, text, sizes=(3,))
    verdict = await judging.judge(readings)
    assert verdict.violations == []
    return verdict.parsed.data, {update.field_path.path for update in updates if update.done}


@pytest.mark.parametrize("keywords", NAMING_B, ids=json.dumps)
async def test_a_named_key_is_kept_and_a_stray_one_is_dropped(keywords):
    text = json.dumps(ANSWER | {"stray": 1})
    assert await judge(text, schema=BASE | keywords) == (ANSWER, {"a", "b"})


@pytest.mark.parametrize("keywords", COUNTING_B, ids=json.dumps)
async def test_every_key_is_kept_where_unnamed_ones_count(keywords):
    assert await judge(json.dumps(ANSWER), schema=BASE | keywords) == (ANSWER, {"a", "b"})


@pytest.mark.parametrize(
    "keywords",
    [
        {"minProperties": 1},
        {"maxProperties": 1},
        {"minProperties": 1, "required": [], "additionalProperties": False},
        {"propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": False},
    ],
)
async def test_a_count_that_needs_no_other_key_keeps_none(keywords):
    assert await judge(json.dumps(ANSWER), schema=BASE | keywords) == ({"a": "x"}, {"a"})


@pytest.mark.parametrize(
    "keywords",
    [
        {"if": {"properties": {"list": {"items": NEEDS_B}}}, "else": False},
        {"if": {"properties": {"list": {"prefixItems": [NEEDS_B]}}}, "else": False},
        {"if": {"properties": {"list": {"contains": NEEDS_B}}}, "else": False},
        {"patternProperties": {"^l": {"items": NEEDS_B}}},
        {"allOf": [{"additionalProperties": {"items": NEEDS_B}}]},
        {"const": {"list": [ANSWER]}},
    ],
    ids=json.dumps,
)
async def test_a_key_is_kept_when_it_is_named_from_further_up(keywords):
    schema = {"type": "object", "properties": {"list": {"type": "array", "items": BASE}}}
    data, paths = await judge(
        json.dumps({"list": [ANSWER | {"stray": 1}]}), schema=schema | keywords
    )
    assert (data, "list[0].b" in paths) == ({"list": [ANSWER]}, True)


async def test_a_key_that_is_forbidden_by_name_is_rejected():
    judging = contract(schema=BASE | {"not": NEEDS_B})
    assert (await judging.judge(read(judging, json.dumps(ANSWER))[0])).violations


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("xml_field", '<field name="a" type="text">1</field><field name="b" type="json">1</field>'),
        ("flat_markdown", "### a\n1\n### b\n1"),
        ("hybrid", "### a\n1\n### b\n```json\n1\n```"),
        ("yaml_literal", "a: |\n  1\nb: 1"),
    ],
)
async def test_every_format_reads_a_named_key_and_a_condition_changes_no_type(format, text):
    schema = BASE | {"dependentRequired": {"a": ["b"]}, "if": {"properties": {"a": {}}}}
    assert await judge(text, schema=schema, format=format) == ({"a": "1", "b": 1}, {"a", "b"})
    assert "any other field" in contract(schema=schema, format=format).instructions()
    assert contract(schema=schema, format="auto").format == "json"
