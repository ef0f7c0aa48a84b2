"""Whether this installation can read pictures of text. The server imports this too."""

import shutil
from importlib.util import find_spec


def find_obstacle() -> str | None:
    """Return what OCR lacks here, as a clause."""
    if find_spec("pypdfium2") is None:
        return "OCR needs Perdure's extra `ocr` and the program `tesseract`"
    if shutil.which("tesseract") is None:
        return "OCR needs the program `tesseract`"
    return None
