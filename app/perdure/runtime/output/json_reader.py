"""Finding the JSON in a reply, among fences and prose."""

import re

from perdure.runtime.output.fields import Place, Reading, Update
from perdure.runtime.output.json_parser import Broken, JsonParser
from perdure.runtime.output.scanner import Rule
from perdure.runtime.output.shape import Shape

MAX_CANDIDATES = 50
_OPEN_FENCE = re.compile(r"```[\w-]*\s*\Z")
_FENCE_LINE = re.compile(r"`*[\w-]*[^\S\n]*")
_AFTER_VALUE = re.compile(r"[\s`]*")
_UNREMARKABLE = re.compile(r'[^{}\[\]"\\`]*')


class JsonReader(JsonParser):
    """Reads every top-level object or array. The first that has fields is streamed."""

    def __init__(self, shape: Shape, place: Place | None = None) -> None:
        super().__init__()
        self._shape, self._place = shape, place or Place()
        self._found: list[tuple[Reading, bool]] = []
        self._has_streamed = False

    def feed(self, text: str) -> list[Update]:
        updates = super().feed(text)
        self._has_streamed |= bool(updates)
        return updates

    @property
    def readings(self) -> list[Reading]:
        """A fenced block beats what stands in prose, and anything beats an empty `{}`."""
        fenced = [reading for reading, in_fence in self._found if in_fence]
        readings = fenced or [reading for reading, _ in self._found]
        readings = [r for r in readings if r.problem or r.data or r.extras] or readings
        return readings or [Reading(problem="The answer holds no JSON.")]

    def _document(self) -> Rule[None]:
        types = self._shape.types
        openers = "{" * ("object" in types) + "[" * ("array" in types)
        if self._place.segments or types - {"object", "array"}:
            yield from self._bare_value()
        prose = re.compile(f"[^{re.escape(openers)}]*" if openers else "(?s).*")
        while len(self._found) < MAX_CANDIDATES and not self._place.segments:
            before = yield from self._run_of(prose)
            if self._at == len(self._text):
                return
            yield from self._candidate(bool(_OPEN_FENCE.search(before[-40:])))

    def _bare_value(self) -> Rule[None]:
        """A number, string or null cannot be told from prose, so it must be all there is."""
        try:
            if fenced := (yield from self._peek()) == "`":
                yield from self._run_of(_FENCE_LINE)
        except Broken:
            return
        yield from self._candidate(fenced)
        reading = self._reading
        if self._place.segments or not isinstance(reading.data, dict | list):
            yield from self._run_of(_AFTER_VALUE)
            if self._at < len(self._text) and not reading.problem:
                reading.problem = "The answer is not valid JSON: text follows the value."

    def _candidate(self, fenced: bool) -> Rule[None]:
        streams = not (self._has_streamed or self._updates)
        reading = self._reading = Reading(streamed=streams)
        try:
            reading.data = yield from self._value(self._shape, self._place if streams else None)
        except Broken as broken:
            reading.problem = f"The answer is not valid JSON: {broken}."
            self._send_delta()
            self._string = None
            yield from self._skip_the_rest()
        if self._has_streamed or self._updates:
            for earlier, _ in self._found if streams else ():
                earlier.streamed = False
        self._found.append((reading, fenced))

    def _skip_the_rest(self) -> Rule[None]:
        """To the broken value's last bracket, so that no part of it is taken for the answer."""
        quoted, ticks = False, 0
        try:
            while self._depth:
                if (yield from self._run_of(_UNREMARKABLE)):
                    ticks = 0
                char = yield from self._char()
                ticks = ticks + 1 if char == "`" else 0
                if char == "\\":
                    yield from self._char()
                elif char == '"':
                    quoted = not quoted
                elif not quoted:
                    self._depth += (char in "{[") - (char in "}]")
                    if ticks == 3:
                        break
        except Broken:
            pass
        self._depth = 0
