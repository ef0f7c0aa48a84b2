"""OpenDocument's texts, spreadsheets and presentations, as LibreOffice saves them."""

from collections.abc import Iterator
from itertools import repeat
from xml.etree.ElementTree import Element

from perdure.integrations.readers.document import MAX_COLUMNS, Document, Refused, flatten_table
from perdure.integrations.readers.notation import (
    format_mathml,
    format_number,
    mark_lowered,
    mark_raised,
    mark_struck,
)
from perdure.integrations.readers.office import EMBEDDED_FILES
from perdure.integrations.readers.packages import Package, find_value

LEVELS = 10
_MARKS = {"tab": "\t", "line-break": "\n"}
_UNSEEN = {"tracked-changes", "note-citation", "binary-data", "creator", "page-number", "number"}
_ASIDES = {"note", "annotation", "frame", "custom-shape"}
_ROW_GROUPS = {"table-header-rows", "table-rows", "table-row-group"}


def read(content: bytes, media_type: str, document: Document) -> None:
    package = Package(content)
    if package.parse("META-INF/manifest.xml").find(".//encryption-data") is not None:
        raise Refused("It is protected by a password.")
    root = package.parse("content.xml")
    styles = package.parse("styles.xml")
    text = _Text(package, [styles, root], document)
    for body in root.iterfind("body/*"):
        if body.tag == "spreadsheet":
            for table in body.iterfind("table"):
                document.begin_part(sheet=table.get("name", ""))
                document.add_table(text.list_rows(table))
                for shapes in table.iterfind("shapes"):
                    text.write_blocks(shapes)
        elif body.tag in ("presentation", "drawing"):
            for number, page in enumerate(body.iterfind("page"), 1):
                document.begin_part(slide=number)
                text.write_blocks(page)
        else:
            text.write_blocks(body)
    document.begin_part()
    for margin in (*root.iter("header-decl"), *root.iter("footer-decl")):
        document.add_text(margin.text or "")
    if root.find("body/text") is not None:
        for master in styles.iterfind("master-styles"):
            text.write_blocks(master)
    package.read_pictures(document)


class _Text:
    def __init__(self, package: Package, roots: list[Element], document: Document) -> None:
        self._package = package
        self._document = document
        self._styles = {style.get("name"): style for root in roots for style in root.iter("style")}
        self._labels = _number_paragraphs(roots)

    def write_blocks(self, element: Element) -> None:
        for child in element:
            if child.tag == "h":
                self._document.add_heading(self._extract(child), int(child.get("outline-level", 1)))
            elif child.tag == "frame" and child.get("class") == "title":
                self._document.add_heading(self._join_children(child), 1)
            elif child.tag in ("p", "object", "object-ole", "title", "desc"):
                self._document.add_text(self._extract(child))
            elif child.tag == "table":
                self._document.add_table(self.list_rows(child))
            elif child.tag not in _UNSEEN:
                self.write_blocks(child)

    def list_rows(self, table: Element) -> Iterator[list[str]]:
        for row in table:
            if row.tag in _ROW_GROUPS:
                yield from self.list_rows(row)
            elif row.tag == "table-row":
                cells: list[str] = []
                for cell in row:  # a merged cell is followed by the cells that it covers
                    times = min(
                        int(cell.get("number-columns-repeated", 1)), MAX_COLUMNS - len(cells)
                    )
                    cells += [self._join_children(cell) or _get_value(cell)] * times
                times = int(row.get("number-rows-repeated", 1))
                yield from repeat(cells, times) if "".join(cells).strip() else [[]]

    def _extract(self, element: Element) -> str:
        tag = element.tag
        if tag in _UNSEEN:
            return ""
        if tag == "s":
            return " " * min(int(element.get("c", 1)), 100)
        if tag == "table":
            return flatten_table(self.list_rows(element))
        if tag in ("object", "object-ole"):
            return self._extract_object(element.get("href", ""))
        if tag == "annotation":
            return f" [{' '.join(map(self._extract, element.iter('p'))).strip()}] "
        inner = _MARKS.get(tag) or self._join_children(element)
        if tag in ("p", "h", "span"):
            inner = self._apply_style(element, inner)
        if tag in ("p", "h", "title", "desc"):
            return f"{self._labels.get(element, '')}{inner}\n"
        if tag in _ASIDES:
            return f" [{inner.strip()}] " if inner.strip() else ""
        return inner

    def _apply_style(self, element: Element, text: str) -> str:
        position = self._find_property(element, "text-position") if element.tag == "span" else None
        if position and not position.startswith("0"):
            text = mark_lowered(text) if position.startswith(("sub", "-")) else mark_raised(text)
        is_plain = self._find_property(element, "text-line-through-style") in (None, "none")
        return text if is_plain else mark_struck(text)

    def _find_property(self, element: Element, name: str) -> str | None:
        style = self._styles.get(element.get("style-name"))
        for _ in range(LEVELS):  # a file can make a style its own parent
            if style is None:
                break
            if value := find_value(style, "text-properties", name):
                return value
            style = self._styles.get(style.get("parent-style-name"))
        return None

    def _join_children(self, element: Element) -> str:
        tails = (self._extract(child) + (child.tail or "") for child in element)
        return (element.text or "") + "".join(tails)

    def _extract_object(self, link: str) -> str:
        """Return the text of an equation or a chart, which is a document in a folder."""
        root = self._package.parse(f"{link.removeprefix('./').rstrip('/')}/content.xml")
        if root.tag == "math":
            return _format_math(root)
        if root.find("body/chart") is None:
            self._document.omit(EMBEDDED_FILES)
            return ""
        return "".join(map(self._extract, root.iterfind("body/chart")))


