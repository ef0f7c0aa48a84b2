"""`xml_field`: `<field name="...">` and `</field>` around each value. It is not XML.

Nothing is escaped, so a value may hold tags: a field ends at the last `</field>` before the next.
A `<field>` inside a value must be closed there, and may not have a declared name.
"""

import re

from perdure.runtime.output.scanner import ScanRule
from perdure.runtime.output.sections import SectionReader

MAX_TAG = 400
_TEXT = re.compile(r"[^<]*")
_TAG = re.compile(r"[^<>]*")
_OPENING = re.compile(r"""<field\s(?:[^>]*\s)?name\s*=\s*(?:"([^"]*)"|'([^']*)')[^>]*>""")
_CLOSING = re.compile(r"</field\s*>")


class XmlReader(SectionReader):
    """A reader of fields between tags."""

    def _read_document(self) -> ScanRule[None]:
        # What follows a closing tag, which is part of the value only if another one comes.
        after: list[str] | None = []
        name = ""
        nested = 0
        while (yield from self._peek()):
            yield from self._stream_run(_TEXT, self._write if after is None else after.append)
            tag = yield from self._read_tag()
            if opening := _OPENING.fullmatch(tag):
                opened = opening[1] or opening[2] or ""
                is_empty = tag.endswith("/>")
                if after is not None:
                    name = opened
                    self._open_field(name)
                    after = [] if is_empty else None
                    if is_empty:
                        self._close_field()
                elif opened in self._shape.keys:
                    self._fail(f"{name}: its </field> is missing before {opened!r} begins")
                else:
                    if not is_empty:
                        nested += 1
                    self._write(tag)
            elif _CLOSING.fullmatch(tag) and nested:
                nested -= 1
                self._write(tag)
            elif _CLOSING.fullmatch(tag):
                self._write("".join(after or ()))
                after = [tag]
            elif after is None:
                self._write(tag)
            else:
                after.append(tag)
        if after is None:
            self._fail(f"{name}: the answer ends before its </field>")
        else:
            self._close_field()

    def _read_tag(self) -> ScanRule[str]:
        if not (yield from self._skip("<")):
            return ""
        inside = yield from self._read_run(_TAG, MAX_TAG)
        return "<" + inside + (yield from self._skip(">"))
