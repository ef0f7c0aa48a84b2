"""JSON in a definition whose strings may hold `{{ expressions }}`."""

from collections.abc import Callable, Iterator
from typing import Annotated

from pydantic import AfterValidator

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, StepFailed
from perdure.core.expressions.evaluation import is_one_expression, split
from perdure.core.paths import extend
from perdure.runtime.flows.limits import MAX_VALUE_BYTES


def find_expression_strings(template: Json, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string that holds an expression, with its path."""
    if isinstance(template, str):
        if "{{" in template:
            yield path, template
    elif isinstance(template, dict | list):
        for key, child in template.items() if isinstance(template, dict) else enumerate(template):
            yield from find_expression_strings(child, extend(path, key))


def render(template: Json, evaluate: Callable[[str], Json]) -> tuple[Json, int]:
    """Fill in a template, and return the value and how many bytes its expressions gave.

    Only the definition's own strings are evaluated. What they give is data.
    """
    size = 0

    def evaluate_and_measure(expression: str) -> Json:
        nonlocal size
        value = evaluate(expression)
        size += len(codec.encode(value))
        if size > MAX_VALUE_BYTES:
            raise LimitExceeded("max_value_bytes", MAX_VALUE_BYTES)
        return value

    return require_storable(_fill(template, evaluate_and_measure)), size


def _fill(part: Json, evaluate: Callable[[str], Json]) -> Json:
    if isinstance(part, dict):
        return {key: _fill(child, evaluate) for key, child in part.items()}
    if isinstance(part, list):
        return [_fill(child, evaluate) for child in part]
    return evaluate(part) if isinstance(part, str) and "{{" in part else part


def require_storable(value: Json) -> Json:
    """Return the value, or raise StepFailed if it could not be stored and read back."""
    try:
        codec.check_storable(value)
    except ValueError as error:
        raise StepFailed(f"The value cannot be kept: {error}.") from None
    return value


def _check(template: Json) -> Json:
    for path, text in find_expression_strings(template):
        try:
            split(text)
        except ValueError as error:
            raise ValueError(f"{path}: {error}" if path else str(error)) from None
    return template


def _or_one_expression(what: str, *types: type) -> AfterValidator:
    def check(template: Json) -> Json:
        is_expression = isinstance(_check(template), str) and is_one_expression(template)
        if type(template) not in types and not is_expression:
            raise ValueError(f"write {what}, or one {{{{ expression }}}}")
        return template

    return AfterValidator(check)


def check_keys(given: Json) -> Json:
    """Refuse an expression in a key of the state, or in a list or a mapping of keys."""
    for key in [given] if isinstance(given, str) else given:
        if "{{" in key:
            raise ValueError(f"the key {key!r} would not be evaluated; only values are")
    return given


Template = Annotated[Json, AfterValidator(_check)]
StateTemplate = Annotated[dict[str, Template], AfterValidator(check_keys)]
TextTemplate = Annotated[str, AfterValidator(_check)]
Condition = Annotated[Json, _or_one_expression("true, false", bool)]
NumberTemplate = Annotated[Json, _or_one_expression("a number", int, float)]
ListTemplate = Annotated[Json, _or_one_expression("a list", list)]
ObjectTemplate = Annotated[Json, _or_one_expression("a mapping", dict)]
