"""`{{ expressions }}` in definitions: Jinja's expression syntax, no statements, bounded by fuel.

Only definitions are evaluated. Data is handed to the engine behind read-only views, so an
expression can neither change it nor reach a Python method through it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import cache, lru_cache

import minijinja

from perdure.runtime.core import codec
from perdure.runtime.core.codec import Json
from perdure.runtime.core.errors import Failure
from perdure.runtime.core.ordering import Unordered, ordered, with_strict_order
from perdure.runtime.core.paths import Segments, extend, parse_path, select

FUEL = 200_000
MAX_LENGTH = 4000
MAX_TEXT = 32 << 20
_TOKEN = re.compile(r"""[{}]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", re.DOTALL)
_ORDER_TESTS = {"<": ["lt", "lessthan"], "<=": ["le"], ">": ["gt", "greaterthan"], ">=": ["ge"]}
_PLAIN_PATH = re.compile(r"[a-z_]\w*(\.[A-Za-z_]\w*|\[\d{1,9}\])*", re.ASCII)


class ExpressionFailed(Failure):
    code = "step_failed"


def evaluate(template: str, names: Mapping[str, Json]) -> Json:
    """A string that is one expression keeps its type; among text, each becomes text."""
    parts = split(template)
    if is_one_expression(template):
        return _evaluate(parts[1], names)
    texts, size = [], 0
    for index, part in enumerate(parts):
        texts.append(codec.as_text(_evaluate(part, names)) if index % 2 else part)
        if (size := size + len(texts[-1])) > MAX_TEXT:
            raise ExpressionFailed(f"The text would have more than {MAX_TEXT} characters.")
    return "".join(texts)


@lru_cache(maxsize=4096)
def split(template: str) -> tuple[str, ...]:
    """Text and expressions in turn, starting and ending with text. Raises ValueError."""
    parts: list[str] = []
    position = 0
    while (start := template.find("{{", position)) >= 0:
        end = _closing_braces(template, start + 2)
        expression = template[start + 2 : end].strip()
        _check_syntax(expression)
        parts += [template[position:start], expression]
        position = end + 2
    return (*parts, template[position:])


@lru_cache(maxsize=4096)
def names_in(template: str) -> frozenset[str]:
    """The names that its expressions read from outside."""
    engine = _engine()
    source = "".join(f"{{{{ ({expression}) }}}}" for expression in split(template)[1::2])
    return frozenset(engine.undeclared_variables_in_str(source) - set(engine.globals))


def check_condition(template: str, known: Sequence[str]) -> str:
    """Raise ValueError unless it is exactly one expression over the `known` names."""
    if not is_one_expression(template):
        raise ValueError(f"{template[:80]!r} is not one {{{{ expression }}}}")
    if strangers := sorted(names_in(template) - set(known)):
        raise ValueError(f"{strangers[0]!r} is undefined here; use {', '.join(known)}")
    return template


def is_one_expression(template: str) -> bool:
    parts = split(template)
    return len(parts) == 3 and not parts[0].strip() and not parts[2].strip()


@cache
def _engine() -> minijinja.Environment:
    engine = minijinja.Environment(undefined_behavior="strict", fuel=FUEL, pycompat=False)
    for stateful in ("debug", "namespace", "cycler", "joiner"):
        engine.remove_global(stateful)
    for name in ("length", "count"):
        engine.add_filter(name, _length)
    engine.add_global("_ordered", ordered)
    for symbol, tests in _ORDER_TESTS.items():
        for name in (symbol, *tests):
            engine.add_test(name, lambda left, right, symbol=symbol: ordered(left, symbol, right))
    return engine


def _length(value: Sized | None) -> int:
    if value is None:  # the engine's own filter would call it 0
        raise ValueError("an undefined or null value has no length")
    return len(value)


def _closing_braces(template: str, start: int) -> int:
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
        _engine().eval_expr(expression)
    except minijinja.TemplateError as error:
        if error.kind in ("SyntaxError", "BadEscape", "UnknownFilter", "UnknownTest"):
            raise ValueError(f"broken expression {expression!r}: {_cause(error)}") from None
    except ValueError:
        pass  # from one of our own filters or tests, so the syntax is sound


def _evaluate(expression: str, names: Mapping[str, Json]) -> Json:
    if _PLAIN_PATH.fullmatch(expression):  # most are, and this way no string is re-encoded
        for _, found in select(dict(names), parse_path(expression)):
            return found
    engine, misses = _engine(), sorted(names_in(f"{{{{ {expression} }}}}") - names.keys())
    views = {name: _view(value, name, misses) for name, value in names.items()}
    nulls: list[Segments] = []
    try:
        result = _unwrap(engine.eval_expr(with_strict_order(expression), **views), (), nulls)
        # The engine hands an undefined value back as None, so ask it which of the two each one is.
        for place in nulls[:100]:
            index = "".join(f"[{codec.dumps(segment)}]" for segment in place)
            if engine.eval_expr(f"({expression}){index} is undefined", **views):
                raise ValueError(f"`{misses[-1] if misses else expression}` is undefined")
        codec.check_storable(result)
    except minijinja.TemplateError as error:
        raise ExpressionFailed(f"In {{{{ {expression} }}}}: {_cause(error)}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        is_miss = isinstance(error, Unordered) and error.has_null and misses
        cause = f"`{misses[-1]}` is undefined" if is_miss else error
        raise ExpressionFailed(f"In {{{{ {expression} }}}}: {cause}.") from None
    return result


def _cause(error: minijinja.TemplateError) -> str:
    if error.kind == "OutOfFuel":
        return "the expression does too much work"
    return error.message.rsplit(" (in <", 1)[0]


class _View:
    __slots__ = ("_misses", "_path", "_value")

    def __init__(self, value: Json, path: str, misses: list[str]) -> None:
        self._value, self._path, self._misses = value, path, misses

    def __len__(self) -> int:
        return len(self._value)

    def __str__(self) -> str:
        return codec.dumps(self._value)

    __repr__ = __str__

    def __getitem__(self, key: str | int) -> object:
        path = extend(self._path, key if isinstance(key, str | int) else str(key))
        try:
            return _view(self._value[key], path, self._misses)
        except (LookupError, TypeError):
            self._misses.append(path)
            raise KeyError(key) from None


@Mapping.register
class _MapView(_View):
    __slots__ = ()

    def __iter__(self) -> Iterator[str]:
        yield from self._value

    def items(self) -> list[tuple[str, object]]:
        """The engine knows a map by this method."""
        return [(key, self[key]) for key in self]


@Sequence.register
class _ListView(_View):
    __slots__ = ()

    def __iter__(self) -> Iterator[object]:
        return (self[index] for index in range(len(self)))


def _view(value: Json, path: str, misses: list[str]) -> object:
    if isinstance(value, dict):
        return _MapView(value, path, misses)
    return _ListView(value, path, misses) if isinstance(value, list) else value


def _unwrap(value: object, at: Segments, nulls: list[Segments]) -> Json:
    match value:
        case _View():
            return value._value
        case dict():
            return {str(k): _unwrap(v, (*at, k), nulls) for k, v in value.items()}
        case list() | tuple():
            return [_unwrap(item, (*at, index), nulls) for index, item in enumerate(value)]
        case str():
            return str.__str__(value)
        case bool() | int() | float():
            return value
        case None:
            nulls.append(at)
            return None
    raise ValueError("the result is not a JSON value")
