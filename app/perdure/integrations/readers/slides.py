"""PowerPoint's presentations, slide shows and templates."""

from xml.etree.ElementTree import Element

from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.notation import format_number
from perdure.integrations.readers.office import OfficeText, write_drawings
from perdure.integrations.readers.packages import Package, find_value
from perdure.integrations.readers.pictures import read_embedded_picture

_PRESENTATION = "ppt/presentation.xml"
_NUMBER_STYLES = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def read(content: bytes, media_type: str, document: Document) -> None:
    package = Package(content)
    if _PRESENTATION not in package.NameToInfo:
        raise Refused("It holds no presentation.")
    relations = package.find_relations(_PRESENTATION)
    layouts: list[str] = []
    for number, entry in enumerate(package.parse(_PRESENTATION).iterfind("sldIdLst/sldId"), 1):
        document.begin_part(slide=number)
        if slide := relations.get(entry.get("id")):
            _write_slide(package, slide.part, document)
            layouts += package.list_related(slide.part, "slideLayout")
        else:
            document.omit("Some slides are missing from the file")
    document.begin_part()
    _write_layouts(package, list(dict.fromkeys(layouts)), document)


def _write_slide(package: Package, name: str, document: Document) -> None:
    text = _SlideText(document)
    text.write_slide(package.parse(name))
    write_drawings(package, name, document)
    for part in package.list_related(name, "notesSlide", "comments"):
        root = package.parse(part)
        text.write_slide(root)
        for comment in root.iterfind("cm/text"):
            document.add_text(comment.text or "")
    for part in package.list_related(name, "image"):
        read_embedded_picture(package.read(part), document)


def _write_layouts(package: Package, layouts: list[str], document: Document) -> None:
    """Write, once, the text that slides show from their layouts and masters."""
    masters = [part for name in layouts for part in package.list_related(name, "slideMaster")]
    texts = [
        OfficeText(document).extract(body)
        for name in dict.fromkeys(layouts + masters)
        for shape in package.parse(name).iter("sp")
        if shape.find("nvSpPr/nvPr/ph") is None  # a placeholder has only a prompt
        for body in shape.iterfind("txBody")
    ]
    for text in dict.fromkeys(texts):
        document.add_text(text)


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
