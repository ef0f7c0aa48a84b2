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
    """A value that may not be multiplied."""

    def __init__(self, value: object) -> None:
        super().__init__("only numbers and text can be multiplied")
        self.has_null = value is None


def check_factor(value: object) -> object:
    """Return an operand of `*`, or raise NotAFactor if it is a collection or null."""
    if not isinstance(value, int | float | str):
        raise NotAFactor(value)
    return value


def check_argument(filter: str, has_more: bool, value: object) -> object:
    """Return an argument of a repeating filter, or raise ValueError if it is too large."""
    if len(str(value)) > MAX_ARGUMENT_LENGTH:
        raise ValueError(f"an argument of {filter} may have {MAX_ARGUMENT_LENGTH} characters")
    if filter == "tojson" and isinstance(value, int | float) and value > MAX_INDENT:
        raise ValueError(f"tojson indents by at most {MAX_INDENT}")
    if (filter, value, has_more) == ("map", "tojson", True):
        raise ValueError("within map, tojson takes no indent")
    return value


@cached_by_text
def add_guards(expression: str) -> str:
    """Write the guards into an expression, whose syntax must have been checked."""
    if not any(sign in expression for sign in ("*", *_REPEATING)):
        return expression
    return _rewrite_group(iter(_TOKEN.findall(expression)), None)


def _rewrite_group(tokens: Iterator[str], filter: str | None) -> str:
    """Rewrite the tokens up to and including the bracket that closes their group.

    They may be a repeating filter's arguments.
    """
    rewritten = ""
    pending: list[str] = []
    for token in tokens:
        if token in ("(", "[", "{"):
            is_repeating = token == "(" and pending[-2:-1] == ["|"] and pending[-1] in _REPEATING
            pending.append(token + _rewrite_group(tokens, pending[-1] if is_repeating else None))
        elif token in (")", "]", "}", ",", ":", "="):
            item = _guard_factors(pending)
            pending = []
            if filter and item and token != "=":
                item = f"_argument({filter!r}, {token == ','}, {item})"
            rewritten += item + token
            if token in (")", "]", "}"):
                break
        else:
            pending.append(token)
    return rewritten + _guard_factors(pending)


def _guard_factors(pending: list[str]) -> str:
    """Add a guard after each factor of a product.

    A filter binds more tightly than `*`, so one after each factor guards all of that factor.
    """
    text = ""
    previous = "*"
    in_product = False
    for token in pending:
        if token in _AFTER_FACTOR and previous not in _BEFORE_OPERAND:
            if in_product or token == "*":
                text += "|_factor"
            in_product = token == "*"
        text += token if "." in (previous, token) else f" {token}"
        previous = token
    return f"{text}|_factor" if in_product else text
