import json
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.runtime.output.reading import contract, read

FIELDS = {
    "summary": "str: what happened",
    "risk": "low|high",
    "note": "str?",
    "score": "float",
    "ok": "bool",
    "owner?": {"id": "int"},
    "steps": ["str"],
}
GOOD = {"summary": "s", "risk": "low", "score": 1, "ok": False, "steps": []}


async def judge(data, **spec):
    judging = contract(**spec)
    return await judging.judge(read(judging, json.dumps(data))[0])


@pytest.mark.parametrize(
    "change", [{}, {"note": None}, {"note": ""}, {"owner": None}, {"owner": {"id": 1}}]
)
async def test_optional_fields_may_be_absent_or_null(change):
    assert (await judge(GOOD | change, fields=FIELDS)).violations == []


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"summary": " \n"}, "summary"),
        ({"risk": "medium"}, "risk"),
        ({"note": 1}, "note"),
        ({"score": "1"}, "score"),
        ({"ok": 0}, "ok"),
        ({"owner": {}}, "owner"),
        ({"steps": ["a", 1]}, "steps[1]"),
    ],
)
async def test_every_type_is_enforced(change, place):
    [violation] = (await judge(GOOD | change, fields=FIELDS)).violations
    assert violation.startswith(f"{place}: ")


async def test_extra_keys_are_dropped_or_forbidden():
    assert (await judge(GOOD | {"x": 1}, fields=FIELDS)).parsed.data == GOOD
    forbidden = await judge(GOOD | {"x": 1}, fields=FIELDS, extra="forbid")
    assert forbidden.violations == ["x: is not a declared field"]


@pytest.mark.parametrize(
    ("items", "fits"),
    [
        ([{"id": 0}], True),
        ([{"id": False}], True),
        ([], False),
        ([{"id": 1}, {}], False),
        ([{"id": " "}], False),
    ],
)
async def test_ensure_wants_a_meaningful_value_everywhere(items, fits):
    verdict = await judge(
        {"items": items}, fields={"items": [{"id": "any?"}]}, ensure=["items[*].id"]
    )
    assert (not verdict.violations) == fits


class Leaf(BaseModel):
    kind: Literal["leaf"]
    labels: dict[str, int]
    pair: tuple[int, dict]


class Tree(BaseModel):
    kind: Literal["tree"]
    children: list["Tree | Leaf"]
    note: str | None = None


ZOD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "kind": {"type": "string", "const": "tree"},
        "children": {
            "type": "array",
            "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/definitions/leaf"}]},
        },
    },
    "required": ["kind", "children"],
    "additionalProperties": False,
    "definitions": {
        "leaf": {
            "type": "object",
            "properties": {
                "kind": {"const": "leaf"},
                "labels": {"type": "object", "additionalProperties": {"type": "number"}},
                "pair": {"type": "array", "items": [{"type": "number"}, {"type": "object"}]},
            },
            "additionalProperties": False,
        }
    },
}


@pytest.mark.parametrize("schema", [Tree.model_json_schema(), ZOD], ids=["pydantic", "zod"])
async def test_schemas_with_references_unions_and_recursion(schema):
    leaf = {"kind": "leaf", "labels": {"any": 1}, "pair": [1, {"free": 2}]}

    def tree(leaf):
        return {"kind": "tree", "children": [{"kind": "tree", "children": [leaf]}]}

    verdict = await judge(tree(leaf | {"stray": 1}), schema=schema)
    assert (verdict.violations, verdict.parsed.data) == ([], tree(leaf))
    assert (await judge(tree(leaf | {"labels": {"any": "1"}}), schema=schema)).violations


@pytest.mark.parametrize(("value", "fits"), [(3, True), (None, True), ("int", False)])
async def test_null_in_the_shorthand_is_null(value, fits):
    assert (not (await judge({"a": value}, fields={"a": "int|null"})).violations) == fits


async def test_formats_are_enforced():
    schema = {"properties": {"day": {"type": "string", "format": "date"}}}
    assert (await judge({"day": "2030-01-02"}, schema=schema)).violations == []
    assert (await judge({"day": "soon"}, schema=schema)).violations


def chain(length, link):
    parts = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$defs": parts | {f"d{length}": {"type": "object"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"fields": {"a": "string|int"}}, "Unknown type 'string'"),
        ({"fields": {"a": "int"}, "ensure": ["b"]}, "not a declared field"),
        ({"fields": ["str"], "format": "hybrid"}, "needs an object"),
        ({"fields": {"a\nb": "str"}, "format": "xml_field"}, "cannot write the name"),
        ({"long": True, "format": "hybrid"}, "schema or fields"),
        ({"schema": chain(30, lambda ref: {"allOf": [ref, dict(ref)]})}, "multiply"),
        ({"schema": chain(1500, lambda ref: ref)}, "levels deep"),
    ],
)
def test_an_output_that_could_never_work_is_refused(spec, cause):
    with pytest.raises(ValueError, match=cause):
        contract(**spec)


@pytest.mark.parametrize(
    ("change", "violation"),
    [
        (
            {"children": [{"kind": "leaf", "labels": {"a": "1"}, "pair": [1, {}]}]},
            'children[0].labels.a: "1" is not of type "integer"',
        ),
        (
            {"note": 1},
            'note: fits none of the alternatives: 1 is not of type "string"; '
            'or 1 is not of type "null"',
        ),
    ],
)
async def test_a_misfit_in_a_union_names_its_cause(change, violation):
    verdict = await judge(
        {"kind": "tree", "children": []} | change, schema=Tree.model_json_schema()
    )
    assert verdict.violations == [violation]


@pytest.mark.parametrize(
    ("format", "text"), [("json", '{"note": null}'), ("flat_markdown", "### note\nnull")]
)
async def test_nullable_is_honoured_and_is_asked_for_in_standard_words(format, text):
    schema = {"type": "object", "properties": {"note": {"type": "string", "nullable": True}}}
    judging = contract(schema=schema, format=format)
    verdict = await judging.judge(read(judging, text)[0])
    assert (verdict.violations, verdict.parsed.data) == ([], {"note": None})
    assert judging.schema["properties"]["note"] == {"type": ["string", "null"]}
