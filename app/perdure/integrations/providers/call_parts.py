"""Joining the pieces of a chat completion's tool calls.

Indexes and ids go missing, repeat and change, names come in halves, and whole calls come again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.providers.braces import Braces
from perdure.integrations.providers.draft import DraftCall


@dataclass
class _Call(DraftCall):
    origin: object = field(default_factory=object)
    """Equal for calls that the server labelled as the same one."""
    braces: Braces = field(default_factory=Braces)

    @property
    def value(self) -> Json:
        text = "".join(self.arguments)
        try:
            return codec.loads(text or "{}")
        except ValueError:
            return text


class CallJoiner:
    def __init__(self, offered: Sequence[str]) -> None:
        self._offered = offered
        self._calls: list[_Call] = []
        self._by_index: dict[Json, _Call] = {}

    def add(self, part: dict[str, Json]) -> None:
        function = part.get("function") or {}
        id = str(part.get("id") or "")
        name = function.get("name") or ""
        index = part.get("index")
        arguments = "" if (given := function.get("arguments")) is None else codec.as_text(given)
        origin = (index, id) if id and index is not None else object()
        call = self._continued(index, id, name)
        if call and arguments.lstrip().startswith("{") and call.braces.are_closed:
            if not name:
                name = call.name
                origin = call.origin
            if origin == call.origin and call.value == {}:
                call.arguments, call.braces = [], Braces()  # it was a placeholder
            else:
                call = None
        if call is None:
            if not (name or id or arguments):
                return
            self._calls.append(call := _Call(id=id, origin=origin))
        self._by_index[index] = call
        call.id = call.id or id
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
            call.braces.feed(arguments)
        if extra := part.get("extra_content"):  # Gemini's thought signature
            call.opaque = {"extra_content": extra}

    def calls(self) -> list[DraftCall]:
        """Without those that were sent once more, however their arguments were written."""
        kept: list[DraftCall] = []
        by_label: defaultdict[object, list[_Call]] = defaultdict(list)
        for call in self._calls:
            alike = by_label[call.origin, call.name]
            if first := next((each for each in alike if each.value == call.value), None):
                first.opaque = first.opaque or call.opaque
            else:
                alike.append(call)
                kept.append(call)
        return kept

    def _continued(self, index: Json, id: str, name: str) -> _Call | None:
        """Only a name can begin a call."""
        call = self._by_index.get(index)
        if not name:
            if id and (call is None or call.id != id):
                call = next((known for known in reversed(self._calls) if known.id == id), call)
            return call or (self._calls[-1] if self._calls and not id else None)
        if call is None or not call.name:
            return call
        if id and call.id and id != call.id:
            return None
        if name == call.name:
            return call
        is_half = any(offered.startswith(call.name + name) for offered in self._offered)
        return call if is_half and not call.braces.are_closed else None
