"""Finding the JSON in a reply, among fences and prose."""

import re
from contextlib import suppress

from perdure.runtime.output.fields import FieldPath, FieldUpdate, ParsedAnswer
from perdure.runtime.output.json_candidates import Candidate, Candidates
from perdure.runtime.output.json_parser import InvalidJson, JsonParser
from perdure.runtime.output.scanner import ScanRule
from perdure.runtime.output.shape import Shape

MAX_ATTEMPTS = 50
_OPENS = {"{": "object", "[": "array"}
_PROSE = re.compile(r"[^{\[]*")
_TICKS = re.compile(r"`*")
_LANGUAGE = re.compile(r"[\w-]*")
_UNREMARKABLE = re.compile(r'[^{}\[\]"\\`]*')
_NOTHING = re.compile(r"[\s`]*")
_FENCE_AND_REMARK = re.compile(r"\s*```++(?!.*(?:```|\n#))", re.DOTALL)


class JsonReader(JsonParser):
    """A reader of every outermost object and array. The first that has fields is streamed.

    With a `field_path`, the text is one field's, and holds one value.
    """

    def __init__(self, shape: Shape, field_path: FieldPath | None = None) -> None:
        super().__init__()
        self._shape = shape
        self._field_path = field_path or FieldPath()
        self._candidates = Candidates()
        self._sole: ParsedAnswer | None = None
        self._has_streamed = False

    def feed(self, text: str) -> list[FieldUpdate]:
        updates = super().feed(text)
        self._has_streamed |= bool(updates)
        return updates

    @property
    def parsed_answers(self) -> list[ParsedAnswer]:
        if self._sole and not self._candidates.attempts:
            return [self._sole]
        return self._candidates.parsed_answers

    def _read_document(self) -> ScanRule[None]:
        types = self._shape.types
        is_field = bool(self._field_path.segments)
        seeks = not is_field and not types.isdisjoint(_OPENS.values())
        before = "\n"
        if is_field or types - {"object", "array"}:
            fence = yield from self._read_opening_fence()
            if seeks and (yield from self._peek()) in _OPENS:
                before += fence
            else:
                before = fence + (yield from self._read_sole_value(is_fenced=bool(fence)))
        if seeks:
            yield from self._read_values_in_prose(before + (yield from self._read_run(_PROSE)))

    def _read_values_in_prose(self, before: str) -> ScanRule[None]:
        while len(self._candidates.attempts) < MAX_ATTEMPTS and (char := (yield from self._peek())):
            is_expected = _OPENS[char] in self._shape.types
            parsed = yield from self._read(is_expected=is_expected)
            if not is_expected and not parsed.problem:
                problem = f"The answer is a JSON {_OPENS[char]}, which the schema does not allow."
                parsed = ParsedAnswer(problem=problem)
            after = (yield from self._skip_the_rest()) + (yield from self._read_run(_PROSE))
            after += "" if (yield from self._peek()) else "\n"
            self._candidates.add(Candidate(parsed, before, after, is_expected, self._has_syntax))
            before = after

    def _read_opening_fence(self) -> ScanRule[str]:
        """Read as far as the value, and return the fence before it, if there is one."""
        fence = ""
        with suppress(InvalidJson):
            if (yield from self._peek_token()) == "`":
                fence = yield from self._read_run(_TICKS)
                fence += (yield from self._read_run(_LANGUAGE)) if len(fence) >= 3 else ""
                yield from self._peek_token()
        return fence

    def _read_sole_value(self, *, is_fenced: bool) -> ScanRule[str]:
        """Read a value that must be all there is, as a number, string or null must be.

        A remark may follow its fence, unless it could be more of the answer. Returns the prose.
        """
        parsed = yield from self._read(is_expected=True)
        self._sole = parsed
        after = yield from self._read_run(_PROSE)
        may_be_text = self._field_path.segments and "string" in self._shape.types
        is_all = _NOTHING.fullmatch(after) or (
            is_fenced and not may_be_text and _FENCE_AND_REMARK.match(after)
        )
        if not parsed.problem and (not is_all or (yield from self._peek())):
            parsed.problem = "The answer is not valid JSON: text follows the value."
        return after

    def _read(self, *, is_expected: bool) -> ScanRule[ParsedAnswer]:
        streams = is_expected and not (self._has_streamed or self._updates)
        parsed = ParsedAnswer(streamed=streams)
        self._parsed = parsed
        self._has_syntax = False
        try:
            parsed.data = yield from self._read_value(
                self._shape, self._field_path if streams else None
            )
        except InvalidJson as broken:
            parsed.problem = f"The answer is not valid JSON: {broken}."
            self._send_delta()
            self._string = None
        if streams and (self._has_streamed or self._updates):
            for earlier in self._candidates.attempts:
                earlier.streamed = False
        return parsed

    def _skip_the_rest(self) -> ScanRule[str]:
        """Skip to a broken value's last bracket, so that no part of it is taken for the answer.

        A fence ends it too, and is given back.
        """
        quoted = False
        ticks = 0
        with suppress(InvalidJson):
            while self._depth and (quoted or ticks < 3):
                if (yield from self._read_run(_UNREMARKABLE)):
                    ticks = 0
                char = yield from self._read_char()
                ticks = ticks + 1 if char == "`" else 0
                if char == "\\":
                    yield from self._read_char()
                elif char == '"':
                    quoted = not quoted
                elif not quoted:
                    self._depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(char, 0)
        self._depth = 0
        return "`" * ticks
