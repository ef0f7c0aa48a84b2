"""Each format's reader, called in this process."""

import io
import shutil
import zipfile
from datetime import date, timedelta
from email.message import EmailMessage

import docx
import odfdo
import openpyxl
import pptx
import pypdf
import pytest
import xlwt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from fpdf import FPDF
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

from perdure.integrations.readers import ocr
from perdure.integrations.readers.cell_values import format_value
from perdure.integrations.readers.dispatch import read_format
from perdure.integrations.readers.document import Document, Full, Refused
from perdure.runtime.workspace.formats import choose_format, choose_media_type
from perdure.runtime.workspace.passages import split_passages
from tests.rig.samples import pdf, rewrite, save, scan, slides, word, workbook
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
    assert document.describe_omissions() == [
        "Some formulas were saved without their values (sheet Sheet)."
    ]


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


def write_changed_rent():
    """The same line in each format that can raise and strike text, by a style where it has them."""
    source = docx.Document()
    source.styles.add_style(
        "Power", docx.enum.style.WD_STYLE_TYPE.CHARACTER
    ).font.superscript = True
    line = source.add_paragraph()
    line.add_run("9").font.strike = line.add_run("00").font.strike = True
    line.add_run("10").font.strike = False
    line.add_run("6", "Power")
    free = odfdo.Document("text")
    for style in (
        '"Void"><style:text-properties style:text-line-through-style="solid"/>',
        '"Power"><style:text-properties style:text-position="super 58%"/>',
        '"T1" style:parent-style-name="Power">',
    ):
        tag = f'<style:style style:family="text" style:name={style}</style:style>'
        free.insert_style(odfdo.Element.from_tag(tag))
    spans = '<text:span text:style-name="Void">900</text:span>10<text:span text:style-name="T1">6'
    free.body.append(odfdo.Element.from_tag(f"<text:p>{spans}</text:span></text:p>"))
    return {
        "a.docx": save(source),
        "a.odt": save(free),
        "a.html": b"<p><del>900</del>10<sup>6</sup>",
        "a.rtf": rb"{\rtf1\ansi {\deleted\revauthdel1 8}{\strike 900}10{\super 6}}",
    }


@pytest.mark.parametrize("name", ["a.docx", "a.odt", "a.html", "a.rtf"])
def test_struck_and_raised_numbers_do_not_join_their_neighbours(name):
    assert read(name, write_changed_rent()[name]).text.strip() == "~~900~~10^6"


def test_a_pdf_keeps_raised_and_lowered_text():
    source = FPDF()
    source.add_page()
    source.set_font("helvetica")
    source.write_html("10<sup>6</sup> of CO<sub>2</sub>")
    for size, x, y, text in ((12, 10, 50, "5"), (8, 12.4, 48.5, "3"), (8, 10, 60, "small print")):
        source.set_font_size(size)
        source.text(x, y, text)
    assert read("a.pdf", bytes(source.output())).text == "10^6 of CO₂\n5^3\nsmall print\n"


@pytest.mark.usefixtures("no_tesseract")
@pytest.mark.parametrize(("mode", "omissions"), [("FILL", 1), ("INVISIBLE", 0)])
def test_a_long_stamp_is_not_taken_for_a_scan_s_text_layer(mode, omissions):
    source = FPDF()
    source.add_page()
    source.set_font("helvetica")
    source.image(scan("Deposit"), 0, 0, source.w, source.h)
    source.text_mode = mode
    source.multi_cell(150, text="Signed electronically. " * 12)
    assert len(read("a.pdf", bytes(source.output())).describe_omissions()) == omissions


def test_text_after_more_scans_than_there_is_time_for_is_kept(monkeypatch):
    program("tesseract")
    monkeypatch.setattr("perdure.integrations.readers.document.OCR_SHARE", 0)
    document = read("a.pdf", pdf(scan("One"), "Annex"))
    assert place_of("Annex", document) == {"page": 2}
    assert document.describe_omissions() == [
        "Scanned pages were left out, because OCR of them all takes too long (page 1)."
    ]


def test_a_form_s_list_gives_the_label_of_its_choice():
    writer, saved = pypdf.PdfWriter(io.BytesIO(pdf("Cover"))), io.BytesIO()
    field = {
        "/Subtype": NameObject("/Widget"),
        "/T": TextStringObject("Country"),
        "/V": TextStringObject("48"),
        "/Opt": ArrayObject([ArrayObject(map(TextStringObject, ["48", "Poland"]))]),
    }
    widget = DictionaryObject({NameObject(key): value for key, value in field.items()})
    writer.pages[0][NameObject("/Annots")] = ArrayObject([widget])
    writer.write(saved)
    assert "Country: Poland" in read("a.pdf", saved.getvalue()).text


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (12.5, '#,##0.00 "zł"', "12.5 zł"),
        (45, '"R$" 0.00', "R$ 45"),
        (3, "#,##0.00\\ [$€-407];[Red]\\-0", "3 €"),
        (-3, '_("$"* #,##0_);_("$"* \\(#,##0\\)', "$-3"),
        (-3, "+0;-0", "-3"),
        (15, '"INV-"0000', "INV-0015"),
        (21234, "00000\\-0000", "00002-1234"),
        (1234567, '#,##0,"k"', "1234567"),
        (5, '0"%"', "5%"),
        (0.05, "0.0%", "5%"),
        (7, "General", "7"),
        (timedelta(hours=37.5), "[h]:mm", "37:30:00"),
    ],
)
def test_a_number_keeps_its_unit_and_its_size(value, number_format, shown):
    assert format_value(value, number_format) == shown


