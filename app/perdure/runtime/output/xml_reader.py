"""`xml_field`: `<field name="...">` and `</field>` around each value. It is not XML.

Nothing is escaped, so a value may hold tags: a field ends at the last `</field>` before the next.
"""

import re

from perdure.runtime.output.scanner import Rule
from perdure.runtime.output.sections import SectionReader

MAX_TAG = 400
_TEXT, _TAG = re.compile(r"[^<]*"), re.compile(r"[^<>]*")
_OPENING = re.compile(r"""<field\s(?:[^>]*\s)?name\s*=\s*(?:"([^"]*)"|'([^']*)')[^>]*>""")
_CLOSING = re.compile(r"</field\s*>")


class XmlReader(SectionReader):
    def _document(self) -> Rule[None]:
        # What follows a closing tag, which is part of the value only if another one comes.
        after: list[str] | None = []
        while (yield from self._next()):
            yield from self._pour(_TEXT, self._write if after is None else after.append)
            tag = yield from self._tag()
            if after is not None and (opening := _OPENING.fullmatch(tag)):
                self._open(opening[1] or opening[2] or "")
                after = None
                if tag.endswith("/>"):
                    self._shut()
                    after = []
            elif _CLOSING.fullmatch(tag):
                self._write("".join(after or ()))
                after = [tag]
            else:
                self._write(tag) if after is None else after.append(tag)
        if after is None:
            self._fail("The answer ends before its last </field>.")
        else:
            self._shut()

    def _tag(self) -> Rule[str]:
        if not (yield from self._skip("<")):
            return ""
        inside = yield from self._run_of(_TAG, MAX_TAG)
        return "<" + inside + (yield from self._skip(">"))
