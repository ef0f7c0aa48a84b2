"""Each format's reader, called in this process."""

import io
import shutil
import zipfile
from datetime import date
from email.message import EmailMessage

import docx
import odfdo
import openpyxl
import pypdf
import pytest
import xlwt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

from perdure.integrations.readers import ocr
from perdure.integrations.readers.dispatch import read_format
from perdure.integrations.readers.document import Document, Full, Refused
from perdure.runtime.workspace.formats import choose_format, choose_media_type
from perdure.runtime.workspace.passages import split_passages
from tests.rig.samples import pdf, save, scan, slides, word, workbook
from tests.rig.storage import program


def read(name, content):
    document, media_type = Document(1 << 20, 300), choose_media_type(name, None)
    read_format(choose_format(name, media_type, content), content, media_type, document)
    return document


def place_of(word, document):
    passages = split_passages(document.text, "", document.outline)
    return next(passage.place for passage in passages if word in passage.text)


@pytest.fixture
def no_tesseract(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)


def test_word_keeps_clause_numbers_columns_powers_and_fractions():
    source = docx.Document()
    source.add_heading("Terms", 1)
    for clause in ("Pay.", "Leave."):
        source.add_paragraph(clause, "List Number")
    limit = source.add_paragraph("Limit 10")
    limit.add_run("6").font.superscript = True
    parts = "".join(
        f"<m:{p}><m:r><m:t>{t}</m:t></m:r></m:{p}>" for p, t in [("num", 1), ("den", 2)]
    )
    source.add_paragraph()._p.append(
        parse_xml(f"<m:oMath {nsdecls('m')}><m:f>{parts}</m:f></m:oMath>")
    )
    head, total = source.add_table(2, 3).rows
    for cell, text in zip(head.cells, ("Item", "Net", "Gross"), strict=True):
        cell.text = text
    total.cells[0].merge(total.cells[1]).text, total.cells[2].text = "Total", "120"
    document = read("a.docx", save(source))
    assert document.text.strip().splitlines() == [
        *("Terms", "1. Pay.", "2. Leave.", "Limit 10^6", "(1/2)"),
        *("| Item | Net | Gross |", "| Total |  | 120 |"),
    ]
    assert (place_of("Leave", document), document.describe_omissions()) == (
        {"headings": ["Terms"]},
        [],
    )


def test_a_page_keeps_list_numbers_spans_and_powers():
    page = b"""<ol start=3><li>10<sup>6</sup> of CO<sub>2</sub></ol><script>hidden</script>
        <table><tr><th>A<th>B<th>C<tr><td rowspan=2>x<td colspan=2>y<tr><td>1<td>2</table>"""
    assert read("a.html", page).text == "3. 10^6 of CO₂\n| A | B | C |\n| x | y |\n|  | 1 | 2 |\n"


@pytest.mark.parametrize("above", [[], ["Goods", None, "Losses"]])
def test_a_sheet_s_passages_have_the_header_under_its_title(above):
    rows = [[f"part{n}", n, n % 7] for n in range(400)]
    stock = [["Stock, spring"], above, ["Part", "Held", "Damaged"], *rows]
    document = read("a.xlsx", workbook(Cover=[["Hello"]], Stock=stock))
    header = "| Part | Held | Damaged |"
    assert place_of("part390", document) == {"sheet": "Stock", "table_header": header}


def test_cells_read_as_they_are_shown_and_a_formula_without_a_value_is_owned_up_to():
    book = openpyxl.Workbook()
    book.active.append([date(2027, 1, 5), 0.19, 501, 0.1 + 0.2, True, "=B1*2"])
    book.active["B1"].number_format, book.active["C1"].number_format = "0%", "00000"
    document = read("a.xlsx", save(book))
    assert "| 2027-01-05 | 19% | 00501 | 0.3 | TRUE |" in document.text
    assert document.describe_omissions() == ["Some formulas were saved without their values."]


def test_three_kinds_of_workbook_read_alike():
    rows = [["Item", "Sum"], ["Crème", 120]]
    old, free, table = xlwt.Workbook(), odfdo.Document("spreadsheet"), odfdo.Table("Costs")
    sheet = old.add_sheet("Costs")
    for y, row in enumerate(rows):
        for x, value in enumerate(row):
            sheet.write(y, x, value)
    table.set_values(rows)
    free.body.clear()
    free.body.append(table)
    files = {"a.xlsx": workbook(Costs=rows), "a.xls": save(old), "a.ods": save(free)}
    texts = {read(name, content).text.strip() for name, content in files.items()}
    assert texts == {"Sheet: Costs\n| Item | Sum |\n| Crème | 120 |"}


