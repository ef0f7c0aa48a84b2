"""The one way from bytes to text, whichever way the bytes came in."""

import codecs
import re
from dataclasses import dataclass

SAMPLE_BYTES = 4096
_SUPERSETS = {
    "cp874": "tis-620 iso8859-11 windows-874",
    "cp932": "shift_jis windows-31j x-sjis",
    "cp949": "euc_kr",
    "cp950": "big5",
    "cp1252": "iso8859-1",
    "cp1254": "iso8859-9",
    "iso8859-8": "iso-8859-8-i",
    "mac-cyrillic": "x-mac-cyrillic",
    "gb18030": "gb2312 gbk",
}
"""The codec that each label stands for. Windows saves a superset under a standard's name."""
_MEANT_BY = {name: superset for superset, names in _SUPERSETS.items() for name in names.split()}
_NOT_FOR_FILES = re.compile("idna|punycode|utf-7|.*escape")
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


def decode_text(data: bytes, media_type: str | None = None) -> Text:
    """Decode bytes that are meant to be text. What cannot be decoded becomes U+FFFD.

    The media type's charset stands above a guess, but not above bytes that are plainly Unicode.
    """
    from turbohtml.detect import detect

    found = detect(data)
    is_plain = found.bom or (found.encoding == "UTF-8" and not data.isascii())
    charset = None if is_plain else _CHARSET.search(media_type or "")
    encoding = _find_codec(charset and charset[1]) or _find_codec(found.encoding) or "utf-8"
    if encoding == "cp1252" and data.isascii():  # so that an edit is saved as UTF-8
        encoding = "utf-8"
    mark = "\ufeff".encode(encoding) if found.bom else b""
    text = data[len(mark) :].decode(encoding, errors="replace")
    for newline in ("\r\n", "\r"):
        if newline in text and text.count("\n") == text.count(newline) * newline.count("\n"):
            return Text(text.replace(newline, "\n"), encoding, mark, newline)
    return Text(text, encoding, mark)


def is_garbled(data: bytes, text: Text) -> bool:
    """Tell whether a file is damaged or mixes encodings, so that characters were lost."""
    written = "\ufffd".encode(text.encoding, errors="ignore")
    return text.text.count("\ufffd") > (data.count(written) if written else 0)


def decode_document(data: bytes) -> str:
    """Decode a file that a program reads, where no character may be wrong. Raises ValueError."""
    text = decode_text(data)
    if is_garbled(data, text):
        raise ValueError(f"it is not valid {re.sub('-[LB]E', '', text.encoding.upper())}")
    return text.normalize()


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


def _find_codec(charset: str | None) -> str | None:
    """Return the name of Python's codec for a charset, if there is one that suits a file."""
    label = (charset or "").lower().removesuffix("-sig")
    try:
        name = codecs.lookup(_MEANT_BY.get(label, label)).name
        b" ".decode(name, errors="replace")  # which refuses codecs that are not for text
    except (LookupError, ValueError):
        return None
    return None if _NOT_FOR_FILES.fullmatch(name) else _MEANT_BY.get(name, name)
