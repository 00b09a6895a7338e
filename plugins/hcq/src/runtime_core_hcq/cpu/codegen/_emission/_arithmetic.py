"""Writes arithmetic on scalars or vectors, with the IR's exact semantics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission._function import Function, Ref
from runtime_core_hcq.cpu.codegen._emission._lanes import BOOL, constant, register_type

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "round": "roundeven",
    "fma": "fma",
}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}


def apply(
    f: Function, code: str, dtype: ir.DType, args: Sequence[Ref], fuse: bool = False
) -> Ref:
    """Write an op whose operands have the type `dtype`, and are all scalars or vectors.

    With `fuse`, LLVM may contract a multiplication and an addition.
    """
    if code == "select":
        return f.select(*args)
    a, b = args[0], args[-1]
    if dtype in ir.FLOATS:
        if code in ir.COMPARISONS:
            return f.compare(f"fcmp {_FLOAT_PREDICATES[code]}", a, b)
        if code in _FLOAT_OPCODES:
            return f.binary(_FLOAT_OPCODES[code] + " contract" * fuse, a, b)
        if code == "neg":
            return f.let(a.type, f"fneg {a}")
        if code in ("min", "max"):
            return _extreme(f, code, a, b)
        return f.intrinsic(_FLOAT_INTRINSICS[code], *args)
    signed = dtype in ir.SIGNED
    sign = "s" if signed else "u"
    match code:
        case "eq" | "ne":
            return f.compare(f"icmp {code}", a, b)
        case "lt" | "le":
            return f.compare(f"icmp {sign}{code}", a, b)
        case "min" | "max":
            return f.intrinsic(sign + code, a, b)
        case "neg":
            return f.binary("sub", a.like(0), a)
        case "not":
            return f.binary("xor", a, -1)
        case "abs":
            return f.intrinsic("abs", a, Ref("i1", "0")) if signed else a
        case "shl" | "shr":
            opcode = "shl" if code == "shl" else "ashr" if signed else "lshr"
            return f.binary(opcode, a, f.binary("and", b, 8 * dtype.itemsize - 1))
    return f.binary(code, a, b)


def ahead(f: Function, code: str, a: Ref, b: Ref) -> Ref:
    """Write a float `min` or `max` as x86 has it: a tie or any NaN gives `b`."""
    return f.select(f.compare("fcmp olt" if code == "min" else "fcmp ogt", a, b), a, b)


def _extreme(f: Function, code: str, a: Ref, b: Ref) -> Ref:
    """Write a float `min` or `max` that ignores a NaN, and orders -0 before +0.

    LLVM's `minimumnum` should do this, but with AVX-512 it can return the NaN when it
    is given two scalars.
    """

    def all_ones_if_nan(x: Ref) -> Ref:
        return f.convert("sext", f.compare("fcmp uno", x, x), f.as_bits(x).element)

    # The two orders of the operands give different results only for a NaN, where each
    # gives its second operand, and for zeros of different signs.
    b_or_a, a_or_b = (f.as_bits(ahead(f, code, *pair)) for pair in ((a, b), (b, a)))
    lacks_a, lacks_b = all_ones_if_nan(a), all_ones_if_nan(b)
    if code == "max":
        sides = f.binary("or", b_or_a, lacks_b), f.binary("or", a_or_b, lacks_a)
        return f.convert("bitcast", f.binary("and", *sides), a.element)
    has_b = f.binary("xor", lacks_b, -1)
    keeps_a = f.binary("or", f.binary("xor", lacks_a, -1), lacks_b)
    sides = f.binary("and", b_or_a, has_b), f.binary("and", a_or_b, keeps_a)
    return f.convert("bitcast", f.binary("or", *sides), a.element)


def cast(f: Function, value: Ref, source: ir.DType, goal: ir.DType) -> Ref:
    """Convert a value. The only small-float casts are between float16 and float32."""
    element = register_type(goal)
    if source in ir.SMALL_FLOATS:
        return f.convert("fpext", f.convert("bitcast", value, "half"), element)
    if goal in ir.SMALL_FLOATS:
        # Without the fence, LLVM assumes that an integer with few set bits is exact in
        # float16, however large it is.
        value = f.intrinsic("arithmetic.fence", value)
        return f.convert("bitcast", f.convert("fptrunc", value, "half"), element)
    if source not in ir.FLOATS:
        if goal == BOOL:
            return f.compare("icmp ne", value, 0)
        if goal in ir.FLOATS:
            return f.convert(
                "sitofp" if source in ir.SIGNED else "uitofp", value, element
            )
        return f.resize(value, element, signed=source in ir.SIGNED)
    if goal == BOOL:
        return f.compare("fcmp une", value, value.like("0.0"))
    if goal in ir.FLOATS:
        widens = goal.itemsize > source.itemsize
        return f.convert("fpext" if widens else "fptrunc", value, element)
    return _saturate(f, value, source, goal)


def _saturate(f: Function, value: Ref, source: ir.DType, goal: ir.DType) -> Ref:
    # LLVM's saturating intrinsics are slow on x86, where they run one lane at a time.
    limits = np.iinfo(goal)
    low, above = (
        value.like(constant(float(end), source).text)
        for end in (limits.min, limits.max + 1)
    )
    opcode = "fptosi" if goal in ir.SIGNED else "fptoui"
    result = f.convert(opcode, value, register_type(goal))
    for predicate, bound, replacement in [
        ("olt", low, limits.min),
        ("oge", above, limits.max),
        ("uno", value, 0),
    ]:
        outside = f.compare(f"fcmp {predicate}", value, bound)
        result = f.select(outside, result.like(replacement), result)
    return result
