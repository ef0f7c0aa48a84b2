"""Pictures of text, read by Tesseract in every language that it has installed."""

import io
import subprocess
from functools import cache
from itertools import groupby
from statistics import mean
from typing import TYPE_CHECKING

from perdure.integrations.readers.document import Document
from perdure.integrations.readers.ocr import find_obstacle

if TYPE_CHECKING:
    from PIL.Image import Image

MIN_PIXELS = 30_000
"""A smaller picture in a document is taken for a logo or an icon."""
MIN_CONFIDENCE = 60
"""Of 100. Below it, a line is usually a photograph's noise."""
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "WMF")
PICTURES = "Pictures were left out"
_TOO_SLOW = "OCR of them all takes too long"


def read(content: bytes, media_type: str, document: Document) -> None:
    """Read a file that is a picture. A TIFF may hold many pages."""
    from PIL import Image, ImageOps, ImageSequence

    image = Image.open(io.BytesIO(content))
    if image.format != "TIFF":
        document.add_text(recognize(ImageOps.exif_transpose(image), document))
        return
    for number, page in enumerate(ImageSequence.Iterator(image), 1):
        document.begin_part(page=number)
        if can_recognize(PICTURES, document):
            document.add_text(recognize(page, document))


def read_embedded_picture(content: bytes, document: Document) -> None:
    """Write the text in a document's picture, or note that it was left out."""
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height < MIN_PIXELS:
            return
        if can_recognize(PICTURES, document):
            document.add_text(recognize(image, document))
    except (OSError, ValueError, ZeroDivisionError, Image.DecompressionBombError):
        if b"<svg" not in content[:1000]:  # which comes with a copy in pixels
            document.omit(f"{PICTURES}, because their format cannot be read")


def can_recognize(omission: str, document: Document) -> bool:
    """Tell whether OCR can run now. If it cannot, note the omission and its cause."""
    obstacle = find_obstacle() or (None if document.seconds_for_ocr else _TOO_SLOW)
    if obstacle:
        document.omit(f"{omission}, because {obstacle}")
    return not obstacle


def recognize(image: "Image", document: Document) -> str:
    """Return the lines that Tesseract is sure enough of."""
    if image.width * image.height < MIN_PIXELS:
        return ""
    command = ["tesseract", "-", "-", "-l", _list_languages(), "--psm", "1", "tsv"]
    try:
        finished = subprocess.run(
            command,
            input=_encode_grey(image),
            capture_output=True,
            timeout=document.seconds_for_ocr,
        )
    except subprocess.TimeoutExpired:
        document.omit(f"{PICTURES}, because {_TOO_SLOW}")
        return ""
    if finished.returncode:
        document.omit(f"{PICTURES}, because Tesseract failed on them")
    rows = [row.split("\t") for row in finished.stdout.decode(errors="replace").splitlines()[1:]]
    words = [row for row in rows if len(row) == 12 and row[11].strip()]
    lines = [list(line) for _, line in groupby(words, lambda row: row[1:5])]
    sure = [line for line in lines if mean(float(row[10]) for row in line) >= MIN_CONFIDENCE]
    if sure and len(sure) < len(lines):
        document.omit("Lines that OCR could not make out were left out")
    return "\n".join(" ".join(row[11] for row in line) for line in sure)


def _encode_grey(image: "Image") -> bytes:
    from PIL import Image

    paper = Image.new("L", image.size, 255)
    paper.paste(
        image.convert("L"), mask=image.convert("RGBA") if image.has_transparency_data else None
    )
    saved = io.BytesIO()
    paper.save(saved, "PPM")
    return saved.getvalue()


@cache
def _list_languages() -> str:
    listed = subprocess.run(["tesseract", "--list-langs"], capture_output=True, text=True)
    return "+".join(name for name in listed.stdout.splitlines()[1:] if name != "osd")
