"""Keeps the definitions in one object file apart from all others of the same name.

A linker keeps one copy of each template and inline function, on trust that all are alike. Those of
two kernels' files need not be, nor those of one file with two sets of flags.
"""

from __future__ import annotations

import struct
from collections.abc import Container

from opforge.errors import CompileError

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_TABLE = struct.Struct("<40xQ12xH")  # in the file's header: where the sections are, and how many
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size and linked section
_SYMBOL = struct.Struct("<IBBH")  # name, binding and type, visibility, section
_SYMBOL_BYTES, _EXTENT_OFFSET = 24, 24
_SYMBOL_TABLE, _GROUP = 2, 17
_LOCAL, _UNDEFINED, _HIDDEN = 0, 0, 2


def isolated(code: bytes, entries: Container[str], suffix: str) -> bytes:
    """The object file with all that it defines hidden, and renamed unless it is an entry."""
    if not code.startswith(_MAGIC):
        raise CompileError("ops can be linked into a library only on 64-bit Linux")
    data = bytearray(code)
    start, count = _TABLE.unpack_from(code)
    count = count or _SECTION.unpack_from(code, start)[2]  # where a large count is kept
    sections = [_SECTION.unpack_from(code, start + i * _SECTION.size) for i in range(count)]
    for kind, offset, size, link in sections:
        if kind == _GROUP:
            data[offset : offset + 4] = bytes(4)  # its flags, which let the linker discard it
        elif kind == _SYMBOL_TABLE:
            _, first, length, _ = sections[link]
            names = bytearray(code[first : first + length])
            for at in range(offset, offset + size, _SYMBOL_BYTES):
                _hide(data, at, names, entries, suffix)
            header = start + link * _SECTION.size
            struct.pack_into("<QQ", data, header + _EXTENT_OFFSET, len(data), len(names))
            data += names
    return bytes(data)


def _hide(data: bytearray, at: int, names: bytearray, entries: Container[str], suffix: str) -> None:
    position, info, _, section = _SYMBOL.unpack_from(data, at)
    if info >> 4 == _LOCAL or section == _UNDEFINED:
        return
    name = names[position : names.index(0, position)]
    if name.decode(errors="replace") not in entries:
        position = len(names)
        names += name + f".{suffix}\0".encode()
    _SYMBOL.pack_into(data, at, position, info, _HIDDEN, section)
