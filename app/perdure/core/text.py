"""The one way from bytes to text, whichever way the bytes came in."""

import codecs
import logging
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

SAMPLE_BYTES = 4096
_BYTE_ORDER_MARKS = (
    codecs.BOM_UTF32_LE,
    codecs.BOM_UTF32_BE,
    codecs.BOM_UTF16_LE,
    codecs.BOM_UTF16_BE,
    codecs.BOM_UTF8,
)
_SUPERSETS = {
    "cp874": "tis-620 iso8859-11 windows-874",
    "cp932": "shift_jis windows-31j x-sjis",
    "cp949": "euc_kr",
    "cp950": "big5",
    "cp1252": "iso8859-1",
    "cp1254": "iso8859-9",
    "gb18030": "gb2312 gbk",
}
"""What Windows saves under each standard's name."""
_MEANT_BY = {name: superset for superset, names in _SUPERSETS.items() for name in names.split()}
_NOT_FOR_FILES = re.compile("idna|punycode|utf-7|.*escape")
_PASSES_FOR_UTF8 = re.compile("(?i)utf-?(16|32)|iso-?2022")
_CHARSET = re.compile(r"""(?i);\s*charset=["']?([\w.:-]{1,40})""")
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")


@dataclass(frozen=True)
class Text:
    """A file's text, and the form in which it was saved."""

    text: str
    """Its line breaks are `\\n`, unless it mixes several kinds."""
    encoding: str = "utf-8"
    mark: bytes = b""
    newline: str = "\n"

    def normalize(self) -> str:
        """Return the text with only `\\n` for line breaks, and no padding or DOS's end of file."""
        return self.text.rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")

    def restore_newlines(self, text: str) -> str:
        """Give a text this one's kind of line break."""
        if self.newline == "\n":
            return text
        return text.replace("\r\n", "\n").replace("\n", self.newline)

    def encode_like(self, text: str) -> bytes:
        """Encode other text in this one's form, or in UTF-8 if its encoding lacks a character."""
        text = self.restore_newlines(text)
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError:
            return text.encode(errors="replace")


def decode_text(data: bytes, media_type: str | None = None, *, is_html: bool = False) -> Text:
    """Decode bytes that are meant to be text.

    The library goes by a byte order mark, valid UTF-8, the media type's charset, a page's own
    declaration, and last by uchardet's statistics. `is_html` can be slow on a hostile page.
    """
    declared = _CHARSET.findall(media_type or "")[:1]
    comes_first = declared and _PASSES_FOR_UTF8.match(declared[0])
    expected = [*declared, "utf-8"] if comes_first else ["utf-8", *declared]
    decoded = _load_decoder()(data, user_encodings=expected, is_html=is_html)
    text = decoded.unicode_markup or ""
    encoding = decoded.original_encoding or "utf-8"
    mark = next(filter(data.startswith, _BYTE_ORDER_MARKS), b"")
    for newline in ("\r\n", "\r"):
        if newline in text and text.count("\n") == text.count(newline) * newline.count("\n"):
            return Text(text.replace(newline, "\n"), encoding, mark, newline)
    return Text(text, encoding, mark)


def read_text(data: bytes, media_type: str | None = None) -> Text | None:
    """Decode a file, or return None if it is not text."""
    return decode_text(data, media_type) if is_text(data, media_type) else None


def is_text(data: bytes, media_type: str | None = None) -> bool:
    """Tell from a file's start whether it is text, which has hardly any control characters."""
    if data.startswith(b"%PDF-"):  # which can be all ASCII
        return False
    sample = decode_text(cut_between_characters(data, SAMPLE_BYTES), media_type).normalize()
    return len(_CONTROL.findall(sample)) <= max(1, len(sample) // 100)


def cut_between_characters(data: bytes, max_bytes: int) -> bytes:
    """Keep at most so many bytes, since half a character would rule out the true encoding.

    In no encoding that people use does a character go on after a byte below 0x30, at a multiple
    of four.
    """
    if len(data) <= max_bytes:
        return data
    ends = range(max_bytes - max_bytes % 4, max(max_bytes - 16 * SAMPLE_BYTES, 0), -4)
    return data[: next((end for end in ends if data[end - 1] < 0x30), max_bytes)]


@cache
def _load_decoder() -> type["UnicodeDammit"]:
    from bs4 import UnicodeDammit

    class Decoder(UnicodeDammit):
        def find_codec(self, charset: str) -> str | None:
            try:
                name = codecs.lookup(_MEANT_BY.get(charset.lower(), charset)).name
            except (LookupError, ValueError):
                return None
            return None if _NOT_FOR_FILES.fullmatch(name) else _MEANT_BY.get(name, name)

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of every binary file
    return Decoder
