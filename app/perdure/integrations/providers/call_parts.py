"""Joining the pieces of a chat completion's tool calls.

Indexes and ids go missing, repeat and change, names come in halves, and whole calls come again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from perdure.core import codec
from perdure.core.codec import Json
from perdure.integrations.providers.braces import BraceMatcher
from perdure.integrations.providers.draft import DraftCall


@dataclass
class _PartialCall(DraftCall):
    origin: object = field(default_factory=object)
    """Equal for calls that the server labelled as the same one."""
    braces: BraceMatcher = field(default_factory=BraceMatcher)

    @property
    def value(self) -> Json:
        text = "".join(self.arguments)
        try:
            return codec.loads(text or "{}")
        except ValueError:
            return text


class CallJoiner:
    """A collector of tool calls' pieces, however the server labels them."""

    def __init__(self, tool_names: Sequence[str]) -> None:
        self._tool_names = tool_names
        self._calls: list[_PartialCall] = []
        self._by_index: dict[Json, _PartialCall] = {}

    def add(self, part: dict[str, Json]) -> None:
        function = part.get("function") or {}
        id = str(part.get("id") or "")
        name = function.get("name") or ""
        index = part.get("index")
        given = function.get("arguments")
        arguments = "" if given is None else codec.as_text(given)
        origin = (index, id) if id and index is not None else object()
        call = self._find_continued(index, id, name)
        if call and arguments.lstrip().startswith("{") and call.braces.are_closed:
            if not name:
                name = call.name
                origin = call.origin
            if origin == call.origin and call.value == {}:
                call.arguments = []  # it was a placeholder
                call.braces = BraceMatcher()
            else:
                call = None
        if call is None:
            if not (name or id or arguments):
                return
            call = _PartialCall(id=id, origin=origin)
            self._calls.append(call)
        self._by_index[index] = call
        call.id = call.id or id
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
            call.braces.feed(arguments)
        if extra := part.get("extra_content"):  # Gemini's thought signature
            call.opaque = {"extra_content": extra}

    def list_calls(self) -> list[DraftCall]:
        """List the calls, without those that were sent once more, however they were written."""
        kept: list[DraftCall] = []
        by_label: defaultdict[object, list[_PartialCall]] = defaultdict(list)
        for call in self._calls:
            alike = by_label[call.origin, call.name]
            if first := next((each for each in alike if each.value == call.value), None):
                first.opaque = first.opaque or call.opaque
            else:
                alike.append(call)
                kept.append(call)
        return kept

    def _find_continued(self, index: Json, id: str, name: str) -> _PartialCall | None:
        """Return the call that a piece continues. Only a name can begin a call."""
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
        is_half = any(tool.startswith(call.name + name) for tool in self._tool_names)
        return call if is_half and not call.braces.are_closed else None
