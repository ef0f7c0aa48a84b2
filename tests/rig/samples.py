"""Documents, written by libraries that real ones are written with."""

import io
import zipfile

import docx
import openpyxl
import pptx
from fpdf import FPDF
from PIL import Image, ImageDraw


def pdf(*pages, **encryption):
    """A page is its text, or a picture that covers it."""
    document = FPDF()
    document.set_font("helvetica")
    for page in pages:
        document.add_page()
        if isinstance(page, str):
            document.cell(text=page)
        else:
            document.image(page, 0, 0, document.w, document.h)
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


def save(document, *options):
    saved = io.BytesIO()
    document.save(saved, *options)
    return saved.getvalue()


def rewrite(package, change):
    """Pass each member's name and bytes through `change`, which drops one by returning None."""
    source, saved = zipfile.ZipFile(io.BytesIO(package)), io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name in source.namelist():
            if (part := change(name, source.read(name))) is not None:
                archive.writestr(name, part)
    return saved.getvalue()


def scan(text):
    page = Image.new("L", (1240, 1754), 255)
    ImageDraw.Draw(page).text((100, 200), text, font_size=40)
    return page


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return save(book)


def slides(*titles_and_texts):
    deck = pptx.Presentation()
    for title, text in titles_and_texts:
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, text
    return save(deck)
