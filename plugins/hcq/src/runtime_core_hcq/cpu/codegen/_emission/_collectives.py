"""Writes reductions and shuffles across the lanes of a subgroup.

The last subgroup of a group may have lanes without a thread. `present` is the mask of
the lanes that have one.
"""

from __future__ import annotations

import math

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission import _arithmetic
from runtime_core_hcq.cpu.codegen._emission._function import Ref, i32
from runtime_core_hcq.cpu.codegen._emission._lanes import (
    Lanes,
    Mask,
    VectorFunction,
    constant,
)


def combiner(code: str) -> str:
    """The arithmetic op of a reduction."""
    name = code.partition("_")[2]
    return "add" if name == "sum" else name


def identity(code: str, dtype: ir.DType) -> Lanes:
    """The value that changes nothing when `code` (add, min or max) combines it."""
    value: float
    if dtype in ir.FLOATS:
        value = -0.0 if code == "add" else math.nan
    else:
        limits = np.iinfo(dtype)
        value = {"add": 0, "min": limits.max, "max": limits.min}[code]
    return Lanes.of(constant(value, dtype), dtype)


def without_absent(f: VectorFunction, code: str, value: Lanes, present: Mask) -> Ref:
    """`value` as a vector, with the identity in the lanes that have no thread."""
    vector = f.vector(value)
    if present is None:
        return vector
    return f.select(present, vector, f.vector(identity(code, value.dtype)))


def reduce(f: VectorFunction, code: str, value: Lanes, present: Mask) -> Lanes:
    """Combine all present lanes, in a tree that halves their number at each level."""
    vector, distance = without_absent(f, code, value, present), f.width
    while distance := distance // 2:
        partner = f.pick(vector, (lane ^ distance for lane in range(f.width)))
        vector = _arithmetic.apply(f, code, value.dtype, [vector, partner])
    return Lanes.of(f.lane(vector, i32(0)), value.dtype)


def shuffle(f: VectorFunction, value: Lanes, source: Lanes, present: Mask) -> Lanes:
    """Give each lane the `value` of the lane that its `source` names."""
    vector = f.vector(value)
    zeros = Ref(vector.type, "zeroinitializer")
    if present:
        vector = f.select(present, vector, zeros)
    lanes = f.binary("and", f.compact(source), f.width - 1)
    if not lanes.is_vector:
        return Lanes.of(f.lane(vector, lanes), value.dtype)
    nbits = 8 * value.dtype.itemsize
    bits = f.convert("bitcast", vector, f"i{nbits}")
    result = bits.like(0)
    for shift in range(0, nbits, 32):
        part = f.resize(f.binary("lshr", bits, shift), "i32", signed=False)
        moved = f.resize(_permute(f, part, lanes), bits.element, signed=False)
        result = f.binary("or", result, f.binary("shl", moved, shift))
    return Lanes(value.dtype, f.convert("bitcast", result, vector.element))


def _permute(f: VectorFunction, vector: Ref, lanes: Ref) -> Ref:
    """Rearrange 32-bit lanes.

    Without an intrinsic this uses selects. LLVM can abort when it recognises a
    permutation in a chain of single insertions.
    """
    if f.permute_intrinsic:
        return f.call(vector.type, f.permute_intrinsic, [], vector, lanes)
    result = vector
    for lane in range(f.width):
        item = f.splat(f.lane(vector, i32(lane)))
        result = f.select(f.compare("icmp eq", lanes, lane), item, result)
    return result
