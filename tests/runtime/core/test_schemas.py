import copy
from datetime import datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from perdure.runtime.core.nullable import expand_nullable
from perdure.runtime.core.schemas import fits, violations

TEXT, NULLABLE = {"type": "string"}, {"nullable": True}
REFERENCE = {"$ref": "#/$defs/Text"}


@pytest.mark.parametrize(
    "schema",
    [
        TEXT,
        {"type": ["string", "array"]},
        TEXT | {"enum": ["a"]},
        {"const": "a"},
        REFERENCE,
        {"allOf": [REFERENCE]},
        {"anyOf": [REFERENCE, {"type": "array"}]},
        TEXT | {"oneOf": [{"minLength": 1}, {"minLength": 2}]},
    ],
)
def test_nullable_admits_null_and_nothing_else(schema):
    def check(value, **more):
        whole = {"items": {"properties": {"default": schema | more}}, "$defs": {"Text": TEXT}}
        return fits(whole, [{"default": value}])

    assert [check(value, nullable=True) for value in (None, "a", 1)] == [True, True, False]
    assert not check(None)
    assert not check(None, nullable=False)


def test_references_into_a_nullable_union_and_into_components_still_lead_there():
    schema = {
        "properties": {
            "a/b": {"anyOf": [TEXT, {"type": "integer"}]} | NULLABLE,
            "number": {"$ref": "#/properties/a~1b/anyOf/1"},
            "either": {"$ref": "#/properties/a~1b/anyOf/1"} | NULLABLE,
            "name": {"$ref": "#/components/schemas/Name"},
        },
        "components": {"schemas": {"Name": TEXT | NULLABLE}},
    }
    assert fits(schema, {"a/b": None, "number": 1, "either": None, "name": None})
    assert violations(schema, {"number": None}) == ['number: null is not of type "integer"']
    assert fits(schema, {"either": 1, "name": None})
    assert not fits(schema, {"either": "a"})


def test_data_that_looks_like_the_keyword_is_left_alone_and_so_is_the_original():
    schema = {"properties": {"nullable": True, "a": {"const": NULLABLE}, "b": TEXT | NULLABLE}}
    original = copy.deepcopy(schema)
    expected = schema["properties"] | {"b": {"type": ["string", "null"]}}
    assert (expand_nullable(schema), schema) == ({"properties": expected}, original)


def test_what_fits_by_the_standard_still_fits():
    assert fits({"oneOf": [TEXT | NULLABLE, {"type": "null"}]}, None)
    local = {"oneOf": [{"format": "time"}, {"pattern": r"^\d\d:\d\d$"}]}
    assert fits(local, "09:30", for_tool=True)


@pytest.mark.parametrize(
    ("format", "text", "is_taken"),
    [
        ("date-time", "2027-03-02T09:30:00", True),
        ("date-time", "2027-03-02 09:30", True),
        ("date-time", "2027-03-02T09:30+01:00", True),
        ("date-time", "2027-02-30T09:30:00", False),
        ("date-time", "2027-03-02", False),
        ("date-time", "tomorrow", False),
        ("time", "09:30", True),
        ("time", "24:30:00", False),
        ("time", "09:30:00\n", False),
        ("duration", "PT1H0.5S", True),
        ("duration", "PT", False),
        ("duration", "1 hour", False),
    ],
)
def test_only_a_tool_takes_more_times_than_rfc_3339(format, text, is_taken):
    assert (not violations({"format": format}, text, for_tool=True)) == is_taken
    assert violations({"format": format}, text)


@given(st.one_of(map(st.from_type, (datetime, time, timedelta))))
def test_a_tool_takes_every_time_that_pydantic_writes(value):
    adapter = TypeAdapter(type(value))
    assert fits(adapter.json_schema(), adapter.dump_python(value, mode="json"), for_tool=True)
