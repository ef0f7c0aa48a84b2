"""Documents, written by libraries that real ones are written with."""

import io

import docx
from fpdf import FPDF


def pdf(text, **encryption):
    document = FPDF()
    document.add_page()
    document.set_font("helvetica")
    document.cell(text=text)
    if encryption:
        document.set_encryption(**encryption)
    return bytes(document.output())


def word(text):
    document, saved = docx.Document(), io.BytesIO()
    paragraph = document.add_paragraph()
    for part in (text[:3], text[3:]):
        paragraph.add_run(part)
    document.add_table(1, 2).rows[0].cells[1].text = "tabled"
    document.save(saved)
    return saved.getvalue()
