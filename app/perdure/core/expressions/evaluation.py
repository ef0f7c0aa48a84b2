"""`{{ expressions }}` in definitions: Jinja's expression syntax, no statements, bounded by fuel.

Only definitions are evaluated. `views.py` hands data to the engine; `comparisons.py` and
`repetition.py` rewrite an expression where the engine would be too lenient.
"""

import re
from collections.abc import Mapping, Sequence, Sized
from functools import cache

import minijinja

from perdure.core import codec
from perdure.core.caching import cached_by_text
from perdure.core.codec import Json
from perdure.core.errors import Failure
from perdure.core.expressions.comparisons import Unordered, compare, rewrite_comparisons
from perdure.core.expressions.repetition import NotAFactor, add_guards, check_argument, check_factor
from perdure.core.expressions.views import AccessLog, unwrap, wrap
from perdure.core.paths import Segments, parse_path, select

FUEL = 200_000
MAX_LENGTH = 4000
MAX_TEXT = 32 << 20
_RANGE_SIZE = 4 << 20
"""What a `range` counts for as data, since it costs no fuel until it is used."""
_TOKEN = re.compile(r"""[{}]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_ORDER_TESTS = {"<": ["lt", "lessthan"], "<=": ["le"], ">": ["gt", "greaterthan"], ">=": ["ge"]}
_PLAIN_PATH = re.compile(r"[a-z_]\w*(\.[A-Za-z_]\w*|\[\d{1,9}\])*", re.ASCII)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_WORD = re.compile(r"(?<![\w.])\w+")
_NAMED = {
    "filter": re.compile(r"\|\s*(\w+)"),
    "test": re.compile(r"(?<![\w.])is\s+(?:not\s+)?(\w+)"),
}
_LENIENT = re.compile(r"\b(join|sum|tojson|pprint|urlencode|escape|e)\b")
"""Filters that take an undefined value for an empty one."""
_GUARD = re.compile(r"\b(default|d|defined|undefined|in)\b")


class ExpressionFailed(Failure):
    """An expression that could not be evaluated."""

    code = "step_failed"


def evaluate(template: str, names: Mapping[str, Json]) -> Json:
    """Evaluate a template.

    One that is a single expression keeps its type; among text, each becomes text.
    """
    parts = split(template)
    if is_one_expression(template):
        return _evaluate(parts[1], names)
    texts = []
    size = 0
    for index, part in enumerate(parts):
        texts.append(codec.as_text(_evaluate(part, names)) if index % 2 else part)
        size += len(texts[-1])
        if size > MAX_TEXT:
            raise ExpressionFailed(f"The text would have more than {MAX_TEXT} characters.")
    return "".join(texts)


@cached_by_text
def split(template: str) -> tuple[str, ...]:
    """Split a template into text and expressions in turn, with text at both ends.

    Raises ValueError.
    """
    parts: list[str] = []
    position = 0
    while (start := template.find("{{", position)) >= 0:
        end = _find_closing_braces(template, start + 2)
        expression = template[start + 2 : end].strip()
        _check_syntax(expression)
        parts += [template[position:start], expression]
        position = end + 2
    return (*parts, template[position:])


@cached_by_text
def find_names(template: str) -> frozenset[str]:
    """Return the names that a template's expressions read from outside."""
    return _find_undeclared(split(template)[1::2])


def _find_undeclared(expressions: Sequence[str]) -> frozenset[str]:
    engine = _get_engine()
    source = "".join(f"{{{{ ({_remove_slices(each)}) }}}}" for each in expressions)
    return frozenset(engine.undeclared_variables_in_str(source) - set(engine.globals))


def check_condition(template: str, known: Sequence[str]) -> str:
    """Raise ValueError unless it is exactly one expression over the `known` names."""
    if not is_one_expression(template):
        raise ValueError(f"{template[:80]!r} is not one {{{{ expression }}}}")
    if undefined := sorted(find_names(template) - set(known)):
        raise ValueError(f"{undefined[0]!r} is undefined here; use {', '.join(known)}")
    return template


def is_one_expression(template: str) -> bool:
    parts = split(template)
    return len(parts) == 3 and not parts[0].strip() and not parts[2].strip()


@cache
def _get_engine(fuel: int = FUEL) -> minijinja.Environment:
    engine = minijinja.Environment(undefined_behavior="strict", fuel=fuel, pycompat=False)
    for stateful in ("debug", "namespace", "cycler", "joiner"):
        engine.remove_global(stateful)
    for name in ("length", "count"):
        engine.add_filter(name, _length)
    engine.add_filter("_factor", check_factor)
    engine.add_global("_argument", check_argument)
    engine.add_global("_ordered", compare)
    for symbol, tests in _ORDER_TESTS.items():
        for name in (symbol, *tests):
            engine.add_test(name, lambda left, right, symbol=symbol: compare(left, symbol, right))
    return engine


def _remove_slices(expression: str) -> str:
    """Rewrite `a[b:c]` as `a[b][c]`, since the engine overlooks the names in what is sliced."""
    parts = []
    brackets = [""]
    for character in _QUOTED.sub("''", expression):
        if character in "([{":
            brackets.append(character)
        elif character in ")]}" and len(brackets) > 1:
            brackets.pop()
        parts.append("][" if character == ":" and brackets[-1] == "[" else character)
    return re.sub(r"\[\s*\]", "[0]", "".join(parts))


def _length(value: Sized | None) -> int:
    if value is None:  # the engine's own filter would call it 0
        raise ValueError("an undefined or null value has no length")
    return len(value)


def _find_closing_braces(template: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(template, start):
        if depth == 0 and template.startswith("}}", token.start()):
            return token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    raise ValueError(f"the expression {template[start - 2 : start + 60]!r} is never closed")


def _check_syntax(expression: str) -> None:
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH} characters")
    try:
        _compile(expression)
        _find_undeclared([expression])  # compiling it alone may overlook what follows a stray sign
    except minijinja.TemplateError as error:
        raise ValueError(f"broken expression {expression!r}: {_describe_error(error)}") from None
    for kind, pattern in _NAMED.items():
        for name in pattern.findall(_QUOTED.sub("''", expression)):
            if not _get_engine().eval_expr(f"name is {kind}", name=name):
                raise ValueError(f"broken expression {expression!r}: there is no {kind} {name!r}")


def _compile(expression: str) -> None:
    try:
        _get_engine(fuel=0).eval_expr(expression)  # with no fuel, nothing of it runs
    except minijinja.TemplateError as error:
        if error.kind in ("SyntaxError", "BadEscape"):
            raise


def _evaluate(expression: str, names: Mapping[str, Json]) -> Json:
    if _PLAIN_PATH.fullmatch(expression):  # most are, and this way no string is re-encoded
        for _, found in select(dict(names), parse_path(expression)):
            return found
    absent = sorted(find_names(f"{{{{ {expression} }}}}") - names.keys())
    access_log = AccessLog(absent)
    try:
        return _run(expression, names, access_log)
    except minijinja.TemplateError as error:
        raise ExpressionFailed(f"In {{{{ {expression} }}}}: {_describe_error(error)}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        is_miss = isinstance(error, Unordered | NotAFactor) and error.has_null and access_log.misses
        cause = f"`{access_log.misses[-1]}` is undefined" if is_miss else error
        raise ExpressionFailed(f"In {{{{ {expression} }}}}: {cause}.") from None


def _run(expression: str, names: Mapping[str, Json], access_log: AccessLog) -> Json:
    engine = _get_engine()
    misses = access_log.misses
    guarded = add_guards(rewrite_comparisons(expression))
    views = {name: wrap(value, name, access_log) for name, value in names.items()}
    sizes = {name: len(value) for name, value in names.items() if isinstance(value, str)}
    sizes["range"] = _RANGE_SIZE
    access_log.charge(sum(sizes.get(word, 0) for word in _WORD.findall(expression)))
    nulls: list[Segments] = []
    result = unwrap(engine.eval_expr(guarded, **views), (), nulls)
    access_log.charge(0)  # the engine takes a view's error for an undefined value
    if misses and _LENIENT.search(expression) and not _GUARD.search(expression):
        raise ValueError(f"`{misses[-1]}` is undefined")
    # The engine hands an undefined value back as None, so ask it which of the two each one is.
    for null_path in nulls[:100]:
        index = "".join(f"[{codec.dumps(segment)}]" for segment in null_path)
        access_log.size = 0
        if engine.eval_expr(f"({guarded}){index} is undefined", **views):
            raise ValueError(f"`{misses[-1] if misses else expression}` is undefined")
    codec.check_storable(result)
    return result


def _describe_error(error: minijinja.TemplateError) -> str:
    if error.kind == "OutOfFuel":
        return "the expression does too much work"
    return error.message.rsplit(" (in <", 1)[0]
