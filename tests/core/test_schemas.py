"""Explaining a violation, and what that may cost."""

from typing import Annotated, Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from perdure.core.schemas import validation, violations
from perdure.core.schemas.patterns import share_pattern_budget

NODE = {"$ref": "#/$defs/node"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TEXT = {"type": "string"}


class Number(BaseModel):
    kind: Literal["number"]
    value: int


class Sum(BaseModel):
    model_config = ConfigDict(extra="forbid")
    left: "Term"
    right: "Term | None" = None
    kind: Literal["sum"]


class Product(Sum):
    kind: Literal["product"]


Term = Annotated[Number | Sum | Product, Field(discriminator="kind")]


def nested(depth, leaf, **more):
    for _ in range(depth):
        leaf = {"left": leaf} | more
    return leaf


@pytest.fixture
def looks(monkeypatch):
    """How often the library was asked to explain something."""
    asked, check = [], violations.Explainer.check

    def counted(self, failure, **options):
        asked.append(options["only_first"])
        return check(self, failure, **options)

    monkeypatch.setattr(violations.Explainer, "check", counted)
    return asked


def test_one_wrong_leaf_deep_in_a_tagged_union_is_named(looks):
    value = nested(60, {"kind": "number", "value": "1"}, kind="sum")
    [violation] = validation.find_violations(Sum.model_json_schema(), value)
    assert violation == "left." * 60 + 'value: "1" is not of type "integer"'
    assert len(looks) < 60 * 10


@pytest.mark.parametrize("word", ["anyOf", "oneOf", "allOf"])
def test_branches_that_cannot_be_told_apart_are_not_all_followed(looks, word):
    branches = [{"type": "object", "properties": {"left": NODE}, "title": t} for t in "abcd"]
    found = validation.find_violations(NODE | {"$defs": {"node": {word: branches}}}, nested(90, 1))
    assert (bool(found), len(looks) < 5000) == (True, True)


def test_of_very_many_errors_only_the_first_is_built(looks):
    found = validation.find_violations({"items": TEXT}, [1] * 100_000)
    assert (found, looks) == (['[0]: 1 is not of type "string"'], [True])
    assert len(validation.find_violations({"items": TEXT}, [1] * 50)) == 10


@pytest.mark.parametrize(
    ("schema", "value", "violation"),
    [
        (
            {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            {"a": 1, "b": 1},
            "fits more than one of the alternatives, and may fit only one",
        ),
        (
            {"$defs": {"node": {"properties": {"a": TEXT}}}, "unevaluatedProperties": False} | NODE,
            {"a": 1},
            'a: 1 is not of type "string"',
        ),
        (
            DRAFT_7 | {"items": [{"$ref": "#/definitions/a%20b"}], "definitions": {"a b": TEXT}},
            [1],
            '[0]: 1 is not of type "string"',
        ),
        (
            {"$id": "https://example.com/a", "properties": {"id": NODE}, "$defs": {"node": TEXT}},
            {"id": 1},
            'id: 1 is not of type "string"',
        ),
        (
            {"properties": {"anyOf": {"enum": [{"$ref": "x"}]}, "7": {"anyOf": [False, TEXT]}}},
            {"anyOf": {"$ref": "x"}, "7": ["\ud800"]},
            "7: fits none of the alternatives",
        ),
        ({"properties": {"a": TEXT | {"nullable": True}, "b": TEXT}}, {"a": None, "b": 1}, "b: 1 "),
    ],
)
def test_other_forms_of_schema_are_explained_too(schema, value, violation):
    [found] = validation.find_violations(schema, value)
    assert found.startswith(violation)


KEYS = st.sampled_from("ab")
VALUES = st.recursive(
    st.sampled_from([None, 1, "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)
SCHEMAS = st.recursive(
    st.sampled_from([TEXT, {"const": 1}, {"required": ["a"]}, {"items": {"$ref": "#"}}, False]),
    lambda inner: (
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=3)
        )
        | st.dictionaries(st.sampled_from(["not", "if", "then", "items", "propertyNames"]), inner)
        | st.fixed_dictionaries({"properties": st.dictionaries(KEYS, inner)})
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(SCHEMAS, VALUES)
def test_there_is_a_violation_exactly_when_the_library_finds_one(schema, value):
    schema = {"allOf": [schema]}
    assert bool(validation.find_violations(schema, value)) != jsonschema_rs.is_valid(schema, value)


def with_patterns(pattern, numbers):
    return {"properties": {f"p{n}": {"pattern": f"^{pattern}{n}$"} for n in numbers}}


def test_patterns_are_bounded_by_what_they_compile_to():
    assert validation.check_schema(with_patterns(r"[a-z]+\d{4}", range(500)))
    assert validation.check_schema(with_patterns(r"\p{L}{1,100}", range(4)))
    with pytest.raises(ValueError, match="give a maxLength"):
        validation.check_schema(with_patterns(r"\p{L}{1,100}", range(400)))


def test_one_request_s_schemas_share_that_bound():
    with share_pattern_budget():
        for _ in range(3):
            validation.check_schema(with_patterns(r"\p{L}{1,100}", range(3)))
        with pytest.raises(ValueError, match="patterns compile to more"):
            validation.check_schema(with_patterns(r"\p{L}{1,100}", range(3, 6)))


def test_a_check_that_would_be_quadratic_is_refused():
    schema = {"items": {"enum": [[n] for n in range(20_000)]}}
    assert validation.find_violations(schema, [[19_999]] * 10) == []
    assert "too large for this schema" in validation.find_violations(schema, [[19_999]] * 20_000)[0]
