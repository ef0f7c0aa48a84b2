"""PDF, DOCX and HTML. As a program: `formats.py FORMAT CHARACTERS SECONDS`, from stdin to stdout.

It runs apart from the server and imports none of it, since a hostile file can cost a parser any
amount of time and memory. It exits with `REFUSED` and the reason if the file cannot be read.
"""

import io
import logging
import re
import resource
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, fromstring

REFUSED = 3
MAX_MEMORY_BYTES = 1 << 30
_DOCX_PARTS = re.compile(r"word/(document|footnotes|endnotes|header|footer|comments)\d*\.xml")
_DOCX_MARKS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_DOCX_UNSEEN = {"Fallback", "pPr", "del", "moveFrom"}
_HTML_UNSEEN = {"script", "style", "template"}
_HTML_BLOCK = re.compile(
    "address|article|aside|blockquote|br|caption|d[dlt]|details|div|fig.*|footer|form|h[1-6r]"
    "|header|li|main|nav|[ou]l|option|p|pre|section|summary|table|title|tr"
)


class _Refused(Exception):
    pass


def read_pdf(content: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise _Refused("It is protected by a password.")
    for page in reader.pages:
        yield page.extract_text() + "\n\n"


def read_docx(content: bytes) -> Iterator[str]:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise _Refused("It is protected by a password, or is in Word's old format.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = list(filter(_DOCX_PARTS.fullmatch, archive.namelist()))
        if not parts:
            raise _Refused("It holds no Word document.")
        for part in sorted(parts, key=lambda name: ("document" not in name, name)):
            yield _extract_text(fromstring(archive.read(part)))


def _extract_text(element: Element) -> str:
    tag = element.tag.rpartition("}")[2]
    if tag in _DOCX_UNSEEN:
        return ""
    if tag == "t":
        return element.text or ""
    inner = "".join(map(_extract_text, element))
    if tag == "tc":
        return inner.strip().replace("\n", " ") + "\t"
    return inner.rstrip("\t") + "\n" if tag in ("p", "tr") else _DOCX_MARKS.get(tag, inner)


def read_html(content: bytes) -> Iterator[str]:
    """Yield the text of a page that is in UTF-8."""
    page = _TextParser()
    page.feed(content.decode())
    page.close()
    yield re.sub(r" ?\n\s*", "\n", re.sub(" +", " ", "".join(page.pieces))).strip()


class _TextParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._open = dict.fromkeys([*_HTML_UNSEEN, "pre"], 0)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._on_tag(tag, 1)
        if tag == "img":
            self.handle_data(f" {dict(attrs).get('alt') or ''} ")

    def handle_endtag(self, tag: str) -> None:
        self._on_tag(tag, -1)

    def handle_data(self, data: str) -> None:
        if not any(self._open[tag] for tag in _HTML_UNSEEN):
            self.pieces.append(data if self._open["pre"] else re.sub(r"\s+", " ", data))

    def _on_tag(self, tag: str, depth: int) -> None:
        if tag in self._open:
            self._open[tag] = max(0, self._open[tag] + depth)
        if _HTML_BLOCK.fullmatch(tag):
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" ")


def main(format: str, characters: str, seconds: str) -> int:
    logging.disable()
    limits = {resource.RLIMIT_AS: MAX_MEMORY_BYTES, resource.RLIMIT_CPU: int(seconds) + 1}
    for limit, value in (limits | {resource.RLIMIT_CORE: 0}).items():
        with suppress(ValueError, OSError):  # macOS has no limit on memory
            resource.setrlimit(limit, (value, value))
    text = ""
    status = 0
    try:
        read = {"pdf": read_pdf, "docx": read_docx, "html": read_html}[format]
        for piece in read(sys.stdin.buffer.read()):
            text += piece
            if len(text) > int(characters):
                break
    except _Refused as error:
        text = str(error)
        status = REFUSED
    except MemoryError:
        text = "Reading it takes too much memory."
        status = REFUSED
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        text = f"It is damaged, or is not {format.upper()}: {cause}."
        status = REFUSED
    sys.stdout.buffer.write(text[: int(characters) + 1].encode(errors="replace"))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
