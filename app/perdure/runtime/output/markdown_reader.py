"""`flat_markdown` and `hybrid`: a heading for each field. Only declared names are headings.

A heading in a code block is text. But models also leave blocks open, so such a heading is held back
until what follows it shows whether the block ends.
"""

import re
from dataclasses import dataclass, field

from perdure.runtime.output.scanner import REST_OF_LINE, ScanRule
from perdure.runtime.output.sections import SectionReader
from perdure.runtime.output.shape import Shape

MAX_HEADING = 400
ASKED_LEVEL = "###"
_HEADING = re.compile(r"(#{1,6})[ \t]*(.*)")
_FENCE = re.compile(r"(`{3,}|~{3,})([^`]*)")
_WRAPPING = ("", "markdown", "md", "text")


@dataclass
class _HeldHeading:
    name: str
    line: str
    body: list[str] = field(default_factory=list)


class MarkdownReader(SectionReader):
    """A reader of fields under headings."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._level: str | None = None
        """That of the first field. Others, such as a comment's one `#`, are text."""
        self._off_level: dict[str, str] = {}
        """The declared names that were taken for text, each with its heading's level."""
        self._by_casefold = {key.casefold(): key for key in reversed(shape.keys)}
        self._is_wrapped = False
        self._has_text = False
        self._fence = ""
        """The marks that opened the code block, while one is open."""
        self._held: _HeldHeading | None = None
        self._began_in_code: str | None = None
        """The field whose heading stood in the open block."""
        self._after_fence: list[str] | None = None
        """If the whole answer is fenced: what follows a fence that may be the last."""

    def _read_document(self) -> ScanRule[None]:
        yield from self._skip("\ufeff")
        while char := (yield from self._peek()):
            if char in "#`~":
                self._on_line((yield from self._read_run(REST_OF_LINE, MAX_HEADING)))
            yield from self._stream_run(REST_OF_LINE, self._keep)
            self._keep((yield from self._skip("\n")))
        self._open_held()
        self._close_field()
        for name, level in self._off_level.items():
            if name not in self._seen or level == ASKED_LEVEL:
                self._fail(f"{name}: its heading is not at the level of the first; use ### for all")

    def _on_line(self, line: str) -> None:
        if (heading := _HEADING.fullmatch(line)) and self._on_heading(*heading.groups(), line=line):
            return
        if fence := _FENCE.fullmatch(line):
            self._on_fence(fence[1], fence[2].strip())
        self._keep(line)

    def _on_heading(self, level: str, title: str, *, line: str) -> bool:
        """Tell whether the line is a field's heading, or may yet be."""
        title = title.strip()
        name = (
            title
            if title in self._shape.keys
            else self._by_casefold.get(_strip_markup(title).casefold())
        )
        if name is None:
            return (
                level == self._level
                and not self._fence
                and self._on_undeclared(_strip_markup(title))
            )
        if self._was_title(level):
            self._body = None
            self._level = None
            self._seen = set()
        if self._level not in (None, level):
            if not self._fence:
                self._off_level[name] = level
            return False
        if name in self._seen and name != title:
            return False
        self._level = level
        self._open_held()
        if self._began_in_code and not self._may_be_text():
            self._fence = ""  # no block goes on past a JSON value
            self._began_in_code = None
        if self._fence:
            self._held = _HeldHeading(name, line)
        else:
            self._open_field(name)
        return True

    def _was_title(self, next_level: str) -> bool:
        """Tell whether all there has been is a larger heading with nothing under it."""
        is_larger = self._level in ("#", "##") and len(self._level) < len(next_level)
        return is_larger and len(self._seen) == 1 and not self._has_text

    def _on_undeclared(self, title: str) -> bool:
        """Tell whether an undeclared heading starts a field.

        In text it may be a subheading, and stays. After JSON it can only be another field.
        """
        if not title or self._shape.key(title):
            return False
        if self._may_be_text():
            self._parsed.extras.append(title)
            return False
        self._open_field(title)
        return True

    def _on_fence(self, marks: str, language: str) -> None:
        if not self._seen:
            self._is_wrapped = not self._is_wrapped and language in _WRAPPING
        elif not self._fence:
            self._fence = marks
            if self._is_wrapped and not language:
                self._after_fence = []
        elif marks.startswith(self._fence) and not language:
            self._close_block()
        elif marks.startswith(self._fence) and self._held:  # a new block, so the last was left open
            self._open_held()
            self._fence = marks
            self._began_in_code = None

    def _close_block(self) -> None:
        if self._began_in_code:
            self._fail(f"{self._began_in_code}: its heading is in code; put it outside the block")
        text = self._after_fence or []
        if self._held:
            text += [self._held.line, *self._held.body]
        self._fence = ""
        self._held = None
        self._began_in_code = None
        self._after_fence = None
        self._write("".join(text))

    def _open_held(self) -> None:
        if held := self._held:
            self._held = None
            self._after_fence = None
            self._began_in_code = held.name
            self._open_field(held.name)
            self._write("".join(held.body))

    def _may_be_text(self) -> bool:
        shape = self._body and self._shape.key(self._body[0])
        return bool(shape and "string" in shape.types)

    def _keep(self, text: str) -> None:
        self._has_text |= bool(self._seen and text.strip())
        if self._held:
            self._held.body.append(text)
        elif self._after_fence is not None:
            self._after_fence.append(text)
        else:
            self._write(text)


def _strip_markup(title: str) -> str:
    return title.strip("*`: ")
