"""`flat_markdown` and `hybrid`: a heading for each field. Only declared names are headings."""

import re

from perdure.runtime.output.scanner import REST_OF_LINE, Rule
from perdure.runtime.output.sections import SectionReader
from perdure.runtime.output.shape import Shape

MAX_HEADING = 400
_HEADING = re.compile(r"(#{1,6})[ \t]*(.*)")
_FENCE = re.compile(r"```+([\w+-]*)\s*")
_WRAPPING = ("", "markdown", "md", "text")


class MarkdownReader(SectionReader):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._level: str | None = None
        """That of the first heading. Others, such as a comment's one `#` in code, are text."""
        self._by_fold = {key.casefold(): key for key in reversed(shape.keys)}
        self._is_wrapped = self._in_code = False
        self._after_fence: list[str] | None = None
        """If the whole answer is fenced: what follows a fence that may be the last."""

    def _document(self) -> Rule[None]:
        yield from self._skip("\ufeff")
        while char := (yield from self._next()):
            if char in "#`":
                start = yield from self._run_of(REST_OF_LINE, MAX_HEADING)
                self._on_line(start)
            yield from self._pour(REST_OF_LINE, self._keep)
            self._keep((yield from self._skip("\n")))
        self._shut()

    def _on_line(self, line: str) -> None:
        if (heading := _HEADING.fullmatch(line)) and (name := self._field(*heading.groups())):
            self._after_fence, self._in_code, self._level = None, False, heading[1]
            self._open(name)
            return
        if fence := _FENCE.fullmatch(line):
            self._on_fence(fence[1])
        self._keep(line)

    def _field(self, level: str, title: str) -> str | None:
        if self._level not in (None, level):
            return None
        if (title := title.strip()) in self._shape.keys:
            return title
        name = self._by_fold.get(title.strip("*`: ").casefold())
        return None if name in self._seen else name

    def _on_fence(self, language: str) -> None:
        if not self._seen:
            self._is_wrapped = not self._is_wrapped and language in _WRAPPING
        elif self._is_wrapped:
            held, self._after_fence = self._after_fence, None
            self._write("".join(held or ()))
            self._in_code = not self._in_code
            if self._in_code and not language:
                self._after_fence = []

    def _keep(self, text: str) -> None:
        self._write(text) if self._after_fence is None else self._after_fence.append(text)
