"""The passes that leave only ops which the printer can spell."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core import ir
from runtime_core.ir import passes
from runtime_core.ir.passes._math import _ExpandMath


def lower(kernel: ir.Kernel, subgroup_size: int, kept: frozenset[str]) -> ir.Kernel:
    """`kept` names the float functions that stay as they are."""
    ops = list(kernel.body.walk())
    if any(op.code in ir.ATOMICS for op in ops):
        kernel = passes.expand_float_atomics(kernel)
    if any(v.dtype in ir.SMALL_FLOATS for op in ops for v in op.operands + op.results):
        kernel = passes.widen_small_floats(kernel)
    if any(op.code in ir.MATH_FUNCTIONS | {"floordiv", "mod"} for op in ops):
        kernel = _ExpandOtherMath(kernel, kept).run()
    return passes.expand_collectives(kernel, subgroup_size)


class _ExpandOtherMath(_ExpandMath):
    def __init__(self, kernel: ir.Kernel, kept: frozenset[str]) -> None:
        super().__init__(kernel)
        self._kept = kept

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        if op.code in self._kept and op.result.dtype in ir.FLOATS:
            return self.copy(op, operands)
        return super().rewrite(op, operands)
