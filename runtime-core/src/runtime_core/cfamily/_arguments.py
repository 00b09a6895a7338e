"""A launch's arguments as 64-bit words, which is how a printed kernel takes them.

A buffer has a word for its place and one for each axis. A scalar has one word: an
integer's value, or a float's bits.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence

import numpy as np

from runtime_core import ir
from runtime_core._base._generate import Source, tuple_of
from runtime_core.backend import Argument, View
from runtime_core.dtypes import F32, F64, U64, unsigned_like


def count_words(params: Sequence[ir.Param]) -> int:
    """How many words these parameters take."""
    return sum(1 + p.rank if isinstance(p, ir.Array) else 1 for p in params)


def argument_packer(
    params: Sequence[ir.Param], locate: Callable[[View], int]
) -> Callable[[Sequence[Argument]], bytes]:
    """A function from a launch's arguments to their words, in little-endian bytes.

    `locate` gives a buffer's first word: its address, or whatever else the dialect's
    `buffer` method turns into one.
    """
    # Flat code, as this is a part of every launch.
    source, layout, words = Source(), "<", []
    names = [f"a{i}" for i in range(len(params))]
    for name, param in zip(names, params, strict=True):
        if isinstance(param, ir.Array):
            layout += "Q" * (1 + param.rank)
            words.append(f"{source.name(locate)}({name})")
            words += [f"{name}.shape[{axis}]" for axis in range(param.rank)]
        else:
            code, word = _encode(source, name, param.dtype)
            layout += code
            words.append(word)
    pack = source.name(struct.Struct(layout).pack)
    source.line(f"{tuple_of(names)} = args", f"return {pack}({', '.join(words)})")
    return source.function("args", "pack")


def _encode(source: Source, x: str, dtype: ir.DType) -> tuple[str, str]:
    """The format of a scalar's word, and an expression for what goes in it."""
    if dtype == F64:
        return "d", x
    if dtype == F32:
        # `struct` refuses a number that rounds to infinity.
        return "f4x", f"{source.name(ctypes.c_float)}({x}).value"
    if dtype in ir.SMALL_FLOATS:
        array = f"{source.name(np.array)}({x}, {source.name(dtype)})"
        return "Q", f"{array}.view({source.name(unsigned_like(dtype))}).item()"
    return "Q" if dtype == U64 else "q", f"int({x})"
