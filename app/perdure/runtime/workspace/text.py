"""Text files as people save them, read so that an edit can be saved the same way."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LEGACY = ["cp932", "euc_jp", "gb18030", "big5", "cp949", "cp1251"]
_NEVER_MEANT = {"utf-8", "ascii", "iso8859-1", "utf-7", "punycode"}
"""For bytes that are not UTF-8. Latin-1 is what people call Windows-1252."""
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f]")
_HIGH_RUN = re.compile(rb"[\x80-\xff].?[\x80-\xff].?[\x80-\xff]")
_SAMPLE = 64 << 10


@dataclass(frozen=True)
class Text:
    """A file's text, and the form in which it was saved."""

    text: str
    """Its line breaks are `\\n`, unless it mixes several kinds."""
    encoding: str = "utf-8"
    mark: bytes = b""
    newline: str = "\n"

    def encode_like(self, text: str) -> bytes:
        """Encode other text in this one's form, or in UTF-8 if its encoding lacks a character."""
        if self.newline != "\n":
            text = text.replace("\r\n", "\n").replace("\n", self.newline)
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError:
            return text.encode(errors="replace")


def read_text(data: bytes, charset: str | None = None) -> Text | None:
    """Decode a file, or return None if it is not text.

    `charset` is only a hint, since the bytes know better.
    """
    mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
    encoding = _BYTE_ORDER_MARKS[mark] if mark else _detect_encoding(data[:_SAMPLE], data, charset)
    text = data[len(mark) :].decode(encoding, errors="replace")
    sample = text.rstrip("\0\x1a")[:_SAMPLE]
    if len(_CONTROL.findall(sample)) > max(1, len(sample) // 100):
        return None
    for newline in ("\r\n", "\r"):
        if newline in text and text.count("\n") == text.count(newline) * newline.count("\n"):
            return Text(text.replace(newline, "\n"), encoding, mark, newline)
    return Text(text, encoding, mark)


def _detect_encoding(sample: bytes, data: bytes, charset: str | None) -> str:
    even = sample[::2].count(0)
    odd = sample[1::2].count(0)
    if max(even, odd) > len(sample) // 8 and min(even, odd) * 10 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode(data, len(data) < _SAMPLE)
    broken = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", errors="ignore"))
    if broken * 5 <= beyond_ascii:
        return "utf-8"
    with suppress(LookupError, ValueError):
        name = codecs.lookup(charset or "").name
        if name not in _NEVER_MEANT and not name.endswith("-escape"):
            sample.decode(name, errors="replace")  # which refuses codecs that are not for text
            return name
    if len(_HIGH_RUN.findall(sample)) * 40 > len(sample):  # more than accents could explain
        from charset_normalizer import from_bytes

        if candidates := from_bytes(
            sample[: sample.rfind(b"\n") + 1] or sample, cp_isolation=_LEGACY
        ):
            return candidates[0].encoding
    return "cp1252"
