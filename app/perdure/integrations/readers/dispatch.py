"""Running the reader of a format. Each is imported only when a file needs it."""

import io
import zipfile
from importlib import import_module

from perdure.integrations.readers.document import Document, Full, Refused

_PACKAGES = {
    "word/": "word",
    "xl/": "sheets",
    "ppt/": "slides",
    "content.xml": "open_document",
    "META-INF/container.xml": "epub",
}
"""The module that reads an archive, by how the name of one of its members begins."""
_MODULES = {"email": "mail", "image": "pictures"}


def read_format(format: str, content: bytes, media_type: str, document: Document) -> None:
    """Write a file's text to the document. Raises Refused, or Full when the document is."""
    try:
        name = _identify_package(content) if format == "package" else _MODULES.get(format, format)
        import_module(f"{__package__}.{name}").read(content, media_type, document)
    except (Refused, Full):
        raise
    except zipfile.BadZipFile:
        if content.startswith(b"PK"):
            raise Refused("It is damaged or cut short.") from None
        raise Refused("It is not what its name says, or its start is damaged.") from None
    except MemoryError:
        raise Refused("Reading it takes too much memory.") from None
    except Exception as error:
        cause = str(error)[:200].rstrip(".") or type(error).__name__
        raise Refused(f"It is damaged, or is not what its name says: {cause}.") from None


def _identify_package(content: bytes) -> str:
    members = zipfile.ZipFile(io.BytesIO(content)).namelist()
    for start, module in _PACKAGES.items():
        if any(member.startswith(start) for member in members):
            return module
    raise Refused("It is an archive that holds no document.")
