"""Guards: plugins' functions that pass, change or block the text that goes in and out.

A guard that cannot give an answer blocks the text. `agent/guarded_stream.py` holds an answer back
until its guards have passed it.
"""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic import Field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import Failure, Refusal
from perdure.core.events import GuardActed
from perdure.core.models import Name, StrictModel
from perdure.runtime.actions.functions import call_function
from perdure.runtime.actions.identity import Identity
from perdure.runtime.durable.run import Run

log = logging.getLogger(__name__)

GuardPoint = Literal["input", "results", "output"]
Piece = Literal["sentence", "line"]
AskModel = Callable[[str, Mapping[str, Any]], Awaitable[Any]]
"""Runs an agent with those fields under a journal prefix, and returns its data or its text."""
OUTPUT_STEP = "guards/output"
MIN_GUARDED_NUMBER = 10**8
"""A number this long may be an id or a card, so its digits are guarded as text."""


class Blocked(Exception):
    """Raised by a guard to refuse a text. The execution fails as `guard_blocked`."""


class GuardBlocked(Failure):
    """A text that a guard refused."""

    code = "guard_blocked"


class GuardFailed(Failure):
    """A text that was held back because a guard broke, timed out or is gone."""

    code = "guard_failed"


class GuardSpec(StrictModel):
    """The names of the guards that an execution runs, each list in order."""

    input: list[Name] = Field(default_factory=list, max_length=20)
    results: list[Name] = Field(default_factory=list, max_length=20, description="Of actions.")
    output: list[Name] = Field(default_factory=list, max_length=20)

    def join(self, other: "GuardSpec") -> "GuardSpec":
        """Return these guards, followed by those that only the other has."""
        return GuardSpec(
            **{
                point: list(dict.fromkeys([*names, *getattr(other, point)]))
                for point, names in vars(self).items()
            }
        )


@dataclass(frozen=True)
class GuardContext:
    """What a guard is told, if it takes a second parameter."""

    point: GuardPoint
    execution_id: str
    user: str | None
    context: dict[str, Json]
    _ask: Callable[[Mapping[str, Any]], Awaitable[Any]] | None = field(default=None, repr=False)

    async def ask(self, **fields: Any) -> Any:
        """Ask a model, within the execution's budget, and return its data or its text.

        The fields are a request's, such as `model`, `instruct`, `input` and `output`.
        """
        if self._ask is None:
            raise GuardFailed("A guard cannot ask a model about a piece or a published value.")
        return await self._ask(fields)


@dataclass(frozen=True)
class Guard:
    """A plugin's guard."""

    function: Callable[..., object]
    takes_context: bool
    timeout: float
    streams: Piece | None
    """The pieces in which it can judge an answer. With None, it needs the whole."""


class Guards:
    """The guards of one execution."""

    def __init__(
        self,
        run: Run,
        spec: GuardSpec,
        registered: Mapping[str, Guard],
        identity: Identity,
        ask_model: AskModel,
    ) -> None:
        self.spec = spec
        self._run = run
        self._registered = registered
        self._identity = identity
        self._ask_model = ask_model
        self._answers: dict[str, Any] = {}

    @property
    def output_piece(self) -> Piece | None:
        """The smallest piece of an answer that every output guard can judge."""
        guards = map(self._registered.get, self.spec.output)
        pieces = {guard.streams if guard else None for guard in guards}
        if None in pieces:
            return None
        return "line" if "line" in pieces else "sentence"

    async def check(self, point: GuardPoint, step: str, value: Json) -> Json:
        """Return the value as the guards pass it, as a step of its own. Raises a Failure."""

        async def find_change() -> Json:
            passed = await self.apply(point, step, value)
            return {} if passed == value else {"changed": passed}

        if not getattr(self.spec, point):
            return value
        return (await self._run.step(step, find_change)).get("changed", value)

    async def apply(
        self, point: GuardPoint, step: str, value: Json, *, may_ask: bool = True
    ) -> Json:
        """Pass each text in the value through the guards, within a step that journals it."""
        for name in getattr(self.spec, point):
            context = GuardContext(
                point,
                self._run.journal.execution_id,
                self._identity.user,
                self._identity.context,
                partial(self._ask, step) if may_ask else None,
            )
            acted = partial(GuardActed, step=step, guard=name, point=point)
            try:
                passed = await _map_texts(value, partial(self._call, name, context), {})
            except (GuardBlocked, GuardFailed):
                self._run.journal.emit(acted(verdict="blocked"))
                raise
            if passed != value:
                self._run.journal.emit(acted(verdict="changed"))
            value = passed
        return value

    async def _call(self, name: str, context: GuardContext, text: str) -> str:
        guard = self._registered.get(name)
        if guard is None:
            raise GuardFailed(f"The guard {name} is no longer registered.")
        arguments = [text, context] if guard.takes_context else [text]
        try:
            async with asyncio.timeout(guard.timeout):
                passed = await call_function(guard.function, *arguments)
        except Blocked as blocked:
            reason = f": {str(blocked)[:500]}" if str(blocked) else "."
            raise GuardBlocked(f"The guard {name} blocked the {context.point}{reason}") from None
        except Failure:
            raise
        except Refusal as refusal:
            raise GuardFailed(f"The guard {name} cannot ask that: {refusal.message}") from None
        except Exception as error:  # whose message may quote the text
            log.warning("The guard %s raised %s", name, type(error).__name__)
            raise GuardFailed(f"The guard {name} raised {type(error).__name__}.") from None
        if not isinstance(passed, str):
            raise GuardFailed(f"The guard {name} returned {type(passed).__name__}, not the text.")
        return passed

    async def _ask(self, step: str, fields: Mapping[str, Any]) -> Any:
        """Name the request by what it asks, so that no replay takes it for another's answer."""
        digest = hashlib.sha256(repr(sorted(fields.items())).encode(errors="replace")).hexdigest()
        prefix = f"{step}/@ask/{digest[:16]}/"
        if prefix not in self._answers:
            self._answers[prefix] = await self._ask_model(prefix, fields)
        return self._answers[prefix]


async def select_publishable(guards: Guards | None, step: str, value: Json) -> list[Json]:
    """Return a published value as the output guards pass it, or nothing if they do not."""
    if guards is None:
        return [value]
    try:
        return [await guards.apply("output", step, value, may_ask=False)]
    except (GuardBlocked, GuardFailed):
        return []


async def _map_texts(
    value: Json, change: Callable[[str], Awaitable[str]], known: dict[str, str]
) -> Json:
    if isinstance(value, dict):
        return {key: await _map_texts(child, change, known) for key, child in value.items()}
    if isinstance(value, list):
        return [await _map_texts(child, change, known) for child in value]
    is_long_number = isinstance(value, int) and abs(value) >= MIN_GUARDED_NUMBER
    if not (is_long_number or (isinstance(value, str) and value.strip())):
        return value
    text = codec.as_text(value)
    if text not in known:
        known[text] = await change(text)
    return value if known[text] == text else known[text]
