"""Compilers that get one thing wrong.

A rule takes the builder, an op and its new operands, and gives the op's result, a list
of results, or None to leave the op alone.
"""

import math
from dataclasses import replace

import numpy as np
from broken_drivers import Deferred

from runtime_core import ir

F32, F64 = np.dtype("f4"), np.dtype("f8")
KERNELS = {}


class _Rewriter(ir.Rewriter):
    def __init__(self, kernel, rule):
        super().__init__(kernel)
        self.rule, self.b.copy = rule, self.copy

    def rewrite(self, op, operands):
        is_ours = op.code in self.rule.codes and self.rule.accepts(operands)
        results = self.rule(self.b, op, *operands) if is_ours else None
        if results is None:
            return self.copy(op, operands)
        return [results] if isinstance(results, ir.Value) else results


class Miscompiling(Deferred):
    @classmethod
    def of(cls, rule):
        return type(rule.__name__, (cls,), {"rule": staticmethod(rule)} | rule.settings)

    def compile(self, kernel):
        return super().compile(_Rewriter(kernel, self.rule).run())


def wrong(area, codes, dtypes=ir.DTYPES, **settings):
    """`dtypes` are those of the last operand to which the rule applies."""

    def register(rule):
        rule.codes, rule.settings = codes.split(), settings
        rule.accepts = lambda operands: not operands or operands[-1].dtype in dtypes
        KERNELS[rule.__name__] = area, rule
        return rule

    return register


def number(b, value, like):
    return b.const(value, like.dtype)


def is_negative(b, x):
    return b.op("lt", x, number(b, 0, x))


def is_nan(b, x):
    return b.op("ne", x, x)


@wrong("numbers", "floordiv", ir.SIGNED)
def division_truncates(b, op, x, y):
    quotient = b.op("floordiv", x, y)
    is_inexact = b.op("ne", b.op("mod", x, y), number(b, 0, x))
    return b.op(
        "add",
        quotient,
        b.cast(b.op("and", is_inexact, is_negative(b, quotient)), x.dtype),
    )


@wrong("numbers", "mod", ir.INTEGERS)
def remainder_by_zero_is_the_dividend(b, op, x, y):
    return b.op("select", b.cast(y, bool), b.op("mod", x, y), x)


@wrong("numbers", "mod", ir.FLOATS)
def float_remainder_is_fmod(b, op, x, y):
    return b.op("fmod", x, y)


@wrong("numbers", "shl")
def shift_counts_are_clamped(b, op, x, n):
    is_large = b.op("le", number(b, 8 * x.dtype.itemsize, n), n)
    return b.op("select", is_large, number(b, 0, x), b.op("shl", x, n))


@wrong("numbers", "shr", {np.dtype("i2")})
def int16_shifts_lose_the_sign(b, op, x, n):
    return b.cast(b.op("shr", b.cast(x, "u2"), b.cast(n, "u2")), "i2")


@wrong("numbers", "min max", {np.dtype("u8")})
def uint64_is_ordered_as_signed(b, op, x, y):
    return b.cast(b.op(op.code, b.cast(x, "i8"), b.cast(y, "i8")), "u8")


@wrong("numbers", "add sub", ir.FLOATS)
def products_are_fused(b, op, x, y):
    if (product := b.definition_of(x)) and product.code == "mul":
        return b.op("fma", *product.operands, y if op.code == "add" else b.op("neg", y))
    return None


@wrong("numbers", "fma")
def fma_rounds_twice(b, op, x, y, z):
    return b.op("add", b.op("mul", x, y), z)


@wrong("numbers", "mul", {F32})
def subnormals_are_flushed(b, op, x, y):
    product = b.op("mul", x, y)
    is_tiny = b.op("lt", b.op("abs", product), number(b, 2.0**-126, x))
    return b.op("select", is_tiny, b.op("mul", product, number(b, 0, x)), product)


@wrong("numbers", "div", {F32})
def division_multiplies_by_a_reciprocal(b, op, x, y):
    return b.op("mul", x, b.op("div", number(b, 1, y), y))


@wrong("numbers", "round")
def ties_round_away(b, op, x):
    half = b.op("copysign", number(b, 0.5, x), x)
    is_tie = b.op("eq", b.op("sub", x, b.op("trunc", x)), half)
    return b.op("select", is_tie, b.op("add", x, half), b.op("round", x))


@wrong("numbers", "max", ir.FLOATS)
def max_keeps_a_nan(b, op, x, y):
    return b.op("select", is_nan(b, y), y, b.op("max", x, y))


@wrong("numbers", "min", ir.FLOATS)
def min_ignores_the_sign_of_zero(b, op, x, y):
    return b.op("select", b.op("eq", x, y), x, b.op("min", x, y))


@wrong("numbers", "neg", ir.FLOATS)
def negation_subtracts_from_zero(b, op, x):
    return b.op("sub", number(b, 0, x), x)


@wrong("numbers", "le", ir.FLOATS)
def at_most_is_not_above(b, op, x, y):
    return b.op("not", b.op("lt", y, x))


@wrong("numbers", "cast", ir.FLOATS)
def narrow_integers_wrap_from_floats(b, op, x):
    goal = op.result.dtype
    return (
        b.cast(b.cast(x, "i4"), goal)
        if goal in ir.INTEGERS and goal.itemsize < 4
        else None
    )


@wrong("numbers", "cast", ir.FLOATS)
def nan_becomes_the_least_int64(b, op, x):
    if op.result.dtype != np.int64:
        return None
    return b.op("select", is_nan(b, x), b.const(-(2**63), "i8"), b.cast(x, "i8"))


