"""Excel's workbooks. A cell gives its value, and a formula the value that it had when saved."""

import html
import io
import re
import zipfile
from typing import Any

import openpyxl
from openpyxl.cell.rich_text import CellRichText, TextBlock

from perdure.integrations.readers.cell_values import format_value
from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.notation import mark_lowered, mark_raised, mark_struck
from perdure.integrations.readers.office import OfficeText, write_drawings
from perdure.integrations.readers.packages import Package

_WORKBOOK = "xl/workbook.xml"
_STRICT = {
    b"http://purl.oclc.org/ooxml/spreadsheetml/": b"spreadsheetml/2006/",
    b"http://purl.oclc.org/ooxml/officeDocument/": b"officeDocument/2006/",
}
"""Strict Open XML's namespaces, and how the usual ones end."""
_UNCALCULATED = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*><f[^<>]*(/>|>[^<]*</f>)(<v ?/>|<v></v>)?</c>'
)
_MARGIN = re.compile(rb"<(?:odd|even|first)(?:Header|Footer)\b[^<>]*>([^<]+)<")
_MARGIN_CODE = re.compile(r'&"[^"]*"|&K.{6}|&\d+|(?:Page )?&P(?: of &N)?|&(&)|&.')
_ESCAPED_CONTROL = re.compile("_x00[01][0-9A-F]_")


def read(content: bytes, media_type: str, document: Document) -> None:
    package = Package(content)
    if package.list_parts(r"xl/workbook\.bin"):
        raise Refused("It is in Excel's binary format. Save it as XLSX.")
    workbook = openpyxl.load_workbook(
        _convert_strict(package) or io.BytesIO(content),
        read_only=True,
        data_only=True,
        rich_text=True,
        keep_links=False,
    )
    grids = {sheet.title: sheet for sheet in workbook.worksheets}
    relations = package.find_relations(_WORKBOOK)
    parts = {
        entry.get("name"): relations.get(entry.get("id"))
        for entry in package.parse(_WORKBOOK).iterfind("sheets/sheet")
    }
    for title in workbook.sheetnames:
        document.begin_part(sheet=title)
        if grid := grids.get(title):  # a sheet may be only a chart
            grid.reset_dimensions()  # some programs state wrong ones
            document.add_table(list(map(_format_cell, row)) for row in grid.iter_rows())
        if relation := parts.get(title):
            _write_surroundings(package, relation.part, document)
    document.begin_part()
    for missing in sorted(filter(None, parts.keys() - workbook.sheetnames)):
        document.omit("Some sheets are missing from the file", missing)
    package.read_pictures(document)


def _convert_strict(package: Package) -> io.BytesIO | None:
    """Return a strict workbook in the usual namespaces, since openpyxl finds no sheets in it."""
    if _WORKBOOK not in package.NameToInfo or not any(map(package.read(_WORKBOOK).count, _STRICT)):
        return None
    converted = io.BytesIO()
    with zipfile.ZipFile(converted, "w") as archive:
        for name in package.list_parts(r".*\.(xml|rels)"):
            part = package.read(name)
            for strict, usual in _STRICT.items():
                part = part.replace(strict, b"http://schemas.openxmlformats.org/" + usual)
            archive.writestr(name, part)
    return converted


def _write_surroundings(package: Package, name: str, document: Document) -> None:
    """Write what a sheet has besides cells: comments, drawings, and what is printed in margins."""
    comments: dict[str | None, str] = {}
    for part in package.list_related(name, "threadedComment"):
        for reply in package.parse(part).iter("threadedComment"):
            cell = reply.get("ref")
            comments[cell] = f"{comments.get(cell, '')}{reply.findtext('text', '')}\n"
    for part in package.list_related(name, "comments"):  # with a copy of each thread
        for note in package.parse(part).iter("comment"):
            comments.setdefault(note.get("ref"), OfficeText(document).extract(note))
    for cell, said in comments.items():
        document.add_text(f"Comment on {cell}: {said}")
    write_drawings(package, name, document)
    source = package.read(name)
    for margin in dict.fromkeys(_MARGIN.findall(source)):
        text = html.unescape(margin.decode(errors="replace"))
        document.add_text(" ".join(_MARGIN_CODE.sub(lambda code: code[1] or " ", text).split()))
    if _UNCALCULATED.search(source):
        document.omit("Some formulas were saved without their values")


def _format_cell(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, CellRichText):
        text = "".join(map(_format_run, cell.value))
    else:
        text = _mark(format_value(cell.value, cell.number_format or ""), cell.font)
    return _ESCAPED_CONTROL.sub(" ", text)


def _format_run(run: str | TextBlock) -> str:
    return _mark(str(run), run.font) if isinstance(run, TextBlock) else run


def _mark(text: str, font: Any) -> str:
    if font.vertAlign in ("superscript", "subscript"):
        text = mark_raised(text) if font.vertAlign == "superscript" else mark_lowered(text)
    return mark_struck(text) if font.strike else text
