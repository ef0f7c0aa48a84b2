import pytest

from perdure.runtime.core.expressions import ExpressionFailed, evaluate, split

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
    "expression", ["a.items.append(9)", "a.clear()", "a.__class__", "a._value"]
)
def test_an_expression_cannot_reach_python(expression):
    with pytest.raises(ExpressionFailed):
        evaluate("{{ " + expression + " }}", NAMES)
    assert NAMES["a"]["items"] == [3, 1]


@pytest.mark.parametrize("template", ["{{ 1 + }}", "{{ a", "{{ }}"])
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
