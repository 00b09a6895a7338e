"""Reading a cubin, which is a 64-bit ELF file."""

from __future__ import annotations

import struct
from typing import NamedTuple

_SECTION = struct.Struct("<I20xQQ24x")  # name, offset, size
_SYMBOL_NBYTES = 24
# A record of .nv.info is a format, an attribute and 16 bits, which may give a length.
_WITH_LENGTH, _REGISTER_COUNT = 4, 0x2F


class InvalidImage(Exception):
    pass


class Cubin(NamedTuple):
    ptx: str
    registers: dict[str, int]  # how many each kernel's machine code uses


def read_cubin(image: bytes) -> Cubin:
    try:
        sections = _sections(image)
        registers = _registers(sections)
    except (struct.error, LookupError, ValueError):
        raise InvalidImage("the cubin is damaged") from None
    if ".nv_debug_ptx_txt" not in sections:
        raise InvalidImage("the cubin holds no PTX: compile it with -lineinfo")
    text = sections[".nv_debug_ptx_txt"].replace(b"\0", b"\n")
    return Cubin(text.decode(errors="replace"), registers)


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(b"\0", start)].decode()


def _sections(image: bytes) -> dict[str, bytes]:
    table, count, names = struct.unpack_from("<40xQ12xHH", image)
    rows = [
        _SECTION.unpack_from(image, table + i * _SECTION.size) for i in range(count)
    ]
    contents = [image[offset : offset + size] for _, offset, size in rows]
    return {
        _string(contents[names], row[0]): data
        for row, data in zip(rows, contents, strict=True)
    }


def _registers(sections: dict[str, bytes]) -> dict[str, int]:
    info, at, counts = sections.get(".nv.info", b""), 0, {}
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        if attribute == _REGISTER_COUNT:
            symbol, count = struct.unpack_from("<II", info, at + 4)
            (name,) = struct.unpack_from(
                "<I", sections[".symtab"], symbol * _SYMBOL_NBYTES
            )
            counts[_string(sections[".strtab"], name)] = count
        at += 4 + (length if form == _WITH_LENGTH else 0)
    return counts
