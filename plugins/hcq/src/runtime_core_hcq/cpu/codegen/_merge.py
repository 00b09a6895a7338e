"""Running groups side by side, where threads do not work together.

Narrow and odd blocks then fill the lanes, and tiles become long rows, which the
processor fetches ahead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._entry import Entry
from runtime_core_hcq.cpu.codegen._function import Ref
from runtime_core_hcq.cpu.codegen._lanes import VectorFunction
from runtime_core_hcq.cpu.codegen._packing import sees_lanes


def can_merge(kernel: ir.Kernel, width: int) -> bool:
    """Whether the block is not one row of whole vectors, and x is only `global_id`.

    A kernel with loops spends its time elsewhere, and its checks depend on the group.
    """
    x, y, z = kernel.block
    if (x % width == 0 and y * z == 1) or sees_lanes(kernel):
        return False
    ops = list(kernel.body.walk())
    along_x = {op.code for op in ops if op.code in ir.POSITIONS and op.attribute == 0}
    return (
        along_x - {"num_groups"} == {"global_id"}
        and not any(op.code in ir.LOOPS | ir.GROUP_WIDE for op in ops)
        and not any(array.space == "shared" for array in kernel.arrays)
    )


def merge_groups(kernel: ir.Kernel, width: int) -> ir.Kernel:
    """A kernel whose block is one vector, and which runs a range of threads along x.

    It gains three parameters: the range's two ends, and the true `num_groups(0)`.
    """
    return _Merge(kernel, width).run()


@contextmanager
def each_merged_group(
    f: VectorFunction, entry: Entry, block: ir.Dim3
) -> Iterator[tuple[list[Ref], list[Ref]]]:
    """Like `entry.each_group`. It also gives the values of those three parameters."""

    def threads(group: Ref, axis: int) -> AbstractContextManager[Ref]:
        start = f.binary("mul", group, block[axis])
        return f.count(start, f.binary("add", start, block[axis]))

    with entry.each_row() as (start, end, *ids):
        start, end = (f.binary("mul", group, block[0]) for group in (start, end))
        first = f.binary("udiv", start, f.width)
        last = f.binary("udiv", f.binary("sub", end, 1), f.width)
        with (
            threads(ids[1], 2) as z,
            threads(ids[0], 1) as y,
            f.count(first, f.binary("add", last, 1)) as x,
        ):
            yield [x, y, z], [start, end, entry.num_groups[0]]


class _Merge(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, width: int) -> None:
        super().__init__(kernel)
        self.b.block = (width, 1, 1)
        self._is_ragged = kernel.block[0] % width != 0
        self._first, self._end, self._groups = (
            self.b.scalar(name, np.int32) for name in ("first", "end", "groups")
        )

    def run(self) -> ir.Kernel:
        if not self._is_ragged:
            return super().run()
        b = self.b
        x = b.position("global_id", 0)
        inside = b.op("and", b.op("le", self._first, x), b.op("lt", x, self._end))
        b.if_(inside, lambda: self.inline(self.kernel.body))
        return b.finish(verified=False)

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        b = self.b
        if op.code == "num_groups" and op.axis == 0:
            return [self._groups]
        if op.code in ("local_id", "group_id"):
            length = b.const(self.kernel.block[op.axis], np.int32)
            code = "mod" if op.code == "local_id" else "floordiv"
            return [b.op(code, b.position("global_id", op.axis), length)]
        return self.copy(op, operands)
