"""PDF: each page's text, its form's values and its notes, and by OCR, its pictures."""

import io
from collections.abc import Iterator
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.generic import DictionaryObject, NameObject, StreamObject, create_string_object

from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.ocr import find_obstacle
from perdure.integrations.readers.pictures import recognize

FEW_CHARS = 200
"""A scan with less text than this has only a stamp or a number, and no text layer."""
FIGURE_SHARE = 0.1
SCAN_SHARE = 0.7
OUTLINE_CURVES = 200
"""A page with no text and so many curves probably has letters that were saved as drawings."""
RENDERED_PIXELS = 2800
_SCANS = "Scanned pages were left out"


def read(content: bytes, media_type: str, document: Document) -> None:
    reader = PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Refused("It is protected by a password.")
    bookmarks: dict[int | None, list[tuple[int, str]]] = {}
    for index, level, title in _list_bookmarks(reader):
        bookmarks.setdefault(index, []).append((level, title))
    for index, page in enumerate(reader.pages):
        document.begin_part(page=index + 1)
        drawing = _Drawing(page)
        try:
            text = page.extract_text(visitor_operand_before=drawing.note)
            entries = list(_list_annotations(page))
        except MemoryError:
            raise
        except Exception:  # pypdf raises many kinds, and the other pages may be sound
            document.omit("Damaged pages were left out")
            continue
        _write_text(text, bookmarks.get(index, []), document)
        document.add_text("\n".join(entries))
        _write_pictures(content, index, drawing, text.strip(), document)
    if _look_up(reader.root_object, "/AcroForm", "/XFA") and not reader.get_fields():
        document.omit("The values of its XFA form were left out")
    if _look_up(reader.root_object, "/Names", "/EmbeddedFiles", "/Names"):
        document.omit("Embedded files were left out", "attachments")


class _Drawing:
    """A measure of what a page draws besides text."""

    def __init__(self, page: PageObject) -> None:
        self._area = abs(page.mediabox.width * page.mediabox.height) or 1
        self.covered = 0.0
        self.largest = 0.0
        self.curves = 0

    def note(self, operator: bytes, operands: Any, matrix: list[float], _: Any) -> None:
        if operator in (b"Do", b"INLINE IMAGE"):
            share = abs(matrix[0] * matrix[3] - matrix[1] * matrix[2]) / self._area
            self.covered += share
            self.largest = max(self.largest, share)
        self.curves += operator == b"c"


def _write_text(text: str, bookmarks: list[tuple[int, str]], document: Document) -> None:
    """Write a page's lines. One that a bookmark to the page names is a heading."""
    levels = {"".join(title.casefold().split()): level for level, title in bookmarks}
    for line in text.split("\n"):
        squeezed = "".join(line.casefold().split())
        if level := levels.pop(squeezed, 0) or levels.pop(squeezed.lstrip("0123456789."), 0):
            document.add_heading(line, level)
        else:
            document.add_text(line)


def _write_pictures(
    content: bytes, index: int, drawing: _Drawing, text: str, document: Document
) -> None:
    is_drawn = not text and (drawing.covered or drawing.curves > OUTLINE_CURVES)
    is_scan = is_drawn or (len(text) < FEW_CHARS and drawing.covered > SCAN_SHARE)
    if not (is_scan or FIGURE_SHARE < drawing.largest <= SCAN_SHARE):
        return
    if obstacle := find_obstacle():
        document.omit(f"{_SCANS if is_scan else 'Pictures were left out'}, because {obstacle}")
        return
    import pypdfium2

    page = pypdfium2.PdfDocument(content)[index]
    if is_scan:
        picture = page.render(scale=RENDERED_PIXELS / max(page.get_size()), grayscale=True)
        recognized = recognize(picture.to_pil(), document)
        if not recognized:
            document.omit(f"{_SCANS}, because OCR made out no text in them")
        known = set(text.split("\n"))
        document.add_text("\n".join(line for line in recognized.split("\n") if line not in known))
        return
    for figure in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
        document.add_text(recognize(figure.get_bitmap().to_pil(), document))


def _list_annotations(page: PageObject) -> Iterator[str]:
    """Yield a line for each filled field and each note."""
    seen = set()
    for entry in _look_up(page, "/Annots") or ():
        annotation = entry.get_object()
        kind = _look_up(annotation, "/Subtype")
        line = ""
        if kind == "/Widget" and (value := _format_value(_inherit(annotation, "/V"))):
            line = f"{_inherit(annotation, '/TU') or _inherit(annotation, '/T')}: {value}"
        elif kind not in ("/Widget", "/Link", "/Popup"):
            line = _format_value(_look_up(annotation, "/Contents"))
        if line and line not in seen:  # radio buttons share their value
            seen.add(line)
            yield line


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(_format_value(each.get_object()) for each in value)
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    if isinstance(value, NameObject):
        return value[1:]
    return value.replace("\r\n", "\n").replace("\r", "\n").strip() if isinstance(value, str) else ""


def _inherit(field: object, key: str) -> object:
    for _ in range(20):  # a file can make a field its own parent
        if (value := _look_up(field, key)) is not None:
            return value
        field = _look_up(field, "/Parent")
    return None


def _look_up(value: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(value, DictionaryObject) or key not in value:
            return None
        value = value[key]
    return value


def _list_bookmarks(reader: PdfReader) -> list[tuple[int | None, int, str]]:
    """List each bookmark's page, level and title."""

    def walk(entries: list[Any], level: int) -> Iterator[tuple[int | None, int, str]]:
        for entry in entries:
            if isinstance(entry, list):
                yield from walk(entry, level + 1)
            else:
                yield reader.get_destination_page_number(entry), level, str(entry.title)

    try:
        return list(walk(reader.outline, 1))
    except Exception:  # the text is whole without them
        return []
