"""Writes calls of C functions."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission._function import Function, Ref
from runtime_core_hcq.cpu.codegen._emission._lanes import register_type


def call_external(f: Function, op: ir.Op, args: Sequence[Ref]) -> list[Ref]:
    """Write one thread's call, and return its result if it has one."""

    def argument(ref: Ref, dtype: ir.DType) -> Ref:
        # C passes narrow integers as int.
        is_narrow = dtype.itemsize < 4
        return f.resize(ref, "i32", signed=dtype in ir.SIGNED) if is_narrow else ref

    pairs = zip(args, op.operands, strict=True)
    own = ", ".join(str(argument(ref, value.dtype)) for ref, value in pairs)
    function = f.symbol(str(op.attribute)).text
    if not op.results:
        f.do(f"call void {function}({own})")
        return []
    result = register_type(op.result.dtype)
    return [f.let(result, f"call {result} {function}({own})")]
