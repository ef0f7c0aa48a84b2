"""Making `<` and its kin fail on values of different types.

MiniJinja orders any two values, so to it `"500" < 0` is simply false, and an approval rule would
let the call through. It has no hook for operators, so they are rewritten as calls of `compare`.
"""

import operator
import re
from collections.abc import Iterator

from perdure.core.caching import cached_by_text

OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[<>=!]=|\.?\w+|\s+|.""", re.DOTALL)
_LOOSER = frozenset({"and", "or", "if", "else", ",", ":", "="})
"""What binds less tightly than a comparison. So does a leading `not`."""
_KINDS = {int: "a number", float: "a number", str: "text", bool: "a boolean", type(None): "null"}


class Unordered(ValueError):
    """A comparison of two values that have no order."""

    def __init__(self, left: object, right: object) -> None:
        one, other = (_KINDS.get(type(side), "a collection") for side in (left, right))
        super().__init__(f"{one} cannot be ordered against {other}")
        self.has_null = left is None or right is None


def compare(left: object, *rest: object) -> bool:
    """Evaluate a chain of comparisons, as in `compare(1, "<", n, "<=", 9)`."""
    for symbol, right in zip(rest[::2], rest[1::2], strict=True):
        if {_KINDS.get(type(left)), _KINDS.get(type(right))} not in ({"a number"}, {"text"}):
            raise Unordered(left, right)
        if not OPERATORS[str(symbol)](left, right):  # type: ignore[arg-type]
            return False
        left = right
    return True


@cached_by_text
def rewrite_comparisons(expression: str) -> str:
    """Rewrite each comparison as a call. The expression's syntax must have been checked."""
    has_order = "<" in expression or ">" in expression
    return _rewrite_group(iter(_TOKEN.findall(expression))) if has_order else expression


def _rewrite_group(tokens: Iterator[str]) -> str:
    """Rewrite the tokens up to and including the bracket that closes their group."""
    rewritten = ""
    pending: list[str] = []
    for token in tokens:
        if token in ("(", "[", "{"):
            pending.append(token + _rewrite_group(tokens))
        elif token in (")", "]", "}"):
            return rewritten + _rewrite_comparison(pending) + token
        elif token in _LOOSER or (token == "not" and not "".join(pending).strip()):
            rewritten = rewritten + _rewrite_comparison(pending) + token
            pending = []
        else:
            pending.append(token)
    return rewritten + _rewrite_comparison(pending)


def _rewrite_comparison(pending: list[str]) -> str:
    if OPERATORS.keys().isdisjoint(pending):
        return "".join(pending)
    arguments = "".join(f", {token!r}, " if token in OPERATORS else token for token in pending)
    return f" _ordered({arguments}) "
