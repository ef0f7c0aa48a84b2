import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from perdure.core.schemas import validation
from perdure.runtime.actions import subschemas
from perdure.runtime.actions.arguments import read_arguments
from tests.runtime.output.reading import json_values

TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
OBJECT, ARRAY = {"type": "object"}, {"type": "array"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def having(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def read(written, schema):
    """As text, because Python holds that 1 == True."""
    return json.dumps(read_arguments(json.dumps(written), validation.check_schema(schema)))


TAGGED = {
    "oneOf": [
        having("kind", kind={"const": "count"}, value=INTEGER, note=TEXT),
        having("kind", kind={"const": "label"}, value=TEXT, note=TEXT | {"nullable": True}),
    ]
}


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (OBJECT, '{"a": "1"}', {"a": "1"}),
        (ARRAY, '["x"]', ["x"]),
        (INTEGER, "-5", -5),
        ({"type": "number"}, "2.50", 2.5),
        ({"type": "boolean"}, "false", False),
        ({"type": "boolean"}, "True", True),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, NULL]}, "null", None),
        ({"anyOf": [INTEGER, NULL]}, "5", 5),
        ({"anyOf": [having(n=INTEGER, s=TEXT), NULL]}, '{"n": "1", "s": null}', {"n": 1}),
        ({"allOf": [having(n=INTEGER), having("n")]}, {"n": "1"}, {"n": 1}),
        ({"if": {"minimum": 0}, "then": INTEGER, "else": INTEGER}, "1", 1),
        (ARRAY | {"items": having(n=INTEGER)}, ['{"n": 1}', {"n": None}], [{"n": 1}, {}]),
        ({"prefixItems": [TEXT], "items": INTEGER}, ["1", "2"], ["1", 2]),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({"patternProperties": {"^n": INTEGER}}, {"n": "1", "s": "1"}, {"n": 1, "s": "1"}),
        (TAGGED, {"kind": "count", "value": "1", "note": None}, {"kind": "count", "value": 1}),
        (TAGGED, '{"kind": "label", "note": null}', {"kind": "label", "note": None}),
        (
            having(a=TEXT, b=TEXT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            {"a": None, "b": "x"},
            {"b": "x"},
        ),
    ],
)
def test_what_has_one_meaning_is_read_in_place_and_behind_a_reference(schema, written, meant):
    referring = having(x={"$ref": "#/$defs/X"}) | {"$defs": {"X": schema}}
    for whole in (having(x=schema), referring):
        assert read({"x": written}, whole) == json.dumps({"x": meant})


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (INTEGER, "007"),
        (INTEGER, "1,000"),
        (INTEGER, "1.5"),
        (INTEGER, ""),
        (INTEGER, "true"),
        (INTEGER, None),
        (INTEGER | {"maximum": 3}, "5"),
        ({"type": "number"}, "NaN"),
        ({"type": "number"}, "1e999"),
        ({"type": "boolean"}, "1"),
        ({"type": "boolean"}, "yes"),
        (TEXT, 5),
        (ARRAY, "x"),
        (ARRAY, "[" * 100 + "1" + "]" * 100),
        (ARRAY, "[" * 100_000),
        (ARRAY | {"items": TEXT}, ["a", None]),
        (OBJECT, '{"a": 1'),
        (OBJECT, '{"a": 1, "a": 2}'),
        ({"anyOf": [TEXT | {"minLength": 3}, INTEGER]}, "5"),
        ({"anyOf": [having(a=TEXT, b=INTEGER), having(a=INTEGER, b=TEXT)]}, {"a": "1", "b": "2"}),
        ({"additionalProperties": TEXT}, {"label": None}),
        (having(a=TEXT) | {"additionalProperties": False}, {"b": None}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_has_two_meanings_or_none_is_left_for_the_gate_to_refuse(schema, written):
    whole = having("x", x=schema)
    assert read({"x": written}, whole) == json.dumps({"x": written})
    assert not validation.fits(whole, {"x": written}, for_tool=True)


@pytest.mark.parametrize(
    "admitting",
    [{}, {"type": ["string", "null"]}, {"anyOf": [TEXT, NULL]}, TEXT | {"nullable": True}],
)
def test_null_is_dropped_only_where_the_schema_has_none(admitting):
    schema = having(kept=admitting, text=admitting, dropped=TEXT)
    written = {"kept": None, "text": "[1]", "dropped": None}
    assert read(written, schema) == '{"kept": null, "text": "[1]"}'


def test_a_tuple_of_an_earlier_draft_is_read():
    schema = DRAFT_7 | having(x={"items": [TEXT], "additionalItems": INTEGER})
    assert read({"x": ["1", "2"]}, schema) == '{"x": ["1", 2]}'


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (json.dumps('{"n": "1"}'), {"n": 1}),
        ("", {}),
        ('""', {}),
        ("null", {}),
        ('"prose"', "prose"),
    ],
)
def test_the_whole_may_be_encoded_twice_or_missing(text, meant):
    assert read_arguments(text, having(n=INTEGER)) == meant


class Line(BaseModel):
    kind: Literal["line"]
    sku: str
    count: int
    is_gift: bool | None


class Order(BaseModel):
    kind: Literal["order"]
    parts: list["Order | Line"]
    totals: dict[str, int]


ORDER = Order.model_json_schema()
lines = st.builds(Line, sku=st.text() | st.sampled_from(["1", "null", "{}"]))
orders = st.recursive(
    st.builds(Order, parts=st.lists(lines, max_size=2)),
    lambda children: st.builds(Order, parts=st.lists(children | lines, max_size=2)),
    max_leaves=4,
)


def quote_some(value, random):
    if isinstance(value, dict):
        value = {key: quote_some(member, random) for key, member in value.items()}
    elif isinstance(value, list):
        value = [quote_some(item, random) for item in value]
    return json.dumps(value) if not isinstance(value, str) and random.random() < 0.4 else value


@given(orders, st.randoms(use_true_random=False))
def test_any_places_written_as_text_are_read_back(order, random):
    meant = order.model_dump()
    assert read(quote_some(meant, random), ORDER) == json.dumps(meant)


members = st.sampled_from([TEXT, INTEGER, NULL, OBJECT, ARRAY, {}, TAGGED])


@given(
    st.lists(st.builds(having, a=members, b=members), min_size=1, max_size=3),
    st.dictionaries(st.sampled_from("abc"), json_values | json_values.map(json.dumps)),
)
def test_arguments_change_only_from_invalid_to_valid(branches, written):
    schema = {"anyOf": branches}
    meant = read(written, schema)
    was_changed = meant != json.dumps(written)
    became_valid = not validation.fits(schema, written) and validation.fits(
        schema, json.loads(meant)
    )
    assert was_changed == became_valid


@pytest.mark.parametrize("grow", ["deep", "wide"])
def test_the_work_grows_with_the_arguments_and_not_with_the_paths_through_unions(monkeypatch, grow):
    below = {"type": "array", "items": {"$ref": "#"}}
    schema = {"anyOf": [having(n=INTEGER, below=below), having(n=INTEGER, below=dict(below))]}
    schema = json.loads(json.dumps(schema))
    combine, combined = subschemas._combine, []
    monkeypatch.setattr(subschemas, "_combine", lambda *args: combined.append(1) or combine(*args))

    def work(size):
        written = {"below": [{"n": 1}] * size if grow == "wide" else []}
        for _ in range(size if grow == "deep" else 0):
            written = {"below": [written]}
        combined.clear()
        assert read({"n": "1"} | written, schema) == json.dumps({"n": 1} | written)
        return len(combined)

    assert work(40) <= 2.2 * work(20)
