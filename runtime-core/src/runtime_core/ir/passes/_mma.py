"""Matrix instructions as plain arithmetic, for devices that have no tensor cores."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core.dtypes import F32, SMALL_FLOATS
from runtime_core.ir._mma import Layout, Mma
from runtime_core.ir._nodes import Kernel, Op, Value
from runtime_core.ir._rewrite import Rewriter


def expand_mma(kernel: Kernel) -> Kernel:
    """Replace each `mma` op, which must be one of `portable_mmas`."""
    if all(op.code != "mma" for op in kernel.body.walk()):
        return kernel
    return _ExpandMma(kernel).run()


class _ExpandMma(Rewriter):
    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if not isinstance(mma := op.attribute, Mma):
            return self.copy(op, operands)
        b = self.b
        wide = F32 if mma.accumulator in SMALL_FLOATS else mma.accumulator
        values = iter(b.cast(value, wide) for value in operands)

        # Every lane's cells lie as lane 0's do, moved by the same rows and columns.
        def cells(layout: Layout) -> dict[tuple[int, int], Value]:
            return {layout.cell(0, i): next(values) for i in range(layout.length)}

        left, right, totals = cells(mma.a), cells(mma.b), cells(mma.c)
        for k in range(mma.k):
            for (row, column), total in totals.items():
                product = b.op("mul", left[row, k], right[k, column])
                totals[row, column] = b.op("add", total, product)
        return [b.cast(total, mma.accumulator) for total in totals.values()]
