"""PDF: each page's text, its form's values and its notes, and by OCR, its pictures."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.generic import DictionaryObject, NameObject, StreamObject, create_string_object

from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.office import EMBEDDED_FILES
from perdure.integrations.readers.pdf_scripts import ScriptFinder
from perdure.integrations.readers.pictures import PICTURES, can_recognize, recognize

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
        scripts = ScriptFinder()
        try:
            text = page.extract_text(
                visitor_operand_before=drawing.note,
                visitor_operand_after=scripts.note_operator,
                visitor_text=scripts.note_run,
            )
            entries = list(_list_annotations(page, document))
        except MemoryError:
            raise
        except Exception:  # pypdf raises many kinds, and the other pages may be sound
            document.omit("Damaged pages were left out")
            continue
        marked = scripts.mark(text).replace("\0", "\ufffd")  # a glyph that names no character
        _write_text(marked, bookmarks.get(index, []), document)
        document.add_text("\n".join(entries))
        _write_pictures(content, index, drawing, text.strip(), document)
    if _look_up(reader.root_object, "/AcroForm", "/XFA") and not reader.get_fields():
        document.omit("The values of its XFA form were left out")
    if _look_up(reader.root_object, "/Names", "/EmbeddedFiles", "/Names"):
        document.omit(EMBEDDED_FILES, "attachments")


class _Drawing:
    """A measure of what a page draws besides text."""

    def __init__(self, page: PageObject) -> None:
        self._area = abs(page.mediabox.width * page.mediabox.height) or 1
        self.covered = 0.0
        self.largest = 0.0
        self.curves = 0
        self.has_hidden_text = False
        """Whether it has text that is invisible or under a scan, as OCR programs leave it."""
        self._has_text = False

    def note(self, operator: bytes, operands: Any, matrix: list[float], _: Any) -> None:
        if operator in (b"Do", b"INLINE IMAGE"):
            share = abs(matrix[0] * matrix[3] - matrix[1] * matrix[2]) / self._area
            self.covered += share
            self.largest = max(self.largest, share)
            self.has_hidden_text |= self._has_text and share > SCAN_SHARE
        self._has_text |= operator in (b"Tj", b"TJ")
        self.has_hidden_text |= operator == b"Tr" and operands == [3]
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
    has_layer = drawing.has_hidden_text and drawing.largest > SCAN_SHARE
    has_figure = drawing.largest > FIGURE_SHARE and not has_layer
    if not (is_scan or has_figure) or not can_recognize(_SCANS if is_scan else PICTURES, document):
        return
    import pypdfium2

    try:
        page = pypdfium2.PdfDocument(content)[index]
        bitmaps: Iterable[Any]
        if is_scan:
            bitmaps = [page.render(scale=RENDERED_PIXELS / max(page.get_size()), grayscale=True)]
        else:
            bitmaps = (f.get_bitmap() for f in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
        recognized = "\n".join(recognize(bitmap.to_pil(), document) for bitmap in bitmaps)
    except pypdfium2.PdfiumError:
        document.omit(f"{PICTURES}, because they are damaged")
        return
    if is_scan and not recognized and document.seconds_for_ocr:
        document.omit(f"{_SCANS}, because OCR made out no text in them")
    known = {"", *text.split("\n")}
    document.add_text("\n".join(line for line in recognized.split("\n") if line not in known))


def _list_annotations(page: PageObject, document: Document) -> Iterator[str]:
    """Yield a line for each filled field and each note."""
    seen = set()
    for entry in _look_up(page, "/Annots") or ():
        annotation = entry.get_object()
        kind = _look_up(annotation, "/Subtype")
        line = ""
        if kind == "/FileAttachment":
            document.omit(EMBEDDED_FILES)
        if kind == "/Widget" and (value := _format_field(annotation)):
            line = f"{_inherit(annotation, '/TU') or _inherit(annotation, '/T')}: {value}"
        elif kind not in ("/Widget", "/Link", "/Popup"):
            line = _format_value(_look_up(annotation, "/Contents"))
        if line and line not in seen:  # radio buttons share their value
            seen.add(line)
            yield line


def _format_field(field: object) -> str:
    """Return a field's value. A list stores a code for each choice, and shows a label."""
    value = _inherit(field, "/V")
    options = _inherit(field, "/Opt")
    pairs = [each.get_object() for each in options] if isinstance(options, list) else []
    labels = {_format_value(p[:1]): _format_value(p[1:]) for p in pairs if isinstance(p, list)}
    chosen = [_format_value([each]) for each in value] if isinstance(value, list) else []
    return ", ".join(labels.get(code) or code for code in chosen or [_format_value(value)])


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
