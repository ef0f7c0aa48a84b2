"""Rich Text Format. striprtf keeps only the body's words, so the rest is made words first."""

import re
from itertools import groupby

from striprtf.striprtf import rtf_to_text

from perdure.core.text import decode_text
from perdure.integrations.readers.document import Document
from perdure.integrations.readers.notation import mark_lowered, mark_raised

_CELL = "\ufdd3"
_ASIDE = re.compile(r"\{(?:\\\*)?\s*\\(?:footnote|annotation|(?:header|footer)[flr]?)(?![a-z])")
_SCRIPT = re.compile(
    r"\\(super|sub|up[1-9]\d*|dn[1-9]\d*)(?![a-z])"
    r"((?:\\(?!nosupersub|plain|par\b|up0|dn0|cell\b|u-?\d)[a-z]+-?\d*|[\r\n]| (?=\\))*+) ?"
    r"((?:[^\\{}]|\\'\w\w|\\u-?\d+)+)"
)
_LEFT_OUT = {
    r"\\(pict|object)(?![a-z])": "Pictures and embedded files were left out",
    r"\\(shptxt|dptxbxtext|mmath)(?![a-zA-Z])": "Text boxes and equations were left out",
}


def read(content: bytes, media_type: str, document: Document) -> None:
    source = decode_text(content).text
    for pattern, what in _LEFT_OUT.items():
        if re.search(pattern, source):
            document.omit(what)
    source = _ASIDE.sub(r"{\\line ", source).replace("\\pntext", "\\listtext")
    source = _SCRIPT.sub(_mark_script, source)
    source = re.sub(r"\\cell(?![a-z]) ?", f"{{}}{_CELL}", source)
    text = rtf_to_text(source, errors="replace")  # type: ignore[no-untyped-call]
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    for is_table, lines in groupby(text.split("\n"), lambda line: _CELL in line):
        if is_table:
            document.add_table(line.split(_CELL) for line in lines)
        else:
            document.add_text("\n".join(lines))


def _mark_script(found: re.Match[str]) -> str:
    mark = mark_raised if found[1].startswith(("super", "up")) else mark_lowered
    return f"{found[2]}{{}}{mark(found[3])}"