def test_a_sheet_has_its_own_comments_charts_and_footer():
    book = openpyxl.load_workbook(io.BytesIO(workbook(Costs=[["a_x000D_\nb", 9]], Last=[["z"]])))
    sheet, chart = book["Costs"], BarChart()
    sheet["B1"].font, sheet["B1"].comment = Font(strike=True), Comment("Waived", "")
    sheet.oddFooter.left.text, sheet.oddFooter.right.text = "R&&D only", "Page &P of &N"
    chart.title = "Trend"
    chart.add_data(Reference(sheet, 2, 1))
    sheet.add_chart(chart)
    assert read("a.xlsx", save(book)).text.startswith(
        "Sheet: Costs\n| a b | ~~9~~ |\nComment on B1: Waived\nTrend\nR&D only\n\nSheet: Last\n"
    )


def make_strict(name, part):
    for standard in (b"spreadsheetml", b"presentationml", b"drawingml", b"officeDocument"):
        usual = b"http://schemas.openxmlformats.org/%s/2006/" % standard
        part = part.replace(usual, b"http://purl.oclc.org/ooxml/%s/" % standard)
    return part


def test_strict_files_and_slide_shows_read_like_the_usual_ones():
    book, deck = workbook(Costs=[["Rent", 900]]), slides(("Intro", "Hello"))
    show = rewrite(deck, lambda _, part: part.replace(b"presentation.main", b"slideshow.main"))
    assert read("a.xlsx", rewrite(book, make_strict)).text == read("a.xlsx", book).text
    assert read("a.pptx", rewrite(deck, make_strict)).text.split() == ["Intro", "Hello"]
    assert read("a.ppsx", show).text.split() == ["Intro", "Hello"]


def test_a_missing_sheet_or_slide_is_owned_up_to():
    def drop_second(name, part):
        return None if name.endswith(("sheet2.xml", "slide2.xml")) else part

    book = rewrite(workbook(Costs=[[1]], Stock=[[2]]), drop_second)
    deck = rewrite(slides(("A", "a"), ("B", "b")), drop_second)
    assert read("a.xlsx", book).describe_omissions() + read(
        "a.pptx", deck
    ).describe_omissions() == [
        "Some sheets are missing from the file (Stock).",
        "Some slides are missing from the file (slide 2).",
    ]


def test_a_presentation_gives_its_notes_and_once_the_text_on_its_master():
    deck = pptx.Presentation(io.BytesIO(slides(("A", "a"), ("B", "b"))))
    deck.slides[0].notes_slide.notes_text_frame.text = "Pause."
    box = deck.slides[1].shapes.add_textbox(0, 0, 9, 9)
    box.text = "Confidential"
    deck.slide_master.shapes._spTree.append(box._element)
    assert read("a.pptx", save(deck)).text.split() == ["A", "a", "Pause.", "B", "b", "Confidential"]


def test_an_old_workbook_names_its_password_and_its_pictures():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Costs")
    sheet.write(0, 0, 1.5625, xlwt.easyxf(num_format_str="[h]:mm"))
    sheet.insert_bitmap_data(save(scan("").resize((8, 8)).convert("RGB"), "BMP"), 1, 1)
    xlwt_picture, excel_picture = b"\1\0\0\0\x08\0", b"\x15\0\x12\0\x08\0"
    document = read("a.xls", save(book).replace(xlwt_picture, excel_picture))
    assert "| 37:30:00 |" in document.text
    assert "saved as XLSX" in document.describe_omissions()[0]
    interface_header, file_password = b"\xe1\0\2\0", b"\x2f\0\2\0"
    with pytest.raises(Refused, match="protected by a password"):
        read("a.xls", save(book).replace(interface_header, file_password, 1))


def test_rich_text_keeps_merged_cells_and_cells_of_several_paragraphs_in_their_columns():
    full = rb"\trowd\cellx1000\cellx2000\cellx3000\pard\intbl Big\par item\cell Net\cell Gross"
    merged = rb"\trowd\cellx1995\cellx3000\pard\intbl Total\cell 120"
    source = rb"{\rtf1\ansi %s\cell\row%s\cell\row\pard One\par Two}" % (full, merged)
    assert (
        read("a.rtf", source).text == "| Big item | Net | Gross |\n| Total |  | 120 |\nOne\nTwo\n"
    )


@pytest.mark.parametrize(("subtype", "body"), [("html", ""), ("x-amp-html", "<p>Loading")])
def test_an_email_s_body_is_the_richest_one_that_says_something(subtype, body):
    mail = EmailMessage()
    mail.set_content("Pay soon.")
    mail.add_alternative(body, subtype=subtype)
    assert read("a.eml", bytes(mail)).text == "Pay soon.\n"


def test_characters_that_an_email_s_charset_lacks_are_owned_up_to():
    source = b"Content-Type: text/plain; charset=utf-8\n\nCr\xe8me"
    assert "could not be decoded" in read("a.eml", source).describe_omissions()[0]
