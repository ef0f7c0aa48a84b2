"""Web pages, as a reader sees them."""

import re
from collections.abc import Iterator

import lxml.html
from lxml.html import HtmlElement

from perdure.core.text import decode_text
from perdure.integrations.readers.document import Document, pad_cell
from perdure.integrations.readers.notation import (
    format_mathml,
    format_number,
    mark_lowered,
    mark_raised,
    mark_struck,
    spell_scripts,
)

_UNSEEN = {"script", "style", "template"}
_BLOCK = re.compile(
    "address|article|aside|blockquote|br|caption|d[dlt]|details|div|fig.*|footer|form|h[1-6r]"
    "|header|li|main|nav|[ou]l|option|p|pre|section|summary|table|title|t[dhr]"
)
_HEADING = re.compile("h[1-6]")
_ALIGNMENT = re.compile(r"(?i)vertical-align:\s*(sup|sub)")
_LAYS_OUT = ".//table | .//h1 | .//h2 | .//h3"


def read(content: bytes, media_type: str, document: Document) -> None:
    write_page(decode_text(content, media_type).normalize(), document)


def write_page(html: str, document: Document) -> None:
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    # Browsers show what follows the closing tags too, and libxml2 would drop it.
    parser.feed(re.sub(r"(?i)</(body|html)\s*>", "", f"{html} ").encode(errors="replace"))
    page = parser.close()
    if page is None:
        return
    if any(error.level_name == "FATAL" for error in parser.feed_error_log):
        document.omit("The rest was left out, because its markup is broken")
    spell_notation(page)
    writer = _Writer(document)
    writer.write(page)
    writer.end_line()


def spell_notation(page: HtmlElement) -> None:
    """Replace raised, lowered and struck text, and formulas, with text that means the same."""
    for formula in list(page.iter("math")):
        _replace_content(formula, _format_math(formula))
    for element in reversed(list(page.iter("sup", "sub", "span"))):
        styled = _ALIGNMENT.search(element.get("style", ""))
        kind = styled[1].lower() if styled else element.tag
        if kind != "span":
            mark = mark_raised if kind == "sup" else mark_lowered
            runs_on = (element.tail or "")[:1].isdecimal()
            _replace_content(element, mark(element.text_content()) + " " * runs_on)
    for element in list(page.iter("del", "s", "strike")):
        _replace_content(element, mark_struck(_extract(element, keeps_spaces=True)))


def _replace_content(element: HtmlElement, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag = "span"
    element.text = re.sub("[\0-\x1f\ufffe\uffff]", " ", spell_scripts(text))


def _format_math(element: HtmlElement) -> str:
    parts = list(map(_format_math, element)) or [(element.text or "").strip()]
    return format_mathml(str(element.tag), parts)


class _Writer:
    """A walk through a page, which writes a line for each block."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._pieces: list[str] = []
        self._label = ""

    def write(self, element: HtmlElement) -> None:
        tag = element.tag
        if not isinstance(tag, str) or tag in _UNSEEN:
            return
        is_block = _BLOCK.fullmatch(tag)
        if is_block:
            self.end_line()
        if _HEADING.fullmatch(tag):
            self._document.add_heading(_extract(element), int(tag[1]))
        elif tag == "pre":
            self._document.add_text(_extract(element, keeps_spaces=True))
        elif tag == "table" and _is_grid(element):
            self._document.add_text(" ".join(map(_extract, element.iterfind("caption"))))
            self._document.add_table(_list_rows(element))
        else:
            self._write_children(element)
        if is_block:
            self.end_line()

    def end_line(self) -> None:
        if line := " ".join("".join(self._pieces).split()):
            self._document.add_text(self._label + line)
            self._label = ""
        self._pieces.clear()

    def _write_children(self, element: HtmlElement) -> None:
        self._pieces.append(_describe(element) + (element.text or ""))
        number = _read_count(element.get("start"), 1) - 1
        for child in element:
            is_numbered = element.tag == "ol" and child.tag == "li"
            if is_numbered:
                self.end_line()
                number = _read_count(child.get("value"), number + 1)
                self._label = f"{format_number(number, element.get('type', '1'))}. "
            self.write(child)
            if is_numbered:
                self._label = ""
            self._pieces.append(child.tail or "")


def _is_grid(table: HtmlElement) -> bool:
    """Tell a table of data from one that lays a page out, or has text outside its cells."""
    if table.xpath(_LAYS_OUT) or not table.xpath(".//tr[count(td | th) > 1]"):
        return False
    outside = (
        "not(ancestor::*[self::td or self::th or self::caption][1][parent::tr or parent::table])"
    )
    return not table.xpath(f".//text()[normalize-space()][{outside}]")


def _list_rows(table: HtmlElement) -> Iterator[list[str]]:
    covered_until: dict[int, int] = {}
    """For each column, the first row that no cell above reaches into."""
    for number, row in enumerate(table.iter("tr")):
        cells: list[str] = []
        for cell in row.iterchildren("td", "th"):
            while covered_until.get(len(cells), 0) > number:
                cells.append("")
            spanned = pad_cell(_extract(cell), cell.get("colspan"))
            for column in range(len(cells), len(cells) + len(spanned)):
                covered_until[column] = number + _read_count(cell.get("rowspan"), 1)
            cells += spanned
        yield cells


def _extract(element: HtmlElement, *, keeps_spaces: bool = False) -> str:
    def join(each: HtmlElement) -> str:
        if not isinstance(each.tag, str) or each.tag in _UNSEEN:
            return ""
        children = "".join(join(child) + (child.tail or "") for child in each)
        text = _describe(each) + (each.text or "") + children
        return (
            f"\n{text}\n"
            if text and _BLOCK.fullmatch(each.tag)
            else text + "\n" * (each.tag == "br")
        )

    return join(element) if keeps_spaces else " ".join(join(element).split())


def _describe(element: HtmlElement) -> str:
    """Return what a picture or a form's field shows."""
    if element.tag == "img":
        return f" {element.get('alt', '')} "
    if element.tag == "option" and "selected" in element.attrib:
        return "☒ "
    kind = element.get("type", "text").lower()
    if element.tag != "input" or kind in ("hidden", "password"):
        return ""
    if kind in ("checkbox", "radio"):
        return " ☒ " if "checked" in element.attrib else " ☐ "
    return f" {element.get('value', '')} "


def _read_count(written: str | None, default: int) -> int:
    return int(written) if written and written.isdecimal() and len(written) < 9 else default
