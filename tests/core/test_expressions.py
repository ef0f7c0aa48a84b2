import pytest

from perdure.core.expressions.evaluation import ExpressionFailed, evaluate, find_names, split

NAMES = {"a": {"n": 2, "none": None, "items": [3, 1], "text": "{{ 6 * 7 }} \ud800"}}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ a.n + 1 }}", 3),
        ("{{ a.items | sort }}", [1, 3]),
        ("{{ a.none }}", None),
        ("{{ a.text }}", NAMES["a"]["text"]),
        ("{{ {'k': {'j': a.items}} }}", {"k": {"j": [3, 1]}}),
        ("{{ '}}' }}", "}}"),
        ("n={{ a.n }} {{ a.items }} {% raw %}", "n=2 [3,1] {% raw %}"),
        ("{{ a.absent | default(5) }}", 5),
        ("{{ a.absent is defined }}", False),
        ("{{ a.absent | default([1, 2]) | join }}", "12"),
        ("{{ 1 + a.items.0 * -2.5e-1 * 2 ** a.n }}", -2.0),
        ("{{ 'ab' * a.n if a.n * 2 not in [1] else 0 }}", "abab"),
        ("{{ [a] | map(attribute='absent', default=a.n * 2) | map('tojson') | list }}", ["4"]),
    ],
)
def test_one_expression_keeps_its_type_and_data_stays_data(template, value):
    assert evaluate(template, NAMES) == value


@pytest.mark.parametrize(
    "template",
    [
        "{{ a.absent }}",
        "x {{ absent }}",
        "{{ [a.absent] }}",
        "{{ a.absent > 1 }}",
        "{{ a.absent | length }}",
        "{{ a.absent * 2 }}",
        "{{ a.absent | urlencode }}",
        "{{ a.absent | tojson }}",
        "{{ [a] | map(attribute='absent') | join(', ') }}",
        "{{ [a] | map(attribute='absent') | sum }}",
    ],
)
def test_an_undefined_name_fails_and_is_named(template):
    with pytest.raises(ExpressionFailed, match="absent"):
        evaluate(template, NAMES)


@pytest.mark.parametrize(
    "expression",
    [
        "'x' * 1000000000",
        "range(99999) | map('string') | map('indent', 99999, true) | list",
        "'x' | indent(2000000000, true)",
    ],
)
def test_work_and_memory_are_bounded(expression):
    with pytest.raises(ExpressionFailed):
        evaluate("{{ " + expression + " }}", NAMES)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("[text] * 99", "only numbers and text"),
        ("99 * ([text] | list)", "only numbers and text"),
        ("range(99) | map('default', text) | list", "an argument of map"),
        ("[1] | batch(99, text)", "an argument of batch"),
        ("[1] | tojson(indent=99)", "indents by at most"),
        ("[[1]] | map('tojson', 99) | list", "takes no indent"),
        *((f"[{f'{each},' * 99}]", "reads more") for each in ("text", "a", "a.b", "range(9)")),
    ],
    ids=lambda given: given[:30],
)
def test_a_large_value_cannot_be_repeated_without_bound(expression, cause):
    text = "x" * (1 << 20)
    with pytest.raises(ExpressionFailed, match=cause):
        evaluate("{{ " + expression + " }}", {"text": text, "a": {"b": text}})


@pytest.mark.parametrize(
    "expression", ["a.items.append(9)", "a.clear()", "a.__class__", "a._value"]
)
def test_an_expression_cannot_reach_python(expression):
    with pytest.raises(ExpressionFailed):
        evaluate("{{ " + expression + " }}", NAMES)
    assert NAMES["a"]["items"] == [3, 1]


@pytest.mark.parametrize(
    "template", ["{{ 1 + }}", "{{ a", "{{ }}", "{{ a.b | uper }}", "{{ a.b is od }}"]
)
def test_a_broken_expression_is_found_before_it_runs(template):
    with pytest.raises(ValueError, match="expression"):
        split(template)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 < a.n <= 2.0", True),
        ("not a.n + 1 > 2 * a.n and 'a<' < 'b'", True),
        ("[a.n >= 3, {'k': a.items[0] > (a.items | length)}]", [False, {"k": True}]),
        ("'big' if a.absent | default(9) > 5 else 'small'", "big"),
        ("a.none is not none and a.none > 1", False),
        ("a.items | select('>', 1) | list", [3]),
    ],
)
def test_numbers_and_texts_have_an_order(expression, value):
    assert evaluate("{{ " + expression + " }}", NAMES) == value


@pytest.mark.parametrize(
    "expression", ["'-500' < 0", "a.none > 100", "a.items >= 1", "true > 0", "'5' is gt(1)"]
)
def test_values_of_different_types_have_none(expression):
    with pytest.raises(ExpressionFailed, match="cannot be ordered"):
        evaluate("{{ " + expression + " }}", NAMES)


def test_the_names_in_a_slice_are_found():
    assert find_names("{{ a[:2] ~ b.c[d:][{'k': e}.k::-1] ~ '[:]' ~ [] }}") == set("abde")
