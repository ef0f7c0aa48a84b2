"""Microsoft's compound files. Excel's old workbooks and Outlook's messages are read."""

import io
import re
from datetime import timedelta

import olefile
import xlrd

from perdure.integrations.readers.cell_values import format_value
from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.mail import read_outlook_message

_REFUSED = {
    "EncryptedPackage": "It is protected by a password.",
    "WordDocument": "It is in Word's old format. Save it as DOCX.",
    "PowerPoint Document": "It is in PowerPoint's old format. Save it as PPTX.",
}
_DRAWING = re.compile(rb"\x5d\0..\x15\0\x12\0[\x02\x03\x05\x06\x08\x1e]\0", re.S)
"""The start of a workbook's record for a shape, a chart, a text box or a picture."""
_ELAPSED = re.compile(r"(?i)\[(h+|m+|s+)]")


def read(content: bytes, media_type: str, document: Document) -> None:
    streams = olefile.OleFileIO(io.BytesIO(content))
    if streams.exists("__properties_version1.0"):
        read_outlook_message(content, document)
    elif streams.exists("Workbook") or streams.exists("Book"):
        _read_workbook(content, document)
        document.begin_part()
        if streams.exists("Workbook") and _DRAWING.search(streams.openstream("Workbook").read()):
            document.omit("Charts, text boxes and pictures are read only if it is saved as XLSX")
    else:
        reasons = (reason for name, reason in _REFUSED.items() if streams.exists(name))
        raise Refused(next(reasons, "It is not text, and no reader takes its type."))


def _read_workbook(content: bytes, document: Document) -> None:
    try:
        book = xlrd.open_workbook(
            file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise Refused(_REFUSED["EncryptedPackage"]) from None
        raise

    def format_cell(cell: xlrd.sheet.Cell) -> str:
        value = cell.value
        form = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        number_format = form.format_str if form and form.format_str else ""
        if isinstance(value, float) and _ELAPSED.search(number_format):
            value = timedelta(days=value)
        elif cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(value, book.datemode)
            value = moment.time() if value < 1 else moment
        elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        elif cell.ctype == xlrd.XL_CELL_ERROR:
            value = xlrd.error_text_from_code.get(value)
        return format_value(value, number_format)

    for sheet in book.sheets():
        document.begin_part(sheet=sheet.name)
        document.add_table(list(map(format_cell, row)) for row in sheet.get_rows())
        for (row, column), note in sheet.cell_note_map.items():
            document.add_text(f"Comment on {xlrd.cellname(row, column)}: {note.text}")
