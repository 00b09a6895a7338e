"""Which thread of a group each lane of each subgroup runs."""

from __future__ import annotations

import math

from runtime_core import ir

_SEES_LANES = ir.SUBGROUP_COLLECTIVES | {"lane_id", "subgroup_id"}
# Absent lanes have local arrays too, and all must fit the processor's scratch memory.
_MAX_PADDED_LOCAL_NBYTES = 16 << 10


def sees_lanes(kernel: ir.Kernel) -> bool:
    """Whether a kernel can tell which threads share a subgroup."""
    return any(op.code in _SEES_LANES for op in kernel.body.walk())


class Packing:
    """Threads fill the lanes in order, as the semantics say.

    If the kernel cannot tell, lanes may follow y instead, and each row may start a new
    subgroup. The lanes then share their other positions, and touch adjacent elements.

    Attributes:
        axes: The block's axes, from the fastest to the slowest.
        lengths: The block, in that order.
        row: The lanes that a row takes, absent ones included.
    """

    def __init__(self, kernel: ir.Kernel, width: int, along_y: bool = False) -> None:
        self.block, self.width = kernel.block, width
        self.axes = (1, 0, 2) if along_y else (0, 1, 2)
        self.lengths = [kernel.block[axis] for axis in self.axes]
        self.row, rows = self.lengths[0], math.prod(self.lengths[1:])
        padded = self.row + -self.row % width
        local_nbytes = sum(a.nbytes for a in kernel.arrays if a.space == "local")
        is_cheap = 2 * self.row >= padded and local_nbytes <= _MAX_PADDED_LOCAL_NBYTES
        if rows > 1 and is_cheap and not sees_lanes(kernel):
            self.row = padded
        self.subgroups = -(-self.row * rows // width)

    def digit(self, axis: int) -> tuple[int, int]:
        """`(a, b)`, such that `local_id(axis)` is a lane's place `// a % b`."""
        shape, slot = [self.row, *self.lengths[1:]], self.axes.index(axis)
        return math.prod(shape[:slot]), shape[slot]

    def stride(self, axis: int) -> int | None:
        """How much `local_id(axis)` grows from lane to lane, if that is constant."""
        below, length = self.digit(axis)
        if length == 1 or below % self.width == 0:
            return 0
        is_only = length >= math.prod(self.block)
        return 1 if below == 1 and (is_only or length % self.width == 0) else None
