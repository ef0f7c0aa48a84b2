"""PowerPoint's presentations."""

import io
from xml.etree.ElementTree import Element

from pptx import Presentation
from pptx.opc.package import Part

from perdure.integrations.readers.document import Document
from perdure.integrations.readers.notation import format_number
from perdure.integrations.readers.office import EMBEDDED_FILES, OfficeText, write_chart
from perdure.integrations.readers.packages import find_value, parse_xml
from perdure.integrations.readers.pictures import read_embedded_picture

_NUMBER_STYLES = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def read(content: bytes, media_type: str, document: Document) -> None:
    for number, slide in enumerate(Presentation(io.BytesIO(content)).slides, 1):
        document.begin_part(slide=number)
        text = _SlideText(document)
        text.write_slide(parse_xml(slide.part.blob))
        for relation in slide.part.rels.values():
            if not relation.is_external:
                _write_related(relation.reltype.rpartition("/")[2], relation.target_part, text)


class _SlideText(OfficeText):
    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._labels: dict[Element, str] = {}

    def write_slide(self, slide: Element) -> None:
        for body in slide.iter("txBody"):
            self._number_paragraphs(body)
        for shape in list(slide.iter("sp")):
            kind = find_value(shape, "nvSpPr/nvPr/ph", "type")
            if kind in ("title", "ctrTitle"):
                self.document.add_heading("".join(map(self.extract, shape.iter("p"))), 1)
            if kind in ("title", "ctrTitle", "sldNum"):
                shape.clear()
        self.write_blocks(slide)
        for picture in slide.iter("pic"):
            self.document.add_text(self.extract(picture))

    def label_paragraph(self, paragraph: Element) -> str:
        return self._labels.get(paragraph, "")

    def _number_paragraphs(self, body: Element) -> None:
        counters: dict[int, int] = {}
        for paragraph in body.iterfind("p[r]"):
            level = int(find_value(paragraph, "pPr", "lvl") or 0)
            earlier = counters.get(level)
            counters = {each: count for each, count in counters.items() if each < level}
            if (form := paragraph.find("pPr/buAutoNum")) is not None:
                counters[level] = earlier + 1 if earlier else int(form.get("startAt", 1))
                style = _NUMBER_STYLES.get(form.get("type", "")[:7], "1")
                self._labels[paragraph] = f"{format_number(counters[level], style)}. "


def _write_related(kind: str, part: Part, text: _SlideText) -> None:
    document = text.document
    if kind == "image":
        read_embedded_picture(part.blob, document)
    elif kind in ("chart", "chartEx"):
        write_chart(parse_xml(part.blob), document)
    elif kind in ("notesSlide", "diagramData", "comments"):
        root = parse_xml(part.blob)
        text.write_slide(root)
        for comment in root.iterfind("cm/text"):
            document.add_text(comment.text or "")
    elif kind in ("oleObject", "package"):
        document.omit(EMBEDDED_FILES)
