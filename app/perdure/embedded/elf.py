"""Limiting which symbols a 64-bit little-endian ELF library offers to other libraries."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01"
_SECTION_TABLE = struct.Struct("<40xQ12xH")
"""From the file's header: where the sections' headers start, and how many there are."""
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBBHQQ")
_SHT_DYNSYM = 11
_SHN_UNDEF = 0
_STV_HIDDEN = 2
_TYPE_BITS = 0x0F
"""The other bits of a symbol's `info` are its binding, which is zero for a local symbol."""


class _Section(NamedTuple):
    type: int
    offset: int
    size: int
    link: int


class _Symbol(NamedTuple):
    name: int
    info: int
    visibility: int
    section: int
    value: int
    size: int


def limit_exports(library: bytes, exported: re.Pattern[str]) -> bytes:
    """Return a copy in which each defined symbol that `exported` does not match is local.

    The library's code is unchanged, and its own references to those symbols still resolve.
    """
    limited = bytearray(library)
    for offset, name, symbol in _read_dynamic_symbols(library):
        if symbol.section != _SHN_UNDEF and not exported.fullmatch(name):
            local = symbol._replace(info=symbol.info & _TYPE_BITS, visibility=_STV_HIDDEN)
            _SYMBOL.pack_into(limited, offset, *local)
    return bytes(limited)


def _read_dynamic_symbols(library: bytes) -> Iterator[tuple[int, str, _Symbol]]:
    sections = _read_sections(library)
    [table] = [section for section in sections if section.type == _SHT_DYNSYM]
    names = sections[table.link].offset
    for offset in range(table.offset, table.offset + table.size, _SYMBOL.size):
        symbol = _Symbol(*_SYMBOL.unpack_from(library, offset))
        start = names + symbol.name
        yield offset, library[start : library.index(0, start)].decode(), symbol


def _read_sections(library: bytes) -> list[_Section]:
    if not library.startswith(_MAGIC):
        raise ValueError("not a 64-bit little-endian ELF file")
    start, count = _SECTION_TABLE.unpack_from(library)
    headers = library[start : start + count * _SECTION.size]
    return [_Section(*fields) for fields in _SECTION.iter_unpack(headers)]
