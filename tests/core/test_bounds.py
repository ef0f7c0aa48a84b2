import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from perdure.core import codec
from perdure.core.caching import ENTRY_BYTES, cached
from perdure.core.documents import read_document
from perdure.http.protocols.ag_ui import AgUiInput
from perdure.http.protocols.chat_request import ChatRequest
from perdure.runtime.request import ExecutionRequest

TEXT = st.text('"\\,[{a', max_size=6)
VALUES = st.recursive(
    st.integers() | TEXT,
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXT, inner, min_size=1),
)


def count(value):
    children = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(children, list):
        return 1, 0
    counts = list(map(count, children))
    return 1 + sum(values for values, _ in counts), 1 + sum(lists for _, lists in counts)


@given(VALUES)
def test_values_are_counted_without_parsing(value):
    assert codec.count_values(json.dumps(value).encode()) == count(value)


def test_marks_inside_long_strings_do_not_count():
    value = ['[{,"' * 300_000, "x", ["," * 3_000_000]]
    assert codec.loads_untrusted(json.dumps(value)) == value


@pytest.mark.parametrize(("item", "cause"), [(b"[],", "arrays and objects"), (b"1,", "values")])
def test_json_that_is_too_dense_is_refused(item, cause):
    with pytest.raises(ValueError, match=cause):
        codec.loads_untrusted(b"[" + item * 2_000_001 + b"1]")


@pytest.mark.parametrize("item", ["- 1\n", "- [a,b,c]\n", "? a\n"])
def test_yaml_with_too_many_values_is_refused_before_it_is_parsed(item):
    with pytest.raises(ValueError, match="at most 50000 lines"):
        read_document(b"\t@" + item.encode() * 50_000)


MANY = [1] * 1000


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ExecutionRequest, {"history": MANY}),
        (ExecutionRequest, {"output": {"fields": {"a": "str"}, "ensure": MANY}}),
        (ExecutionRequest, {"stage_models": dict.fromkeys(map(str, range(1000)), 1)}),
        (ExecutionRequest, {"flow": {"triggers": [{"when": "start", "steps": MANY}]}}),
        (ChatRequest, {"model": "m", "messages": [{"role": "user", "content": MANY}] * 9}),
        (AgUiInput, {"threadId": "t", "runId": "r", "messages": MANY}),
    ],
)
def test_validation_stops_at_the_first_bad_item(model, data):
    with pytest.raises(ValidationError) as refusal:
        model.model_validate(data)
    assert refusal.value.error_count() <= 2


def test_a_cache_is_bounded_in_bytes():
    made = []

    @cached(2 * (100 + ENTRY_BYTES), lambda key, value: len(key))
    def make(key):
        made.append(key[0])

    for key in (
        "a" * 100,
        "b" * 100,
        "a" * 100,
        "c" * 100,
        "a" * 100,
        "b" * 100,
        *["d" * 9999] * 2,
    ):
        make(key)
    assert "".join(made) == "abcbdd"