@wrong("numbers", "cast", {F32})
def bfloat16_is_truncated(b, op, x):
    if op.result.dtype.name != "bfloat16":
        return None
    high = b.op("shr", b.bitcast(x, "u4"), b.const(16, "u4"))
    return b.bitcast(b.cast(high, "u2"), op.result.dtype)


@wrong("numbers", "cast", {F64})
def float16_is_rounded_twice(b, op, x):
    return b.cast(b.cast(x, F32), "f2") if op.result.dtype == np.float16 else None


@wrong("numbers", "cast", {np.dtype("i8")})
def int64_reaches_float32_through_float64(b, op, x):
    return b.cast(b.cast(x, F64), F32) if op.result.dtype == F32 else None


@wrong("numbers", "cast", {F32})
def fp8_saturates(b, op, x):
    if op.result.dtype.name != "float8_e4m3fn":
        return None
    clamped = b.op("select", b.op("lt", number(b, 448, x), x), number(b, 448, x), x)
    return b.cast(clamped, op.result.dtype)


@wrong("math", "exp", {F32})
def exp_is_five_places_off(b, op, x):
    return b.op("mul", b.op("exp", x), number(b, 1 + 5 * 2.0**-23, x))


@wrong("math", "sin")
def sine_reduces_roughly(b, op, x):
    is_large = b.op("lt", number(b, 1e4, x), b.op("abs", x))
    rough = b.op("fmod", x, number(b, math.tau, x))
    return b.op("sin", b.op("select", is_large, rough, x))


@wrong("math", "log1p")
def log1p_adds_first(b, op, x):
    return b.op("log", b.op("add", x, number(b, 1, x)))


@wrong("math", "hypot")
def hypot_overflows(b, op, x, y):
    return b.op("sqrt", b.op("fma", x, x, b.op("mul", y, y)))


@wrong("math", "tanh", {F64})
def tanh_has_single_precision(b, op, x):
    return b.cast(b.op("tanh", b.cast(x, F32)), F64)


@wrong("control", "for")
def falling_ranges_are_empty(b, op, start, stop, step, *inits):
    return b.copy(op, [start, b.op("max", start, stop), step, *inits])


@wrong("control", "for")
def empty_ranges_run_once(b, op, start, stop, step, *inits):
    stop = b.op("select", b.op("eq", start, stop), b.op("add", start, step), stop)
    return b.copy(op, [start, stop, step, *inits])


@wrong("control", "while")
def while_loops_test_last(b, op, enter, *inits):
    return b.copy(op, [b.const(True, bool), *inits])


@wrong("control", "lane_id")
def lanes_follow_the_first_dimension(b, op):
    return b.op("mod", b.position("local_id", 0), b.position("subgroup_size"))


# The emulator's threads move in step, so a missing barrier shows only on cpu.
@wrong("groups", "barrier", plugin="runtime_core_hcq.cpu.plugin", spec="cpu")
def barriers_are_dropped(b, op):
    return []


@wrong("groups", "atomic_add", ir.FLOATS)
def float_atomics_are_plain(b, op, *operands):
    old = b.load(op.target, operands[:-1], view=op.element)
    b.store(op.target, operands[:-1], b.op("add", old, operands[-1]), view=op.element)
    return old


@wrong("groups", "atomic_max")
def atomic_max_returns_the_new_value(b, op, *operands):
    return b.op("max", *b.copy(op, operands), operands[-1])


@wrong("groups", "atomic_cas", {F32})
def compare_and_swap_equates_zeros(b, op, *operands):
    *indices, expected, new = operands
    old = b.load(op.target, indices, view=op.element)
    expected = b.op("select", b.op("eq", old, expected), old, expected)
    return b.copy(op, [*indices, expected, new])


@wrong("groups", "subgroup_min")
def absent_lanes_count_as_zero(b, op, x):
    least = b.op(op.code, x)
    is_partial = b.op(
        "lt", b.op("subgroup_sum", b.const(1, "i4")), b.position("subgroup_size")
    )
    return b.op("select", is_partial, b.op("min", least, number(b, 0, x)), least)


@wrong("groups", "shuffle")
def shuffles_clamp_their_lane(b, op, x, lane):
    last = b.op("sub", b.position("subgroup_size"), b.const(1, "i4"))
    return b.op("shuffle", x, b.op("max", b.op("min", lane, last), b.const(0, "i4")))


@wrong("groups", "group_sum")
def group_sums_stop_at_the_subgroup(b, op, x):
    return b.op("subgroup_sum", x)


@wrong("groups", "load store")
def local_arrays_are_shared(b, op, *operands):
    if op.target.space != "local":
        return None
    twins = vars(b).setdefault("twins", {})
    if op.target not in twins:
        twins[op.target] = b.array("", op.target.dtype, op.target.shape, "shared")
    return b.copy(replace(op, array=twins[op.target]), operands)


@wrong("faults", "atomic_cas", {np.dtype("i8")})
def faults_are_lost(b, op, *operands):
    return number(b, 1, op.result) if op.target.name == "record" else None


@wrong("faults", "atomic_cas", {np.dtype("i8")})
def the_last_fault_wins(b, op, *operands):
    if op.target.name != "record":
        return None
    index, expected, new = operands
    b.store(op.target, [index], new)
    return expected


@wrong("faults", "lt", {np.dtype("u8")})
def indices_are_checked_in_32_bits(b, op, index, length):
    return b.op("lt", b.cast(index, "u4"), b.cast(length, "u4"))
