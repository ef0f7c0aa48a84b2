"""Excel's workbooks. A cell gives its value, and a formula the value that it had when saved."""

import io
import re
from datetime import datetime, time
from typing import Any

import openpyxl
from openpyxl.cell.rich_text import CellRichText, TextBlock

from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.notation import mark_lowered, mark_raised
from perdure.integrations.readers.office import OfficeText, write_drawings
from perdure.integrations.readers.packages import Package

_UNCALCULATED = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*><f[^<>]*(/>|>[^<]*</f>)(<v ?/>|<v></v>)?</c>'
)
_LITERALS = re.compile(r'"[^"]*"|\\.|_.')
_CURRENCY = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹])")


def read(content: bytes, media_type: str, document: Document) -> None:
    package = Package(content)
    if package.list_parts(r"xl/workbook\.bin"):
        raise Refused("It is in Excel's binary format. Save it as XLSX.")
    workbook = openpyxl.load_workbook(
        io.BytesIO(content), read_only=True, data_only=True, rich_text=True, keep_links=False
    )
    for sheet in workbook.worksheets:
        document.begin_part(sheet=sheet.title)
        sheet.reset_dimensions()  # some programs state wrong ones
        document.add_table(list(map(_format_cell, row)) for row in sheet.iter_rows())
    document.begin_part()
    sheets = package.list_parts(r"xl/worksheets/\w+\.xml")
    if any(_UNCALCULATED.search(package.read(name)) for name in sheets):
        document.omit("Some formulas were saved without their values")
    for name in package.list_parts(r"xl/(comments/)?comments?\d*\.xml"):
        for comment in package.parse(name).iter("comment"):
            said = OfficeText(document).extract(comment)
            document.add_text(f"Comment on {comment.get('ref')}: {said}")
    write_drawings(package, "xl", document)


def format_value(value: object, number_format: str) -> str:
    """Write a value in full, with the percent sign, currency or zeros that its format adds."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    if "%" in _LITERALS.sub("", number_format):
        return f"{value * 100:.13g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    if not number_format.strip("0") and text.isdecimal():
        return text.zfill(len(number_format))
    currency = _CURRENCY.search(number_format)
    return f"{text} {currency[1] or currency[2]}" if currency else text


def _format_cell(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, CellRichText):
        return "".join(map(_format_run, cell.value))
    return format_value(cell.value, cell.number_format or "")


def _format_run(run: str | TextBlock) -> str:
    alignment = run.font.vertAlign if isinstance(run, TextBlock) else None
    if alignment == "superscript":
        return mark_raised(str(run))
    return mark_lowered(str(run)) if alignment == "subscript" else str(run)
