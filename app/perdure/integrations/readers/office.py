"""The text, tables, equations and charts that Word, PowerPoint and Excel write alike."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from perdure.integrations.readers.document import Document, flatten_table, pad_cell
from perdure.integrations.readers.notation import (
    enclose,
    format_fraction,
    mark_lowered,
    mark_raised,
    mark_struck,
)
from perdure.integrations.readers.packages import Package, find_value

EMBEDDED_FILES = "Embedded files were left out"
LIFT = 6
"""In half points. A number that is moved up so far is a power, and not just aligned."""
_OFF = ("0", "false", "off")
_MARKS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = {"Fallback", "pPr", "del", "moveFrom", "rt", "rPh"}
_NOTES = {"footnote": "", "endnote": "e"}
_SYMBOLS = dict(
    zip(
        "abgdeqlmprstfwDSW\xa3\xb0\xb1\xb3\xb4\xb9\xbb",
        "αβγδεθλμπρστφωΔΣΩ≤°±≥×≠≈",  # noqa: RUF001
        strict=True,
    )
)
"""What the font Symbol draws for these codes."""
_BOXES = {"\xfc": "✓", "\xfb": "✗", "\xfe": "☒", "\xfd": "☒", "\xa8": "☐", "o": "☐"}
"""What Wingdings does."""


class OfficeText:
    """A reader of paragraphs and tables."""

    def __init__(self, document: Document) -> None:
        self.document = document

    def write_blocks(self, element: Element) -> None:
        """Write the paragraphs and tables in an element to the document."""
        for child in element:
            if child.tag == "p":
                self.write_paragraph(child)
            elif child.tag == "tbl":
                self.document.add_table(self._list_rows(child))
            elif child.tag not in _UNSEEN:
                self.write_blocks(child)

    def write_paragraph(self, paragraph: Element) -> None:
        self.document.add_text(self.extract(paragraph))

    def label_paragraph(self, paragraph: Element) -> str:
        """Return the number or the bullet that stands before a paragraph."""
        return ""

    def find_run_format(self, run: Element) -> Element:
        """Return the properties that a run is shown with."""
        return next(run.iterfind("rPr"), Element("rPr"))

    def extract(self, element: Element) -> str:
        """Return all the text in an element."""
        tag = element.tag
        if tag in _UNSEEN:
            return ""
        if tag == "t":
            return element.text or ""
        if tag == "tbl":
            return flatten_table(self._list_rows(element))
        if tag == "p":
            return f"{self.label_paragraph(element)}{self._extract_children(element)}\n"
        if tag == "r":
            return _format_run(self.find_run_format(element), self._extract_children(element))
        if tag == "txbxContent":
            return f"\n{self._extract_children(element)}"
        return (
            self._format_math(element) or _format_mark(element) or self._extract_children(element)
        )

    def _extract_children(self, element: Element) -> str:
        return "".join(map(self.extract, element))

    def _list_rows(self, table: Element) -> Iterator[list[str]]:
        for row in _find_nearest(table, "tr"):
            if row.find("trPr/del") is None:
                skipped = find_value(row, "trPr/gridBefore")
                cells = [] if skipped in (None, "0") else pad_cell("", skipped)
                for cell in _find_nearest(row, "tc"):
                    cells += pad_cell(self.extract(cell), find_value(cell, "tcPr/gridSpan"))
                yield cells

    def _format_math(self, element: Element) -> str | None:
        def part(name: str) -> str:
            return "".join(map(self.extract, element.findall(name)))

        def sign(path: str, default: str) -> str:
            value = find_value(element, path)
            return default if value is None else value

        match element.tag:
            case "f" if find_value(element, "fPr/type") == "noBar":
                return f"{part('num')}; {part('den')}"
            case "f" if element.find("num") is not None:
                return format_fraction(part("num"), part("den"))
            case "sSup" | "sSub" | "sSubSup":
                return part("e") + mark_lowered(part("sub")) + mark_raised(part("sup"))
            case "sPre":
                return mark_lowered(part("sub")) + mark_raised(part("sup")) + part("e")
            case "nary":
                limits = mark_lowered(part("sub")) + mark_raised(part("sup"))
                return f"{sign('naryPr/chr', '∫')}{limits} {part('e')}"
            case "limLow" | "limUpp":
                mark = mark_lowered if element.tag == "limLow" else mark_raised
                return part("e") + mark(part("lim"))
            case "rad":
                degree = part("deg")
                return f"({part('e')})^(1/{enclose(degree)})" if degree else f"√({part('e')})"
            case "d":
                inner = sign("dPr/sepChr", "|").join(map(self.extract, element.findall("e")))
                return sign("dPr/begChr", "(") + inner + sign("dPr/endChr", ")")
            case "func":
                return f"{part('fName')} {part('e')}"
            case "acc":
                return part("e") + sign("accPr/chr", "\u0302")
            case "m" | "eqArr" | "mr" | "oMathPara":
                items = filter(None, map(self.extract, element))
                return (", " if element.tag == "mr" else "; ").join(items)
        return None


def _write_chart(chart: Element, document: Document) -> None:
    """Write a chart's titles, and the values that it was last drawn from."""
    for title in chart.iter("title"):
        document.add_text(OfficeText(document).extract(title) or title.findtext(".//v") or "")
    for series in chart.iter("ser"):
        labels = _read_points(series, "cat") or _read_points(series, "xVal")
        values = _read_points(series, "val") or _read_points(series, "yVal")
        points = [f"{labels[at]}: {v}" if at in labels else v for at, v in values.items()]
        name = series.findtext("tx//v")
        document.add_text(f"{name}: " * bool(name) + "; ".join(points))


