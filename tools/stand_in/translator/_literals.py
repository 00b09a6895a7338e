"""PTX's types and constants, in C."""

from __future__ import annotations

import math
import re
import struct

from ._syntax import Unsupported

INTEGERS = tuple(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))
HALVES = ("f16", "bf16", "f16x2", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)

# The C type that holds each PTX type. It is also the name of a member of `Register`.
HOLDERS = {name: name.replace("b", "u") for name in INTEGERS} | {
    "pred": "u8",
    "f32": "f32",
    "f64": "f64",
    "f16": "u16",
    "bf16": "u16",
    "f16x2": "u32",
    "bf16x2": "u32",
    "tf32": "u32",
    "e4m3x2": "u16",
    "e5m2x2": "u16",
}
_PACKING = {"f32": "<f", "f64": "<d"}


def width(type: str) -> int:
    return int(HOLDERS[type][1:])


def is_literal(text: str) -> bool:
    return text[0] in "-0123456789"


def literal_bits(text: str, type: str) -> int:
    """The bits of a constant that is used as a `type`."""
    if match := re.fullmatch(r"(-?)(0[xX][\da-fA-F]+|0[bB][01]+|\d+)U?", text):
        digits = match[2]
        number = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        number = -number if match[1] else number
        return int(number != 0) if type == "pred" else number % (1 << width(type))
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", text):
        raw = bytes.fromhex(text[2:])
        if 8 * len(raw) == width(type):
            return int.from_bytes(raw, "big")
        (value,) = struct.unpack(">" + text[1].lower(), raw)
    elif re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", text):
        value = float(text)
    else:
        raise Unsupported(f"the constant {text} is unknown")
    if type not in _PACKING:
        raise Unsupported(f"the constant {text} is unknown as a .{type}")
    return int.from_bytes(struct.pack(_PACKING[type], value), "little")


def literal(text: str, type: str) -> str:
    bits, holder = literal_bits(text, type), HOLDERS[type]
    if type not in _PACKING:
        return f"(({holder}){bits:#x})"
    (value,) = struct.unpack(_PACKING[type], bits.to_bytes(width(type) // 8, "little"))
    if math.isfinite(value):
        return f"({value.hex()}{'f' * (type == 'f32')})"
    return f"((Register){{.u64 = {bits:#x}}}).{holder}"
