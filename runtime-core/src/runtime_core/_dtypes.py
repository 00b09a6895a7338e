"""The element types that buffers and kernels can have."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from runtime_core._errors import ArgumentError

DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F8E4M3FN: DType = np.dtype(ml_dtypes.float8_e4m3fn)
F8E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
F8E4M3FNUZ: DType = np.dtype(ml_dtypes.float8_e4m3fnuz)
F8E5M2FNUZ: DType = np.dtype(ml_dtypes.float8_e5m2fnuz)

SIGNED = frozenset({I8, I16, I32, I64})
UNSIGNED = frozenset({U8, U16, U32, U64})
INTEGERS = SIGNED | UNSIGNED
SMALL_FLOATS = frozenset({F16, BF16, F8E4M3FN, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ})
FLOATS = SMALL_FLOATS | {F32, F64}
NUMBERS = INTEGERS | FLOATS
DTYPES = NUMBERS | {BOOL}

# `dtype.name` is computed in Python at each read.
NAMES = {dtype: dtype.name for dtype in DTYPES}
BY_NAME = {name: dtype for dtype, name in NAMES.items()}
LIMITS = {t: (int(np.iinfo(t).min), int(np.iinfo(t).max)) for t in INTEGERS}
LIMITS[BOOL] = (0, 1)

_CANONICAL: dict[object, DType] = {
    key: dtype for dtype in DTYPES for key in (dtype, dtype.type)
}


def as_dtype(like: Any) -> DType:
    """The supported dtype that `like` names, in native byte order."""
    if isinstance(like, np.dtype | type) and like in _CANONICAL:
        return _CANONICAL[like]
    try:
        dtype = np.dtype(like)
        return _CANONICAL[dtype if dtype.isnative else dtype.newbyteorder("=")]
    except (TypeError, ValueError, KeyError, SyntaxError):
        raise ArgumentError(
            f"{like!r} is not a supported dtype",
            hint=f"use one of {', '.join(sorted(BY_NAME))}",
        ) from None


def unsigned_like(dtype: DType) -> DType:
    """The unsigned integer type of the same width."""
    return {1: U8, 2: U16, 4: U32, 8: U64}[dtype.itemsize]


def fits(value: int, dtype: DType) -> bool:
    """Whether an integer type can hold `value`."""
    low, high = LIMITS[dtype]
    return low <= value <= high


def convert(value: Number, dtype: DType) -> Number:
    """`value` after a kernel's cast to `dtype`, as a Python number."""
    if dtype == BOOL:
        return bool(value)
    if dtype in FLOATS:
        return _round(value, dtype)
    low, high = LIMITS[dtype]
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, low), high))
    return (int(value) - low) % (high - low + 1) + low


def _round(value: Number, dtype: DType) -> float:
    # NumPy and ml_dtypes round twice on some paths, through float64 or float32, so
    # they are given a value that is already on the type's grid.
    try:
        if value and math.isfinite(value):
            info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
            leading = (
                math.frexp(value)[1] if isinstance(value, float) else value.bit_length()
            )
            last = max(leading - 1, int(info.minexp)) - int(info.nmant)
            if isinstance(value, float):
                steps = round(math.ldexp(value, -last))
                value = math.copysign(math.ldexp(steps, last), value)
            elif last > 0:
                steps, rest = divmod(value, 1 << last)
                value = (steps + (2 * rest + steps % 2 > 1 << last)) << last
        value = float(value)
    except OverflowError:
        value = math.inf if value > 0 else -math.inf
    with np.errstate(all="ignore"):
        return float(np.float64(value).astype(dtype))
