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


def strings_in(template: Json, place: str = "") -> Iterator[tuple[str, str]]:
    """Each string that holds an expression, with its place."""
    if isinstance(template, str):
        if "{{" in template:
            yield place, template
    elif isinstance(template, dict | list):
        for key, child in template.items() if isinstance(template, dict) else enumerate(template):
            yield from strings_in(child, extend(place, key))


def render(template: Json, evaluate: Callable[[str], Json]) -> tuple[Json, int]:
    """Only the definition's own strings are evaluated. What they give is data, of so many bytes."""
    size = 0

    def measured(expression: str) -> Json:
        nonlocal size
        value = evaluate(expression)
        if (size := size + len(codec.encode(value))) > MAX_VALUE_BYTES:
            raise LimitExceeded("max_value_bytes", MAX_VALUE_BYTES)
        return value

    return storable(_fill(template, measured)), size


def _fill(part: Json, evaluate: Callable[[str], Json]) -> Json:
    if isinstance(part, dict):
        return {key: _fill(child, evaluate) for key, child in part.items()}
    if isinstance(part, list):
        return [_fill(child, evaluate) for child in part]
    return evaluate(part) if isinstance(part, str) and "{{" in part else part


def storable(value: Json) -> Json:
    try:
        codec.check_storable(value)
    except ValueError as error:
        raise StepFailed(f"The value cannot be kept: {error}.") from None
    return value


def _check(template: Json) -> Json:
    for place, text in strings_in(template):
        try:
            split(text)
        except ValueError as error:
            raise ValueError(f"{place}: {error}" if place else str(error)) from None
    return template


def _or_one_expression(what: str, *types: type) -> AfterValidator:
    def check(template: Json) -> Json:
        is_expression = isinstance(_check(template), str) and is_one_expression(template)
        if type(template) not in types and not is_expression:
            raise ValueError(f"write {what}, or one {{{{ expression }}}}")
        return template

    return AfterValidator(check)


def check_keys(given: Json) -> Json:
    """One key of the state, or a list or a mapping of them."""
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
