"""Writes integer division, for which no target has a vector instruction."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission._function import Ref
from runtime_core_hcq.cpu.codegen._emission._lanes import I32, VectorFunction

# Dividing integers below this as float64, and flooring the result, is exact.
_EXACT_IN_DOUBLE = 2**52
_MAX_NARROW = 2**31 - 1


def divide(
    f: VectorFunction,
    code: str,
    dtype: ir.DType,
    args: Sequence[Ref],
    ranges: Sequence[tuple[int, int]],
) -> Ref:
    """Write an integer `floordiv` or `mod`.

    `ranges` bounds each operand in the active lanes. Inactive lanes may hold anything,
    and must not trap.
    """
    (a, b), (least, most) = args, ranges[1]
    if least == most > 0 and most & (most - 1) == 0:
        if code == "mod":
            return f.binary("and", a, most - 1)
        opcode = "ashr" if dtype in ir.SIGNED else "lshr"
        return f.binary(opcode, a, most.bit_length() - 1)
    narrowed = [(max(low, 0), min(high, _MAX_NARROW)) for low, high in ranges]
    if not a.is_vector or dtype.itemsize < 8 or any(lo > hi for lo, hi in narrowed):
        return _divide(f, code, dtype, args, ranges)

    # Most 64-bit numbers are shapes, indices and counts. They fit in 32 bits, where
    # division is faster.
    def narrow(b: Ref) -> Ref:
        halves = [f.convert("trunc", arg, "i32") for arg in (a, b)]
        return f.convert("zext", _divide(f, code, I32, halves, narrowed), "i64")

    if ranges[0][0] >= 0 and ranges[0][1] < _MAX_NARROW and least >= 0:
        # Every divisor above the dividend gives the same result, so clamping it is
        # safe.
        return narrow(f.intrinsic("umin", b, b.like(_MAX_NARROW)))
    bits = f.let(a.type, f"freeze {f.binary('or', a, b)}")
    (result,) = f.either(
        f.all(f.compare("icmp ule", bits, _MAX_NARROW)),
        lambda: [narrow(b)],
        lambda: [_divide(f, code, dtype, args, ranges)],
    )
    return result


def _divide(
    f: VectorFunction,
    code: str,
    dtype: ir.DType,
    args: Sequence[Ref],
    ranges: Sequence[tuple[int, int]],
) -> Ref:
    (a, b), (a_range, b_range) = args, ranges
    signed, is_constant = dtype in ir.SIGNED, b_range[0] == b_range[1] > 0
    if is_constant:
        b = a.like(b_range[0])
    # Divisors of 0 and -1 could trap, so those lanes divide by 1.
    is_zero = f.compare("icmp eq", b, 0)
    negates = f.compare("icmp eq", b, -1) if signed else is_zero.like(0)
    b = f.select(f.binary("or", is_zero, negates), b.like(1), b)
    # LLVM itself multiplies by the reciprocal of a 32-bit constant.
    by_multiplication = is_constant and dtype.itemsize <= 4
    if (
        a.is_vector
        and not by_multiplication
        and max(map(abs, a_range)) < _EXACT_IN_DOUBLE
    ):
        is_narrow = signed and a_range[0] >= -(2**31) and a_range[1] < 2**31
        quotient = _divide_as_doubles(f, a, b, signed, is_narrow)
    elif not signed or (a_range[0] >= 0 and b_range[0] >= 0):
        quotient = f.binary("udiv", a, b)
    else:
        quotient = f.binary("sdiv", a, b)
        rest = f.binary("sub", a, f.binary("mul", quotient, b))
        opposed = f.compare("icmp slt", f.binary("xor", rest, b), 0)
        rounded_up = f.binary("and", opposed, f.compare("icmp ne", rest, 0))
        quotient = f.binary("sub", quotient, f.convert("zext", rounded_up, a.element))
    if code == "mod":
        return f.binary("sub", a, f.binary("mul", quotient, b))
    quotient = f.select(negates, f.binary("sub", a.like(0), quotient), quotient)
    return f.select(is_zero, a.like(0), quotient)


def _divide_as_doubles(
    f: VectorFunction, a: Ref, b: Ref, signed: bool, is_narrow: bool
) -> Ref:
    """Divide in float64.

    `is_narrow` says that `a` fits in int32. That helps AVX2, which has no vector
    conversion for int64.
    """
    element = a.element
    if is_narrow:
        a = f.resize(a, "i32", signed=True)
    x, y = (f.convert("sitofp" if signed else "uitofp", v, "double") for v in (a, b))
    floor = f.intrinsic("floor", f.binary("fdiv", x, y))
    quotient = f.convert("fptosi" if signed else "fptoui", floor, a.element)
    return f.resize(f.let(quotient.type, f"freeze {quotient}"), element, signed=signed)
