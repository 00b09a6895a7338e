"""Calls of C functions."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._function import Ref, i32
from runtime_core_hcq.cpu.codegen._lanes import (
    I32,
    Lanes,
    Mask,
    VectorFunction,
    register_type,
)


def call_external(
    f: VectorFunction, op: ir.Op, args: Sequence[Lanes], mask: Mask
) -> list[Lanes]:
    """Call once for each active lane."""
    function, operands = f.symbol(str(op.attribute)), [f.compact(a) for a in args]

    def argument(operand: Ref, dtype: ir.DType, lane: Ref) -> Ref:
        value = f.lane(operand, lane)
        # C passes narrow integers as int.
        is_narrow = dtype.itemsize < 4
        return f.resize(value, "i32", signed=dtype in ir.SIGNED) if is_narrow else value

    def call(lane: Ref) -> Ref:
        pairs = zip(operands, args, strict=True)
        own = ", ".join(str(argument(ref, arg.dtype, lane)) for ref, arg in pairs)
        if not op.results:
            f.do(f"call void {function.text}({own})")
            return i32(0)
        result = register_type(op.result.dtype)
        return f.let(result, f"call {result} {function.text}({own})")

    results = f.each_lane(mask, op.result.dtype if op.results else I32, call)
    return [results for _ in op.results]
