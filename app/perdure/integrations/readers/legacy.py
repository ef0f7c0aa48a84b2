"""Microsoft's compound files. Excel's old workbooks and Outlook's messages are read."""

import io

import olefile
import xlrd

from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.mail import read_outlook_message
from perdure.integrations.readers.sheets import format_value

_REFUSED = {
    "EncryptedPackage": "It is protected by a password.",
    "WordDocument": "It is in Word's old format. Save it as DOCX.",
    "PowerPoint Document": "It is in PowerPoint's old format. Save it as PPTX.",
}


def read(content: bytes, media_type: str, document: Document) -> None:
    streams = olefile.OleFileIO(io.BytesIO(content))
    if streams.exists("__properties_version1.0"):
        read_outlook_message(content, document)
    elif streams.exists("Workbook") or streams.exists("Book"):
        _read_workbook(content, document)
    else:
        reasons = (reason for name, reason in _REFUSED.items() if streams.exists(name))
        raise Refused(next(reasons, "It is not text, and no reader takes its type."))


def _read_workbook(content: bytes, document: Document) -> None:
    book = xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def format_cell(cell: xlrd.sheet.Cell) -> str:
        value = cell.value
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(value, book.datemode)
            value = moment.time() if value < 1 else moment
        elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        elif cell.ctype == xlrd.XL_CELL_ERROR:
            value = xlrd.error_text_from_code.get(value)
        form = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return format_value(value, form.format_str if form and form.format_str else "")

    for sheet in book.sheets():
        document.begin_part(sheet=sheet.name)
        document.add_table(list(map(format_cell, row)) for row in sheet.get_rows())
        for (row, column), note in sheet.cell_note_map.items():
            document.add_text(f"Comment on {xlrd.cellname(row, column)}: {note.text}")
