"""Pure ops on lanes: scalar code where strides allow, and vector code elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen import _arithmetic
from runtime_core_hcq.cpu.codegen._function import Ref
from runtime_core_hcq.cpu.codegen._lanes import (
    BOOL,
    Lanes,
    Line,
    VectorFunction,
    constant,
    register_type,
)
from runtime_core_hcq.cpu.codegen._strides import (
    Strides,
    is_wide_integer,
    linear_stride,
)


class Values:
    """Writes pure ops.

    Beside a vector it also writes scalar facts about it: the line that it probably is,
    and whether all its lanes are true. Code that those facts steer to a fast path
    needs no vector at all, and LLVM drops whichever form goes unused.
    """

    def __init__(self, f: VectorFunction, strides: Strides, fuse: bool) -> None:
        self._f, self._strides, self._fuse = f, strides, fuse

    def op(self, op: ir.Op, args: Sequence[Lanes]) -> Lanes:
        """The result of a pure op that has operands, or of a constant."""
        f, dtype = self._f, op.result.dtype
        if op.code == "const":
            return Lanes.of(constant(op.attribute, dtype), dtype)
        stride = self._strides.of(op.result)
        if stride is not None:
            return Lanes.of(self._compute(op, [a.scalar for a in args]), dtype, stride)
        vector = self._compute(op, [f.vector(arg) for arg in args])
        if dtype == BOOL:
            return Lanes(dtype, vector, surely=self._surely(op.code, args))
        constants = [self._strides.constants.get(value) for value in op.operands]
        return Lanes(dtype, vector, self._line(op.code, args, dtype, constants))

    def binary(self, code: str, a: Lanes, b: Lanes) -> Lanes:
        """An integer or boolean op that is not in the kernel, for loop counters."""
        f, dtype = self._f, BOOL if code in ir.COMPARISONS else a.dtype
        if a.is_uniform and b.is_uniform:
            scalar = _arithmetic.apply(f, code, a.dtype, [a.scalar, b.scalar])
            return Lanes.of(scalar, dtype)
        vector = _arithmetic.apply(f, code, a.dtype, [f.vector(a), f.vector(b)])
        if dtype == BOOL:
            return Lanes(dtype, vector, surely=self._surely(code, [a, b]))
        return Lanes(dtype, vector, self._line(code, [a, b], dtype, [None, None]))

    def _compute(self, op: ir.Op, refs: Sequence[Ref]) -> Ref:
        f, source, goal = self._f, op.operands[-1].dtype, op.result.dtype
        if op.code == "cast":
            return _arithmetic.cast(f, refs[0], source, goal)
        if op.code == "bitcast":
            return f.convert("bitcast", refs[0], register_type(goal))
        if op.code in ("floordiv", "mod"):
            ranges = [self._strides.ranges.of(value) for value in op.operands]
            if not refs[0].is_vector and self._strides.of(op.operands[0]):
                # Lane 0 of a line may be inactive, and so outside the range.
                ranges[0] = (int(np.iinfo(source).min), ranges[0][1])
            return _arithmetic.divide(f, op.code, source, refs, ranges)
        return _arithmetic.apply(f, op.code, source, refs, self._fuse)

    def _line(
        self,
        code: str,
        args: Sequence[Lanes],
        dtype: ir.DType,
        constants: Sequence[Any],
    ) -> Line | None:
        f, source = self._f, args[0].dtype
        lines = [arg.line for arg in args if arg.line]
        if len(lines) < len(args) or not all(map(is_wide_integer, (source, dtype))):
            return None
        first, last = lines[0], lines[-1]
        if code == "cast":
            widens = dtype.itemsize > source.itemsize
            valid = self._unwrapped(first, source) if widens else first.valid
            base = _arithmetic.cast(f, first.base, source, dtype)
            return Line(base, first.stride, valid)
        stride = linear_stride(code, [line.stride for line in lines], constants)
        if stride is None:
            return None
        base = _arithmetic.apply(f, code, dtype, [line.base for line in lines])
        return Line(base, stride, f.both(first.valid, last.valid))

    def _unwrapped(self, line: Line, dtype: ir.DType) -> Ref | None:
        """Whether a line is valid, and reaches its last lane without wrapping."""
        f, limits = self._f, np.iinfo(dtype)
        span = line.stride * (f.width - 1)
        bound = line.base.like((limits.max if span > 0 else limits.min) - span)
        order = [line.base, bound] if span > 0 else [bound, line.base]
        return f.both(line.valid, _arithmetic.apply(f, "le", dtype, order))

    def _surely(self, code: str, args: Sequence[Lanes]) -> Ref | None:
        f, dtype = self._f, args[0].dtype
        if code in ("and", "or"):
            a, b = (arg.scalar if arg.is_uniform else arg.surely for arg in args)
            return f.binary(code, a, b) if a and b else None
        if code not in ("lt", "le") or not is_wide_integer(dtype):
            return None
        small, large = (arg.line for arg in args)
        if not small or not large:
            return None
        sign, last = "s" if dtype in ir.SIGNED else "u", f.width - 1
        if code == "lt" and small.stride > 0 and large.stride == 0:
            # The usual bounds check: one comparison, with a limit that loops hoist.
            span = large.base.like(small.stride * last)
            limit = f.intrinsic(f"{sign}sub.sat", large.base, span)
            test = f.compare(f"icmp {sign}lt", small.base, limit)
            return f.both(f.both(test, small.valid), large.valid)
        ends = [
            f.binary("add", small.base, max(0, small.stride * last)),
            f.binary("add", large.base, min(0, large.stride * last)),
        ]
        valid = f.both(self._unwrapped(small, dtype), self._unwrapped(large, dtype))
        return f.both(_arithmetic.apply(f, code, dtype, ends), valid)
