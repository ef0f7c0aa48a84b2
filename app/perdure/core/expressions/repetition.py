"""Keeping an expression from repeating a large value many times over.

Fuel pays for what the engine builds, but a further reference to a value is nearly free, and
becomes a copy when it is handed to Python. References multiply through `*` on a list and through
the arguments of a few filters. The engine has no hook for either, so guards are written in.
"""

import re
from collections.abc import Iterator

from perdure.core.caching import cached_by_text

MAX_ARGUMENT_LENGTH = 1000
MAX_INDENT = 8
_REPEATING = ("map", "batch", "slice", "tojson")
"""Each may use an argument once for every item, or as a count of spaces."""
_TOKEN = re.compile(
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\d[\d_.]*[eE][+-]\d+|[<>=!]=|\*\*|//|\w+|\S""",
    re.DOTALL,
)
_AFTER_FACTOR = {"*", "/", "//", "%", "+", "-", "~", "==", "!=", "<", "<=", ">", ">="}
_AFTER_FACTOR |= {"in", "not", "and", "or", "if", "else"}
_BEFORE_OPERAND = {*_AFTER_FACTOR, "**", "is", "."}


class NotAFactor(ValueError):
    def __init__(self, value: object) -> None:
        super().__init__("only numbers and text can be multiplied")
        self.has_null = value is None


def factor(value: object) -> object:
    if not isinstance(value, int | float | str):
        raise NotAFactor(value)
    return value


def argument(filter: str, has_more: bool, value: object) -> object:
    if len(str(value)) > MAX_ARGUMENT_LENGTH:
        raise ValueError(f"an argument of {filter} may have {MAX_ARGUMENT_LENGTH} characters")
    if filter == "tojson" and isinstance(value, int | float) and value > MAX_INDENT:
        raise ValueError(f"tojson indents by at most {MAX_INDENT}")
    if (filter, value, has_more) == ("map", "tojson", True):
        raise ValueError("within map, tojson takes no indent")
    return value


@cached_by_text
def with_guards(expression: str) -> str:
    """The expression's syntax must have been checked."""
    if not any(sign in expression for sign in ("*", *_REPEATING)):
        return expression
    return _group(iter(_TOKEN.findall(expression)), None)


def _group(tokens: Iterator[str], filter: str | None) -> str:
    """Up to and including the bracket that closes it. It may be a repeating filter's arguments."""
    done = ""
    run = list[str]()
    for token in tokens:
        if token in ("(", "[", "{"):
            is_repeating = token == "(" and run[-2:-1] == ["|"] and run[-1] in _REPEATING
            run.append(token + _group(tokens, run[-1] if is_repeating else None))
        elif token in (")", "]", "}", ",", ":", "="):
            item = _with_factors(run)
            run = []
            if filter and item and token != "=":
                item = f"_argument({filter!r}, {token == ','}, {item})"
            done += item + token
            if token in (")", "]", "}"):
                break
        else:
            run.append(token)
    return done + _with_factors(run)


def _with_factors(run: list[str]) -> str:
    """A filter binds more tightly than `*`, so one after each factor guards all of that factor."""
    text = ""
    previous = "*"
    in_product = False
    for token in run:
        if token in _AFTER_FACTOR and previous not in _BEFORE_OPERAND:
            text += "|_factor" * (in_product or token == "*")
            in_product = token == "*"
        text += token if "." in (previous, token) else f" {token}"
        previous = token
    return text + "|_factor" * in_product