def _get_value(cell: Element) -> str:
    """Return the value of a cell that a program wrote without the text that shows it."""
    names = ("value", "date-value", "time-value", "boolean-value", "string-value")
    return next(filter(None, map(cell.get, names)), "")


def _format_math(element: Element) -> str:
    parts = list(map(_format_math, element)) or [element.text or ""]
    return format_mathml(element.tag, parts)


def _number_paragraphs(roots: list[Element]) -> dict[Element, str]:
    """Return the number or the bullet of each heading and list item, which are not stored."""
    labels: dict[Element, str] = {}
    styles = {s.get("name"): s for root in roots for s in root.iter("list-style")}
    counted: dict[str | None, list[int]] = {}

    def visit(parent: Element, style: Element, counters: list[int], level: int) -> None:
        for child in parent:
            if child.tag == "list" and not level:
                name = child.get("style-name")
                continues = child.get("continue-numbering") == "true" or child.get("continue-list")
                earlier = counted.get(child.get("continue-list") or name, []) if continues else []
                counted[name] = counted[child.get("id")] = earlier
                visit(child, styles.get(name, Element("none")), earlier, 1)
                continue
            if child.tag == "list-item" and len(child) and child[0].tag in ("p", "h"):
                labels[child[0]] = _count(style, counters, level, child.get("start-value"))
            if child.tag not in _UNSEEN:
                is_within = child.tag in ("list", "list-item", "list-header")
                visit(child, style, counters, level + (child.tag == "list") if is_within else 0)

    visit(roots[-1], Element("none"), [], 0)
    for outline in roots[0].iter("outline-style"):
        counters: list[int] = []
        for heading in roots[-1].iter("h"):
            if heading not in labels and heading.get("is-list-header") != "true":
                level = int(heading.get("outline-level", 1))
                labels[heading] = _count(outline, counters, level, heading.get("start-value"))
    return labels


def _count(style: Element, counters: list[int], level: int, restart: str | None) -> str:
    """Count a paragraph, and return its label with a space after it."""
    level = max(1, min(level, LEVELS))
    forms = {int(form.get("level", 0)): form for form in style}
    form = forms.get(level, Element("none"))
    is_first = len(counters) < level
    counters[:] = [*counters, *[1] * level][:level]
    first = restart or (form.get("start-value", "1") if is_first else None)
    counters[-1] = int(first) if first else counters[-1] + 1
    if not form.get("num-format"):
        return "- " if form.tag == "list-level-style-bullet" else ""
    shown = range(max(level - int(form.get("display-levels", 1)), 0), level)
    numbers = [
        format_number(counters[n], forms.get(n + 1, form).get("num-format", "1")) for n in shown
    ]
    return f"{form.get('num-prefix', '')}{'.'.join(numbers)}{form.get('num-suffix', '')} "
