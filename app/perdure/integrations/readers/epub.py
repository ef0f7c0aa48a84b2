"""E-books, whose chapters are web pages."""

import posixpath
import re
from urllib.parse import unquote

from perdure.core.text import decode_text
from perdure.integrations.readers.document import Document, Refused
from perdure.integrations.readers.html import write_page
from perdure.integrations.readers.packages import Package, find_value

_EMPTY_ELEMENT = re.compile(r"<(?:title|script|style|textarea)\b[^<>]*/>")
"""XHTML closes these at once, where HTML would take the rest of the page for their text."""


def read(content: bytes, media_type: str, document: Document) -> None:
    package = Package(content)
    path = find_value(package.parse("META-INF/container.xml"), ".//rootfile", "full-path") or ""
    book = package.parse(path)
    links = {item.get("id"): item.get("href", "") for item in book.iter("item")}
    chapters = [
        posixpath.normpath(posixpath.join(path, "..", unquote(links.get(entry.get("idref"), ""))))
        for entry in book.iter("itemref")
    ]
    locked = package.parse("META-INF/encryption.xml").iter("CipherReference")
    if {unquote(each.get("URI", "")) for each in locked} & set(chapters):
        raise Refused("It is protected against copying.")
    for name in ("title", "creator", "description"):
        for entry in book.iterfind(f"metadata/{name}"):
            document.add_text(entry.text or "")
    for chapter in chapters:
        if chapter in package.NameToInfo:
            page = decode_text(package.read(chapter)).normalize()
            write_page(_EMPTY_ELEMENT.sub("", page), document)
        else:
            document.omit("Some chapters are missing from the file", chapter)
    document.begin_part()
    package.read_pictures(document)
