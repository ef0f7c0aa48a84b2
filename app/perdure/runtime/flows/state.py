"""Changing a flow's state in time that does not grow with it."""

from collections.abc import Iterable

from perdure.core import codec
from perdure.core.codec import Json
from perdure.core.errors import LimitExceeded, StepFailed
from perdure.runtime.actions.handlers import Change
from perdure.runtime.flows.limits import MAX_STATE_BYTES


class FlowState:
    """A flow's state, and its size.

    Values are shared freely, so none is ever changed, except a list that nobody has seen.
    """

    def __init__(self, values: dict[str, Json]) -> None:
        self._values = values
        self._sizes = {key: _measure(key) + _measure(value) for key, value in values.items()}
        self._total = sum(self._sizes.values())
        self._unshared: set[str] = set()

    def peek(self) -> dict[str, Json]:
        """Return the values. Call `mark_shared` before keeping any list or mapping from it."""
        return dict(self._values)

    def mark_shared(self) -> None:
        """Note that its lists may be held elsewhere, so that an append has to copy them."""
        self._unshared.clear()

    def copy_with(self, changes: Iterable[Change]) -> "FlowState":
        """Return a copy with these changes applied. Raises a Failure."""
        self.mark_shared()
        other = FlowState({})
        other._values = self.peek()
        other._sizes = dict(self._sizes)
        other._total = self._total
        for change in changes:
            if change.is_to_state:
                other.apply(change)
        return other

    def apply(self, change: Change) -> None:
        """Set, append to or unset one key. Raises a Failure."""
        op, key, value = change
        size = 0
        if op == "unset":
            self._values.pop(key, None)
        elif op == "set":
            self._values[key] = value
            size = _measure(key) + _measure(value)
        else:
            size = self._append(key, value)
        if op != "append":
            self._unshared.discard(key)
        self._total += size - self._sizes.pop(key, 0)
        if size:
            self._sizes[key] = size
        if self._total > MAX_STATE_BYTES:
            raise LimitExceeded("max_state_bytes", MAX_STATE_BYTES)

    def _append(self, key: str, value: Json) -> int:
        items = self._values.get(key, [])
        if not isinstance(items, list):
            raise StepFailed(f"Cannot append to `state.{key}`, which is not a list.")
        if key not in self._unshared:
            items = list(items)
            self._values[key] = items
            self._unshared.add(key)
        items.append(value)
        earlier = self._sizes[key] + 1 if len(items) > 1 else _measure(key) + len("[]")
        return earlier + _measure(value)


def _measure(value: Json) -> int:
    return len(codec.encode(value))
