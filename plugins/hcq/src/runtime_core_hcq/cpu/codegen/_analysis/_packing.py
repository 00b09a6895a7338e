"""Assigns the threads of a group to the lanes of its subgroups."""

from __future__ import annotations

import math

from runtime_core import ir

_SEES_LANES = ir.SUBGROUP_COLLECTIVES | {"lane_id", "subgroup_id"}
# The lanes that pad a row get local arrays too, and all of those must fit in the
# processor's scratch memory.
_MAX_PADDED_LOCAL_NBYTES = 16 << 10


def sees_lanes(kernel: ir.Kernel) -> bool:
    """Whether a kernel can tell which threads share a subgroup."""
    return any(op.code in _SEES_LANES for op in kernel.body.walk())


class Packing:
    """Which thread each lane runs. By default, threads fill the lanes in order.

    If the kernel cannot tell which threads share a subgroup, the lanes may follow y
    instead of x, and each row may be padded so that it starts a new subgroup. The lanes
    then agree on their other coordinates, and access adjacent elements.

    Attributes:
        axes: The block's axes, from the one that changes fastest to the slowest.
        lengths: The block's lengths, in that order.
        row: How many lanes a row takes, padding included.
        subgroups: How many subgroups a group has.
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
        """`(a, b)` such that lane `n` of a group has the local id `n // a % b`."""
        shape, slot = [self.row, *self.lengths[1:]], self.axes.index(axis)
        return math.prod(shape[:slot]), shape[slot]

    def stride(self, axis: int) -> int | None:
        """How much `local_id(axis)` grows from lane to lane, if that is constant."""
        below, length = self.digit(axis)
        if length == 1 or below % self.width == 0:
            return 0
        is_only = length >= math.prod(self.block)
        return 1 if below == 1 and (is_only or length % self.width == 0) else None