def write_drawings(package: Package, name: str, document: Document) -> None:
    """Write the charts, diagrams and shapes of a body, a slide or a sheet."""
    for kind, part in package.find_relations(name).values():
        if kind in ("chart", "chartEx"):
            _write_chart(package.parse(part), document)
            for shapes in package.list_related(part, "chartUserShapes"):
                OfficeText(document).write_blocks(package.parse(shapes))
        elif kind in ("diagramData", "drawing"):
            OfficeText(document).write_blocks(package.parse(part))
        elif kind in ("oleObject", "package", "aFChunk"):
            document.omit(EMBEDDED_FILES)
        if kind == "drawing" and "/drawings/" not in name:  # which holds a sheet's charts
            write_drawings(package, part, document)


def _read_points(series: Element, name: str) -> dict[str | None, str]:
    return {pt.get("idx"): pt.findtext("v") or "" for pt in series.iterfind(f"{name}//pt")}


def _find_nearest(element: Element, tag: str) -> Iterator[Element]:
    """Yield the elements with that tag, also inside content controls, but not inside each other."""
    for child in element:
        if child.tag == tag:
            yield child
        elif child.tag not in _UNSEEN:
            yield from _find_nearest(child, tag)


def _format_run(format: Element, text: str) -> str:
    """Mark a run's text. Word's properties are elements, and PowerPoint's are attributes."""
    if not text or not (len(format) or format.attrib):
        return text
    if find_value(format, "rFonts", "ascii") == "Symbol":
        text = "".join(_SYMBOLS.get(chr(ord(char) & 0xFF), char) for char in text)
    alignment = find_value(format, "vertAlign")
    baseline = format.get("baseline", "0")
    position = find_value(format, "position") or ""
    is_lifted = position.isdecimal() and int(position) >= LIFT and text.strip().isdecimal()
    if alignment == "subscript" or baseline.startswith("-"):
        text = mark_lowered(text)
    elif alignment == "superscript" or baseline.strip("0%") or is_lifted:
        text = mark_raised(text)
    lines = [format.find("strike"), format.find("dstrike")]
    is_struck = any(line is not None and line.get("val") not in _OFF for line in lines)
    return (
        mark_struck(text) if is_struck or format.get("strike", "noStrike") != "noStrike" else text
    )


def _format_mark(element: Element) -> str | None:
    """Return the text for an element that holds none itself."""
    tag = element.tag
    if tag == "sym":
        signs = _SYMBOLS if element.get("font") == "Symbol" else _BOXES
        return signs.get(chr(int(element.get("char", "0"), 16) & 0xFF), " ")
    if tag == "checkBox":
        state = next((s for s in map(element.find, ("checked", "default")) if s is not None), None)
        return "☐" if state is None or state.get("val") in _OFF else "☒"
    if tag == "ddList":
        entries = [entry.get("val", "") for entry in element.iterfind("listEntry")]
        return "".join(entries[int(find_value(element, "result") or 0) :][:1])
    if tag in ("docPr", "cNvPr") and element.get("descr"):
        return f"[{element.get('descr')}] "
    if tag.removesuffix("Reference") in _NOTES and tag.endswith("Reference"):
        return label_note(tag.removesuffix("Reference"), element)
    return _MARKS.get(tag)


def label_note(kind: str, note: Element) -> str:
    """Return what ties a footnote or an endnote to its place in the text."""
    return f"[^{_NOTES[kind]}{note.get('id')}]"
