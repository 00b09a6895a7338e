"""A launch's arguments as 64-bit words, which is how a printed kernel takes them.

A buffer has a word for its place and one for each axis. A scalar has one word: an
integer's value, or a float's bits.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime_core import ir
from runtime_core._dtypes import F32, F64, U64, unsigned_like
from runtime_core.backend import Argument, View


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
    encodings = [_encoding(param) for param in params]
    layout = struct.Struct("<" + "".join(code for code, _ in encodings))
    converters = [convert for _, convert in encodings]

    def pack(args: Sequence[Any]) -> bytes:
        words = []
        for convert, arg in zip(converters, args, strict=True):
            if convert:
                words.append(convert(arg))
            else:
                words += locate(arg), *arg.shape
        return layout.pack(*words)

    return pack


def _encoding(param: ir.Param) -> tuple[str, Callable[[Any], Any] | None]:
    dtype = param.dtype
    if isinstance(param, ir.Array):
        return "Q" * (1 + param.rank), None
    if dtype == F64:
        return "d", float
    if dtype == F32:
        # `struct` refuses a number that rounds to infinity.
        return "f4x", lambda x: ctypes.c_float(x).value
    if dtype in ir.SMALL_FLOATS:
        return "Q", lambda x: np.array(x, dtype).view(unsigned_like(dtype)).item()
    return "Q" if dtype == U64 else "q", int
