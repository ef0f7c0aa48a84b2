"""Word's documents. Word stores no clause numbers, so they are counted here as it counts them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.notation import format_number
from perdure.integrations.readers.office import (
    OfficeText,
    label_note,
    write_drawings,
)
from perdure.integrations.readers.packages import Package, find_value

LEVELS = 9
_NUMBER_STYLES = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}


def read(content: bytes, media_type: str, document: Document) -> None:
    package = Package(content)
    bodies = package.list_parts(r"word/document\d*\.xml")
    if not bodies:
        raise Refused("It holds no Word document.")
    text = _WordText(package, document)
    body = package.parse(bodies[0])
    text.write_blocks(body)
    document.begin_part()
    for kind in ("footnote", "endnote"):
        for note in package.parse(f"word/{kind}s.xml"):
            if said := text.extract(note).strip():
                document.add_text(f"{label_note(kind, note)}: {said}")
    for name in package.list_parts(r"word/comments\d*\.xml"):
        for comment in package.parse(name):
            author = f" by {comment.get('author')}" if comment.get("author") else ""
            document.add_text(f"Comment{author}: {text.extract(comment).strip()}")
    for name in package.list_parts(r"word/(header|footer)\d*\.xml"):
        text.write_blocks(package.parse(name))
    for name in package.list_parts(r"word/\w+\.xml"):
        write_drawings(package, name, document)
    package.read_pictures(document)


class _WordText(OfficeText):
    def __init__(self, package: Package, document: Document) -> None:
        super().__init__(document)
        styles = package.parse("word/styles.xml")
        self._styles = {style.get("styleId"): style for style in styles.iterfind("style")}
        self._numbering = _Numbering(package.parse("word/numbering.xml"))

    def write_paragraph(self, paragraph: Element) -> None:
        level = self._find_heading_level(paragraph)
        if level is None:
            super().write_paragraph(paragraph)
        else:
            self.document.add_heading(self.extract(paragraph), level)

    def label_paragraph(self, paragraph: Element) -> str:
        list_id = self._find_property(paragraph, "pPr/numPr/numId")
        if list_id is None or paragraph.find("pPr/rPr/del") is not None:
            return ""
        level = self._find_property(paragraph, "pPr/numPr/ilvl")
        return self._numbering.count(list_id, int(level or 0))

    def find_run_format(self, run: Element) -> Element:
        if run.find("rPr/rStyle") is None:
            return super().find_run_format(run)
        format = Element("rPr")  # in which the first property of a kind is the one found
        for each in self._list_with_styles(run, "rPr/rStyle"):
            format.extend(each.findall("rPr/*"))
        return format

    def _find_heading_level(self, paragraph: Element) -> int | None:
        if outline_level := self._find_property(paragraph, "pPr/outlineLvl"):
            return int(outline_level) + 1 if int(outline_level) < LEVELS else None
        name = self._find_property(paragraph, "name") or find_value(paragraph, "pPr/pStyle")
        found = re.fullmatch(r"(?i)heading ?(\d)|title", name or "")
        return int(found[1] or 0) if found else None

    def _find_property(self, paragraph: Element, path: str) -> str | None:
        styled = self._list_with_styles(paragraph, "pPr/pStyle")
        values = (find_value(each, path) for each in styled)
        return next((value for value in values if value is not None), None)

    def _list_with_styles(self, element: Element, style_path: str) -> Iterator[Element]:
        yield element
        id = find_value(element, style_path)
        seen = set()
        while id and id in self._styles and id not in seen:
            seen.add(id)
            yield self._styles[id]
            id = find_value(self._styles[id], "basedOn")


class _Numbering:
    """The counters of a document's lists. Lists with one definition share theirs."""

    def __init__(self, root: Element) -> None:
        self._lists = {each.get("numId"): each for each in root.iterfind("num")}
        definitions = root.findall("abstractNum")
        by_style = {find_value(each, "styleLink"): each for each in definitions}
        self._definitions = {
            each.get("abstractNumId"): by_style.get(find_value(each, "numStyleLink") or "", each)
            for each in definitions
        }
        self._counters: dict[Element, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def count(self, list_id: str, level: int) -> str:
        """Count a paragraph, and return its label with a space after it."""
        numbered = self._lists.get(list_id)
        if numbered is None:
            return ""
        definition = self._definitions.get(find_value(numbered, "abstractNumId"), numbered)
        levels = {int(each.get("ilvl", 0)): each for each in definition.iterfind("lvl")}
        levels |= {int(each.get("ilvl", 0)): each for each in numbered.iter("lvl")}
        if level not in levels:
            return ""
        counters = self._counters[definition]
        restart = find_value(numbered, f"lvlOverride[@ilvl='{level}']/startOverride")
        if restart and (list_id, level) not in self._begun:
            counters[level] = int(restart) - 1
        self._begun.add((list_id, level))
        _advance(counters, levels, level)
        return _format_label(counters, levels, level)


def _advance(counters: dict[int, int], levels: dict[int, Element], level: int) -> None:
    for each, form in levels.items():
        start = int(find_value(form, "start") or 0)
        if each < level:
            counters.setdefault(each, start)
        elif each == level:
            counters[each] = counters.get(each, start - 1) + 1
        elif level < int(find_value(form, "lvlRestart") or LEVELS):
            counters.pop(each, None)


def _format_label(counters: dict[int, int], levels: dict[int, Element], level: int) -> str:
    form = levels[level]
    if find_value(form, "numFmt") == "bullet":
        return "- "

    def format_counter(found: re.Match[str]) -> str:
        each = int(found[1]) - 1
        style = find_value(levels.get(each, form), ".//numFmt") or ""
        if style == "none":
            return ""
        is_legal = form.find("isLgl") is not None
        return format_number(
            counters.get(each, 1), "1" if is_legal else _NUMBER_STYLES.get(style, "1")
        )

    label = re.sub(r"%(\d)", format_counter, find_value(form, "lvlText") or "").strip()
    return f"{label} " if label else ""
