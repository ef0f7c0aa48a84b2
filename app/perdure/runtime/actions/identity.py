"""Whom an execution acts for, and putting that into headers and arguments.

The caller sets it when it creates the execution. No model is shown it, and none can change it.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote, quote_plus

from pydantic import AfterValidator, Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.expressions.evaluation import (
    ExpressionFailed,
    evaluate,
    find_names,
    is_one_expression,
    split,
)
from perdure.core.redaction import MIN_ECHO, scrub

PUBLIC_NAMES = ("user", "context")
"""The names whose values may be journaled."""
NAMES = (*PUBLIC_NAMES, "secrets")
LoadSecrets = Callable[[], Awaitable[Mapping[str, str]]]


def reads_identity(text: str, names: Collection[str] = NAMES) -> bool:
    """Tell whether the text has expressions, all over these names. Any other is plain text."""
    with suppress(ValueError):
        used = find_names(text) if "{{" in text else frozenset()
        return bool(used) and used <= set(names)
    return False


def _check_bindings(bindings: dict[str, Json]) -> dict[str, Json]:
    for name, value in bindings.items():
        if isinstance(value, str) and (unknown := sorted(find_names(value) - set(NAMES))):
            raise ValueError(f"{name}: {unknown[0]!r} is undefined here; use {', '.join(NAMES)}")
        if not isinstance(value, str) and "{{" in codec.dumps(value):
            raise ValueError(f"{name}: write the whole value as one {{{{ expression }}}}")
    return bindings


Bindings = Annotated[
    dict[str, Json], AfterValidator(_check_bindings), Field(exclude_if=lambda given: not given)
]
"""Arguments by name, each a constant or a template over `user`, `context` and `secrets`."""


class Identity:
    """An execution's `user`, `context` and `secrets`."""

    def __init__(
        self,
        user: str | None = None,
        context: Mapping[str, Json] | None = None,
        load_secrets: LoadSecrets | None = None,
    ) -> None:
        self.user = user
        self._context = codec.dumps(context) if context else "{}"
        self.secrets: Mapping[str, str] = {}
        self._load_secrets = load_secrets
        self._echoes: list[str] = []

    @property
    def context(self) -> dict[str, Json]:
        """A copy, which its reader may change."""
        copy: dict[str, Json] = codec.loads(self._context)
        return copy

    @property
    def names(self) -> dict[str, Json]:
        """The names that a rule's expression sees."""
        return {"user": self.user, "context": self.context, "secrets": dict(self.secrets)}

    async def refresh(self) -> None:
        """Read the secrets again, since they may have been renewed."""
        if self._load_secrets:
            self.secrets = await self._load_secrets()
            forms = {
                form
                for secret in self.secrets.values()
                for form in (secret, quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1])
                if len(secret) >= MIN_ECHO
            }
            self._echoes = sorted(forms.union(self._echoes), key=len, reverse=True)

    def redact(self, value: Json) -> Json:
        """Return the value without any echo of a secret."""
        return scrub(value, self._echoes, with_keys=True) if self._echoes else value

    def fill(self, template: str, *, may_be_empty: bool = True) -> Json:
        """Evaluate a template. Raises ExpressionFailed if any part is undefined or null."""
        values = [self._evaluate(expression) for expression in split(template)[1::2]]
        if not may_be_empty and not all(codec.as_text(value).strip("/ ") for value in values):
            raise ExpressionFailed(f"In {template}: a value is empty.")
        if is_one_expression(template):
            return values[0]
        parts = list(split(template))
        parts[1::2] = map(codec.as_text, values)
        return "".join(parts)

    def fill_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Fill in the headers that have expressions. Raises ExpressionFailed."""
        filled = dict(headers)
        for name, template in headers.items():
            if reads_identity(template):
                text = codec.as_text(self.fill(template))
                # A receiver strips spaces, which would make one value pass for another.
                if not text.isprintable() or text != text.strip():
                    raise ExpressionFailed(
                        f"The header {name} would hold a control character, or a space at its end."
                    )
                filled[name] = text
        return filled

    def _evaluate(self, expression: str) -> Json:
        try:
            value = evaluate(f"{{{{ {expression} }}}}", self.names)
        except ExpressionFailed as error:
            raise ExpressionFailed(self.redact(error.message)) from None
        if value is None:
            raise ExpressionFailed(f"In {{{{ {expression} }}}}: this execution has no such value.")
        return value
