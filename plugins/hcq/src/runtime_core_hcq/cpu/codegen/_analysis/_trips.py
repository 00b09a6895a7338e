"""Finds how many iterations a `for` loop has, and whether to unroll it."""

from __future__ import annotations

import math

from runtime_core import ir

# Unrolling makes a loop's indices constants, so the local arrays that it indexes can
# stay in registers.
_MAX_UNROLLED_TRIPS = 32
_MAX_UNROLLED_OPS = 600
# One loop that stays rolled keeps a whole local array in memory, which made a matrix
# product three times as slow. So such a loop may be longer, as its checks can make it.
_MAX_UNROLLED_OPS_WITH_LOCAL = 1800


def trip_count(loop: ir.Loop, ranges: ir.Ranges) -> int | None:
    """The most iterations that a loop can have, or None if unknown or above 65,535."""
    if loop.counter is None:
        return None
    start, stop, step = map(ranges.of, loop.controls)
    if step[0] > 0:
        most = -((start[0] - stop[1]) // step[0])
    elif step[1] < 0:
        most = -((start[1] - stop[0]) // step[1])
    else:
        return None
    return max(most, 0) if most < 2**16 else None


def unrolled_trips(op: ir.Op, ranges: ir.Ranges) -> int | None:
    """A loop's iterations if it should be unrolled, else None.

    It must have constant bounds, and stay small when it is written out.
    """

    def size(op: ir.Op) -> float:
        inner = sum(size(each) for region in op.regions for each in region.ops)
        if op.code not in ir.LOOPS:
            return 1 + inner
        loop = ir.Loop.of(op)
        trips = trip_count(loop, ranges)
        is_fixed = all(len(set(ranges.of(value))) == 1 for value in loop.controls)
        if trips is None or trips > _MAX_UNROLLED_TRIPS or not is_fixed:
            return math.inf
        return trips * inner

    has_local = any(
        each.array and each.array.space == "local" for each in op.regions[0].walk()
    )
    limit = _MAX_UNROLLED_OPS_WITH_LOCAL if has_local else _MAX_UNROLLED_OPS
    return trip_count(ir.Loop.of(op), ranges) if size(op) <= limit else None
