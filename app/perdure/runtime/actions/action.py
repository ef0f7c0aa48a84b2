"""What an action is, and the ways in which a try can go wrong."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

from pydantic import BeforeValidator, Field

from perdure.runtime.core.codec import Json
from perdure.runtime.core.declared import Declared, Seconds
from perdure.runtime.core.expressions import ExpressionFailed, check_condition, evaluate
from perdure.runtime.core.messages import Tool
from perdure.runtime.core.records import Effect
from perdure.runtime.core.schemas import JsonSchema

DEFAULT_TIMEOUT = 30.0
DAY = 86_400.0
MAX_RESULT_BYTES = 4 << 20

ActionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
"""What every provider accepts as a tool's name."""


def _check_rule(rule: object) -> object:
    if rule not in ("always", "never"):
        if not isinstance(rule, str) or "{{" not in rule:
            raise ValueError(f"{rule!r} is not always, never or an {{{{ expression }}}}")
        check_condition(rule, ["arguments"])
    return rule


class ActionSpec(Declared):
    """The part of an action that an execution pins. It holds no address and no credential."""

    kind: Literal["http", "client", "function", "workspace"]
    description: str = ""
    parameters: JsonSchema = Field(default={"type": "object", "properties": {}})
    effect: Effect = "write"
    approval: Annotated[str, BeforeValidator(_check_rule)] = "never"
    approval_timeout: Seconds = DAY
    timeout: Seconds | None = Field(None, description="30 seconds; a day for a `client` action.")

    @property
    def is_atomic(self) -> bool:
        return self.kind == "workspace" and self.effect != "read"

    def as_tool(self, name: str) -> Tool:
        parameters = {"type": "object"} | self.parameters
        return Tool(name=name, description=self.description, parameters=parameters)

    def needs_approval(self, arguments: Json) -> bool:
        if self.approval in ("always", "never"):
            return self.approval == "always"
        try:
            return bool(evaluate(self.approval, {"arguments": arguments}))
        except ExpressionFailed:
            return True  # a rule that cannot say no says yes


@dataclass(frozen=True)
class CallContext:
    idempotency_key: str
    """The same on every try of one call, and different between calls."""
    execution_id: str
    step: str
    try_number: int = 1


class ActionFailed(Exception):
    """The action ran and said no. The model is shown the message."""


class NotSent(Exception):
    """The try never reached the action, so even a write may be tried again."""


class OutcomeUnknown(Exception):
    """The action may or may not have taken effect."""


class Invoke(Protocol):
    async def __call__(self, arguments: dict[str, Json], context: CallContext, /) -> Json:
        """One try. Raises ActionFailed, NotSent or OutcomeUnknown."""


@dataclass(frozen=True)
class Action:
    spec: ActionSpec
    invoke: Invoke | None
    """None for a `client` action, which the inbox delivers, and for a workspace's, until an
    execution binds it to its own."""
    can_stop: bool = True
    """False for what runs in a thread, and so goes on after its time-out."""
    queued: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    """For an atomic one: entered around each try, from `invoke` to the commit."""


@dataclass(frozen=True)
class Granted:
    """An action that an execution may use: as it was pinned, and as it is now."""

    pinned: ActionSpec
    current: Action | None

    @property
    def specs(self) -> list[ActionSpec]:
        """Where they differ, the stricter one wins."""
        if self.current is None or self.current.spec == self.pinned:
            return [self.pinned]
        return [self.pinned, self.current.spec]

    @property
    def is_harmless(self) -> bool:
        """Calling it changes nothing, and troubles nobody."""
        is_silent = all(s.approval == "never" and s.kind != "client" for s in self.specs)
        return self.effect == "read" and is_silent

    @property
    def effect(self) -> Effect:
        effects = {spec.effect for spec in self.specs}
        return "write" if "write" in effects else "read" if effects == {"read"} else "idempotent"


def too_large(result: bytes) -> Json:
    """Stands in for a result over the limit. The call did succeed, so it must not look failed."""
    return {
        "truncated": f"The result is larger than {MAX_RESULT_BYTES} bytes. This is its start.",
        "start": result[:16_000].decode(errors="replace"),
    }
