"""Promotion, and the operators and functions on numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from runtime_core import ir
from runtime_core._dtypes import (
    BOOL,
    F32,
    FLOATS,
    I32,
    I64,
    INTEGERS,
    SIGNED,
    U64,
    DType,
    as_dtype,
    fits,
)
from runtime_core._errors import CompileError
from runtime_core.lang._values import ArrayView, describe, is_literal, is_number

_PYTHON: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": operator.pow,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
}
_BITWISE = ("and", "or", "xor")
# Their low bits depend only on the low bits of their operands.
_MODULAR = ("add", "sub", "mul", *_BITWISE)
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_MAX_LITERAL_BITS = 4096


def promote(a: DType, b: DType) -> DType:
    """The type to which two operands are converted."""
    if a == b or b == BOOL:
        return a
    if a == BOOL:
        return b
    if a in INTEGERS and b in INTEGERS:
        return U64 if U64 in (a, b) else as_dtype(np.promote_types(a, b))
    if a in FLOATS and b in FLOATS:
        return F32 if a.itemsize == b.itemsize else max(a, b, key=lambda t: t.itemsize)
    return a if a in FLOATS else b


class Numbers:
    """Emits arithmetic on IR values and literals."""

    def __init__(self, b: ir.Builder, default_float: DType) -> None:
        self.b, self.default_float = b, default_float

    def own_type(self, value: Any) -> DType:
        """The type of a number that has nothing to adopt."""
        if isinstance(value, ir.Value):
            return value.dtype
        if type(value) is int:
            for dtype in (I32, I64, U64):
                if fits(value, dtype):
                    return dtype
            raise CompileError(f"{value} does not fit in 64 bits", hint="write a float")
        self.require(value)
        return BOOL if type(value) is bool else self.default_float

    def common_type(self, *values: Any) -> DType:
        """The promotion of some numbers, which their literals adopt."""
        self.require(*values)
        typed = [value.dtype for value in values if isinstance(value, ir.Value)]
        dtype = reduce(promote, typed, BOOL)
        for value in filter(is_literal, values):
            adopts = dtype in FLOATS or (dtype in INTEGERS and type(value) is not float)
            if not (typed and adopts):
                dtype = promote(dtype, self.own_type(value))
        return dtype

    def holding_type(self, *values: Any) -> DType:
        """Like `common_type`, but widened where a literal would not fit."""
        dtype = self.common_type(*values)
        for value in values:
            if type(value) is int and dtype in INTEGERS and not fits(value, dtype):
                dtype = promote(dtype, self.own_type(value))
        return dtype

    def require(self, *values: Any) -> None:
        """Raise unless all are numbers."""
        for value in values:
            if not is_number(value):
                raise CompileError(
                    f"a number is needed here, not {describe(value)}",
                    hint="a thread works on one element at a time, as in a[i]"
                    if isinstance(value, ArrayView)
                    else "kernels compute with numbers, arrays and tuples of them",
                )

    def cast(self, value: Any, dtype: DType) -> ir.Value:
        """Convert a number."""
        self.require(value)
        if isinstance(value, ir.Value):
            return self.b.cast(value, dtype)
        return self.b.const(value, dtype)

    def typed(self, value: Any) -> ir.Value:
        """A number as an IR value."""
        return self.cast(value, self.own_type(value))

    def known(self, value: Any) -> Any:
        """A value with constants of the IR as Python numbers, also inside a tuple."""
        if isinstance(value, tuple):
            return tuple(map(self.known, value))
        constant = self.b.constant_of(value) if isinstance(value, ir.Value) else None
        return value if constant is None else constant

    def truth(self, value: Any) -> ir.Value | bool:
        """A condition; a Python bool if it is known."""
        if isinstance(value, ir.Value | ArrayView):
            result: ir.Value | bool = self.known(self.cast(value, BOOL))
            return result
        return bool(value)

    def negate(self, condition: ir.Value | bool) -> ir.Value | bool:
        if isinstance(condition, bool):
            return not condition
        return self.b.op("not", condition)

    def invert(self, value: Any) -> Any:
        """`~value`."""
        self._require_integers("~", self.own_type(value))
        if is_literal(value):
            return not value if type(value) is bool else ~int(value)
        return self.b.op("not", value)

    def arithmetic(self, code: str, *values: Any) -> Any:
        """An operator, `abs`, `min` or `max`."""
        self.require(*values)
        if all(map(is_literal, values)) and (folded := _fold(code, values)) is not None:
            return folded
        if code in ("shl", "shr"):
            return self._shift(code, *values)
        if code == "pow" and is_literal(values[1]) and values[1] == 2:
            base = self.cast(values[0], self.common_type(*values))
            return self.arithmetic("mul", base, base)
        dtype = self.common_type(*values)
        if code in _BITWISE:
            self._require_integers("a bitwise operator", dtype)
        elif code == "div" and dtype not in FLOATS:
            dtype = F32
        elif dtype == BOOL:
            if code in ("min", "max"):
                return self.arithmetic("and" if code == "min" else "or", *values)
            dtype = I32
        for value in values:
            self._require_fit(value, dtype, bits_suffice=code in _MODULAR)
        return self.b.op(code, *(self.cast(value, dtype) for value in values))

    def compare(self, code: str, x: Any, y: Any) -> ir.Value | bool:
        """`eq`, `ne`, `lt` or `le`. On integers it is exact."""
        self.require(x, y)
        python = getattr(operator, code)
        if is_literal(x) and is_literal(y):
            return bool(python(x, y))
        b, dtype = self.b, self.common_type(x, y)
        if dtype in INTEGERS:
            for literal in (x, y):
                if type(literal) is int and not fits(literal, dtype):
                    # It lies to one side of every value, and so of 0.
                    return bool(python(*(v if v is literal else 0 for v in (x, y))))
        result = b.op(code, self.cast(x, dtype), self.cast(y, dtype))
        for signed in (x, y):
            if dtype == U64 and isinstance(signed, ir.Value) and signed.dtype in SIGNED:
                negative = b.op("lt", signed, b.const(0, signed.dtype))
                outcome = python(-1, 0) if signed is x else python(0, -1)
                result = b.op("select", negative, b.const(outcome, BOOL), result)
        return result

    def function(self, code: str, *values: Any) -> Any:
        """A function on floats, such as `sqrt`."""
        self.require(*values)
        if all(map(is_literal, values)):
            with suppress(AttributeError, ValueError, OverflowError):
                if code not in (*_ROUNDINGS, "fma"):
                    return getattr(math, code)(*values)
        dtype = self.common_type(*values)
        if code in _ROUNDINGS and dtype not in FLOATS:
            return values[0]
        dtype = dtype if dtype in FLOATS else F32
        return self.b.op(code, *(self.cast(value, dtype) for value in values))

    def classify(self, code: str, value: Any) -> ir.Value | bool:
        """`isnan`, `isinf` or `isfinite`."""
        if is_literal(value):
            return bool(getattr(math, code)(value))
        if self.own_type(value) not in FLOATS:
            return code == "isfinite"
        if code == "isnan":
            return self.compare("ne", value, value)
        # Some small floats cannot hold an infinity to compare with.
        size = self.b.op("abs", self.cast(value, promote(value.dtype, F32)))
        return self.compare("eq" if code == "isinf" else "lt", size, math.inf)

    def _shift(self, code: str, value: Any, count: Any) -> ir.Value:
        self._require_integers("a shift", self.common_type(value, count))
        dtype = self.common_type(value, count) if is_literal(value) else value.dtype
        dtype = I32 if dtype == BOOL else dtype
        self._require_fit(value, dtype, bits_suffice=code == "shl")
        return self.b.op(code, self.cast(value, dtype), self.cast(count, dtype))

    def _require_integers(self, what: str, dtype: DType) -> None:
        if dtype in FLOATS:
            raise CompileError(
                f"{what} needs integers, not {dtype}",
                hint="convert with kl.i32(x), or take the bits with kl.bitcast",
            )

    def _require_fit(self, value: Any, dtype: DType, bits_suffice: bool) -> None:
        if type(value) is not int or dtype not in INTEGERS or fits(value, dtype):
            return
        bits = 8 * dtype.itemsize
        if not (bits_suffice and -(2 ** (bits - 1)) <= value < 2**bits):
            raise CompileError(
                f"the literal {value} does not fit the other operand's type, {dtype}",
                hint="widen that operand first, as in kl.i64(x)",
            )


def _fold(code: str, values: tuple[Any, ...]) -> Any:
    """Python's result on literals; None where the device's rules must decide."""
    is_huge = code in ("pow", "shl") and abs(values[1]) > _MAX_LITERAL_BITS
    # Python's min and max have other rules for NaN and for the sign of zero.
    is_special = code in ("min", "max") and not all(abs(v) > 0 for v in values)
    if is_huge or (is_special and float in map(type, values)):
        return None
    try:
        result = _PYTHON[code](*values)
    except (ArithmeticError, TypeError, ValueError):
        return None
    if code in ("min", "max") and float in map(type, values):
        return float(result)
    return result if is_literal(result) else None