def test_a_slide_has_its_number_and_title():
    document = read("a.pptx", slides(("Intro", "Hello"), ("Growth", "We hire.")))
    assert place_of("hire", document) == {"slide": 2, "headings": ["Growth"]}


def test_an_open_document_text_has_its_headings_numbered_as_its_template_says():
    source = odfdo.Document("text")
    source.body.extend([odfdo.Header(1, "Birds"), odfdo.Paragraph("Parrots talk.")])
    assert place_of("Parrots", read("a.odt", save(source))) == {"headings": ["1. Birds"]}


def test_a_book_is_read_in_the_order_of_its_spine():
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as book:
        book.writestr("META-INF/container.xml", '<c><rootfile full-path="b/book.opf"/></c>')
        items = "".join(f'<item id="{n}" href="{n}.xhtml"/><itemref idref="{n}"/>' for n in "zam")
        book.writestr("b/book.opf", f"<package>{items}</package>")
        book.writestr("b/a.xhtml", "<title/><p>Second</p>")
        book.writestr("b/z.xhtml", "<p>First</p>")
    document = read("a.epub", saved.getvalue())
    assert document.text.split() == ["First", "Second"]
    assert document.describe_omissions() == ["Some chapters are missing from the file (b/m.xhtml)."]


def test_rich_text_keeps_its_code_page_powers_and_cells():
    source = rb"{\rtf1\ansi\ansicpg1251 \'d5\'eb\'e5\'e1 10{\super 6}\par\trowd a\cell b\cell\row}"
    assert read("a.rtf", source).text == "Хлеб 10^6\n| a | b |\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_email_gives_its_attachments_and_names_those_it_cannot(encoding):
    mail = EmailMessage()
    mail["Subject"] = "Commande reçue"
    mail.set_content("Crème brûlée", charset="latin-1", cte="base64")
    for name, content in (("terms.docx", word("Pay soon.")), ("song.mp3", bytes(range(256)))):
        mail.add_attachment(content, "application", "octet-stream", filename=name)
    document = read("a.eml", mail.as_string().encode(encoding))
    assert document.text.startswith("Subject: Commande reçue\nCrème brûlée\n")
    assert place_of("Pay soon.", document) == {"headings": ["Attachment: terms.docx"]}
    assert document.describe_omissions() == ["Some attachments could not be read (song.mp3)."]


def test_a_form_s_value_is_on_its_page():
    writer, saved = pypdf.PdfWriter(io.BytesIO(pdf("Cover", "Tenant"))), io.BytesIO()
    field = {
        "/Subtype": NameObject("/Widget"),
        "/T": TextStringObject("Name"),
        "/V": TextStringObject("Zoë"),
    }
    widget = DictionaryObject({NameObject(key): value for key, value in field.items()})
    writer.pages[1][NameObject("/Annots")] = ArrayObject([widget])
    writer.write(saved)
    assert place_of("Name: Zoë", read("a.pdf", saved.getvalue())) == {"page": 2}


def test_a_scanned_page_is_read_by_ocr():
    program("tesseract")
    document = read("a.pdf", pdf("Cover", scan("The deposit is returned in June.")))
    assert place_of("deposit is returned", document) == {"page": 2}
    assert document.describe_omissions() == []


def test_without_ocr_a_scan_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(ocr, "find_spec", lambda _: None)
    [omission] = read("a.pdf", pdf("Cover", scan("One"), scan("Two"))).describe_omissions()
    assert "extra `ocr`" in omission
    assert omission.endswith("(page 2, page 3).")


@pytest.mark.usefixtures("no_tesseract")
def test_without_ocr_a_picture_in_a_document_is_owned_up_to():
    source = docx.Document()
    source.add_picture(io.BytesIO(save(scan("Signed"), "PNG")))
    assert read("a.docx", save(source)).describe_omissions() == [
        "Pictures were left out, because OCR needs the program `tesseract`."
    ]


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.pptx", "a.odt", "a.epub", "a.pdf"])
def test_a_cut_file_is_refused(name):
    with pytest.raises(Refused, match="damaged"):
        read(name, word("Hello")[:500])


def test_a_reader_that_runs_out_of_time_says_so():
    document = Document(1 << 20, 0)
    with pytest.raises(Full):
        read_format("pdf", pdf("Hello"), "", document)
    assert "takes too long" in document.describe_omissions()[0]
