"""Plugins' handlers, as `call` steps see them. They run as actions, with the same guarantees."""

import copy
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from perdure.core import codec
from perdure.core.codec import Json
from perdure.runtime.actions.action import ActionSpec, CallContext

CHANGES = "$changes"
"""The key under which a handler's record holds its changes, beside its `value`."""


class Change(NamedTuple):
    """What a step does to its flow. `output` is the value of `steps.KEY`."""

    op: Literal["set", "append", "unset", "emit", "publish", "output", "fields"]
    key: str
    value: Json = None

    @property
    def is_to_state(self) -> bool:
        return self.op in ("set", "append", "unset")


class StepContext:
    """What a handler reads of its flow, and the changes that it makes.

    A handler's changes are made together when it returns, and not at all if it raises.
    """

    def __init__(
        self,
        seen: dict[str, Json],
        arguments: dict[str, Json],
        call: CallContext,
        publish_now: Callable[[Json], object] | None = None,
    ) -> None:
        """A handler that takes `ctx` is given `publish_now`, and also reads its own writes."""
        self._names = seen
        self._publish_now = publish_now
        self.arguments: dict[str, Json] = copy.deepcopy(arguments)
        self.call = call
        self.changes: list[Change] = []

    @property
    def resources(self) -> Mapping[str, Any]:
        """What plugins' `resource` functions have opened in this process, by name."""
        return self.call.resources

    @cached_property
    def value(self) -> Json:
        return copy.deepcopy(self._names["value"])

    @cached_property
    def input(self) -> Json:
        return copy.deepcopy(self._names["input"])

    @cached_property
    def state(self) -> dict[str, Json]:
        """A copy, as it was when the handler began. Change it with `set`, `append` and `unset`."""
        state: dict[str, Json] = copy.deepcopy(self._names["state"])
        return state

    def set(self, key: str, value: object) -> None:
        self.changes.append(Change("set", _check_name(key), _to_json(value)))
        if self._publish_now:
            self.state[key] = _to_json(value)

    def append(self, key: str, value: object) -> None:
        self.changes.append(Change("append", _check_name(key), _to_json(value)))
        if self._publish_now:
            self.state.setdefault(key, []).append(_to_json(value))

    def unset(self, key: str) -> None:
        self.changes.append(Change("unset", _check_name(key)))
        if self._publish_now:
            self.state.pop(key, None)

    def emit(self, signal: str, value: object = None) -> None:
        self.changes.append(Change("emit", _check_name(signal), _to_json(value)))

    def publish(self, value: object) -> None:
        if self._publish_now:
            self._publish_now(_to_json(value))
        else:
            self.changes.append(Change("publish", "", _to_json(value)))


@dataclass(frozen=True)
class Handler:
    """A plugin's function for `call` steps, with the spec under which it runs."""

    spec: ActionSpec
    run: Callable[[StepContext], Awaitable[Json]]
    """Raises as an action's `Invoke` does."""
    can_stop: bool
    durable_function: Callable[..., Coroutine[Any, Any, Any]] | None = None
    """Set if it takes `ctx`. It then runs as a workflow does, and not as one action."""


def describe_missing_handler(name: str) -> str:
    return f"The handler {name!r} is not registered."


def _check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a key or a signal is named by text, not by {name!r}")
    return name


def _to_json(value: object) -> Json:
    return codec.loads_untrusted(codec.encode(value))
