"""Telling a file's format from its first bytes, its name and its media type."""

import mimetypes
import re
from typing import Literal

Format = Literal["pdf", "package", "legacy", "rtf", "email", "html", "image"]
"""A `package` is a zip archive, and a `legacy` file is one of Microsoft's compound files."""

_OFFICE = "application/vnd.openxmlformats-officedocument"
_OPEN_DOCUMENT = "application/vnd.oasis.opendocument"
_TYPES = mimetypes.MimeTypes().types_map[True] | {  # Python's own list, the same on every host
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".epub": "application/epub+zip",
    ".md": "text/markdown",
    ".msg": "application/vnd.ms-outlook",
    ".odp": f"{_OPEN_DOCUMENT}.presentation",
    ".ods": f"{_OPEN_DOCUMENT}.spreadsheet",
    ".odt": f"{_OPEN_DOCUMENT}.text",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".rtf": "application/rtf",
    ".webp": "image/webp",
    ".xhtml": "text/html",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}
_SAYS_NOTHING = ("application/octet-stream", "application/x-www-form-urlencoded")
_MEDIA_TYPE = re.compile(r"([\w.+-]{1,100}/[\w.+-]{1,100})(?:.*?charset=\"?([\w-]{1,40}))?", re.A)
_PACKAGE_TYPE = re.compile(r".*(officedocument|opendocument|macroenabled|epub).*")
_PACKAGE_START = re.compile(
    rb"PK\x03\x04.{26}(mimetypeapplication/(vnd\.oasis|epub)|\[Content_Types]|_rels/"
    rb"|docProps/|customXml/|word/|xl/|ppt/)",
    re.S,
)
_PICTURE_START = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|II\*\0|MM\0\*|RIFF....WEBP", re.S)
_PAGE_START = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table)")
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


def get_suffix(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return f".{ending.lower()}" if dot else ""


def choose_suffix(media_type: str) -> str | None:
    """Return the suffix that files of a type usually have."""
    bare = media_type.partition(";")[0].strip().lower()
    known = (suffix for suffix, each in _TYPES.items() if each == bare)
    return mimetypes.guess_extension(bare) or next(known, None)


def choose_media_type(path: str, declared: str | None) -> str:
    """Return the declared type, if that says something, or else what the name suggests."""
    match = _MEDIA_TYPE.match((declared or "").lower())
    if match and match[1] not in _SAYS_NOTHING:
        return f"{match[1]}; charset={match[2]}" if match[2] else match[1]
    return _TYPES.get(get_suffix(path), _SAYS_NOTHING[0])


def list_media_types(path: str, declared: str | None) -> set[str]:
    """Return the types that a file's label and its name suggest, without their parameters."""
    return {choose_media_type(path, declared).partition(";")[0], choose_media_type(path, None)}


def choose_format(path: str, media_type: str | None, start: bytes) -> Format | None:
    """Return the format that needs a reader, or None for plain text and for unknown files."""
    types = list_media_types(path, media_type)
    if start.startswith(b"%PDF-"):
        return "pdf"
    if start.startswith(b"{\\rtf"):
        return "rtf"
    if start.startswith(COMPOUND_FILE):
        return "legacy"
    if _PICTURE_START.match(start):
        return "image"
    if _PACKAGE_START.match(start) or any(map(_PACKAGE_TYPE.fullmatch, types)):
        return "package"
    if "application/pdf" in types:
        return "pdf"
    if "message/rfc822" in types:
        return "email"
    is_exported_page = get_suffix(path) in (".doc", ".xls") and _PAGE_START.match(start)
    return "html" if is_exported_page or types & {"text/html", "application/xhtml+xml"} else None
