"""Computes the ops on numbers, as `docs/reference/semantics.md` defines them."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from runtime_core import ir
from runtime_core_emu._chunk import Values

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def bits(x: Values) -> Values:
    """View the values as unsigned integers of the same width."""
    return x.view(f"u{x.itemsize}")


def cast(x: Values, dtype: ir.DType) -> Values:
    if x.dtype in ir.SMALL_FLOATS:
        x = x.astype(F64)
    if dtype in ir.SMALL_FLOATS:
        return _round(_to_float64(x), dtype)
    if dtype in ir.INTEGERS and x.dtype in ir.FLOATS:
        return _saturate(x.astype(F64), dtype)
    return x.astype(dtype)


def _saturate(x: Values, dtype: ir.DType) -> Values:
    limits = np.iinfo(dtype)
    truncated = np.where(np.isnan(x), 0, np.maximum(x, limits.min)).astype(dtype)
    return np.where(x >= float(limits.max + 1), dtype.type(limits.max), truncated)


def _to_float64(x: Values) -> Values:
    """Convert to float64 so that rounding again to a small float stays correct.

    A 64-bit integer that float64 cannot hold is rounded to an odd last bit.
    """
    if x.dtype not in ir.INTEGERS or x.itemsize < 8:
        return x.astype(F64)
    odd = np.where(x & 0x7FF, (x >> 11 | 1) << 11, x)
    return np.where(abs(x.astype(F64)) < 2.0**53, x, odd).astype(F64)


def _round(x: Values, dtype: ir.DType) -> Values:
    """Round to nearest, ties to even. `astype` alone would round twice, via float32."""
    import ml_dtypes  # slow to import, and only small floats come here

    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    last_place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    on_grid: Values = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
    return on_grid.astype(dtype)


def _minimum(a: Values, b: Values) -> Values:
    return np.where((a < b) | np.isnan(b) | (a == b) & np.signbit(a), a, b)


def _maximum(a: Values, b: Values) -> Values:
    return np.where((a > b) | np.isnan(b) | (a == b) & np.signbit(b), a, b)


def _integer_power(x: Values, n: Values) -> Values:
    inverse = np.where(abs(x) == 1, np.where(n & 1, x, 1), 0)
    return np.where(n < 0, inverse, np.power(x, np.maximum(n, 0)))


def _in_long_double(function: np.ufunc) -> Callable[[Values], Values]:
    return lambda x: function(x.astype(np.longdouble)).astype(F64)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _narrow_fma(a: Values, b: Values, c: Values) -> Values:
    """Compute `fma` in float64, for operands that came from a narrower type.

    Their product is exact. An inexact sum is given an odd last bit, so that rounding it
    to the narrower type gives the same as rounding the exact sum.
    """
    product = a * b
    total: Values = product + c
    rest = (product - (total - (total - product))) + (c - (total - product))
    is_wrong = (abs(rest) > 0) & (bits(total) & 1 == 0)
    return np.where(is_wrong, np.nextafter(total, rest * np.inf), total)


# NumPy already follows the semantics for integers: they wrap, division rounds down, and
# a divisor of 0 gives 0.
_INTEGER: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": _integer_power,
    "min": np.minimum,
    "max": np.maximum,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": lambda x, n: x << n % (8 * x.itemsize),
    "shr": lambda x, n: x >> n % (8 * x.itemsize),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}
# These are computed in float32 or float64. For a small float, rounding the float32
# result again still gives the correctly rounded value.
_FLOAT: dict[str, Callable[..., Any]] = _INTEGER | {
    "div": np.divide,
    "sqrt": np.sqrt,
    "min": _minimum,
    "max": _maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
}
# These are computed in float64, whatever the type of the operands.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    code: getattr(np, code) for code in ir.MATH_FUNCTIONS - {"rsqrt", "erf"}
} | {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[F64]),
    # `np.power` would treat an exponent of 0.5 as `sqrt`, which differs at -0.0.
    "pow": np.float_power,
    "fma": _narrow_fma,
    # The C library's float64 versions lose digits next to huge multiples of pi / 2.
    "sin": _in_long_double(np.sin),
    "cos": _in_long_double(np.cos),
    "tan": _in_long_double(np.tan),
}
_fma = np.vectorize(_exact_fma, otypes=[F64])


def apply(code: str, *operands: Values) -> Values:
    """Compute an arithmetic op or a comparison."""
    dtype = operands[0].dtype
    result: Values
    if dtype not in ir.FLOATS:
        result = _INTEGER[code](*operands)
    elif code == "fma" and dtype == F64:
        result = _fma(*operands)
    elif code in _FUNCTIONS:
        result = cast(_FUNCTIONS[code](*(x.astype(F64) for x in operands)), dtype)
    elif dtype in ir.SMALL_FLOATS:
        result = _FLOAT[code](*(x.astype(F32) for x in operands))
        result = result if code in ir.COMPARISONS else result.astype(dtype)
    else:
        result = _FLOAT[code](*operands)
    return result


def compute(op: ir.Op, operands: list[Values]) -> Values:
    """Compute any pure op on numbers."""
    match op.code:
        case "const":
            return np.full((1, 1), op.attribute, op.result.dtype)
        case "cast":
            return cast(operands[0], op.result.dtype)
        case "bitcast":
            return operands[0].view(op.result.dtype)
        case "select":
            return np.where(*operands)
    return apply(op.code, *operands)


def trip_count(start: Values, stop: Values, step: Values) -> Values:
    """Return `len(range(start, stop, step))` as uint64, or 0 if the step is 0."""
    low, high = np.where(step > 0, start, stop), np.where(step > 0, stop, start)
    trips = (bits(high - low) - 1) // bits(abs(step)) + 1
    return np.where((step != 0) & (low < high), trips, 0).astype(np.uint64)
