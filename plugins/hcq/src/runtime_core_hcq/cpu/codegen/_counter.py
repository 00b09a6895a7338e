"""Counted loops: how long they are, and when they end."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._lanes import Lanes, constant
from runtime_core_hcq.cpu.codegen._values import Values

# Unrolling such a loop makes its indices constants, and its local arrays registers.
_MAX_UNROLLED_TRIPS = 32
_MAX_UNROLLED_OPS = 600


def trip_count(loop: ir.Loop, ranges: ir.Ranges) -> int | None:
    """The most iterations that a loop can have, if its bounds are near constants."""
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
    """The iterations of a loop with constant bounds that is small when written out."""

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

    return trip_count(ir.Loop.of(op), ranges) if size(op) <= _MAX_UNROLLED_OPS else None


class Counter:
    """The counter of a `for` loop.

    Attributes:
        enter: Whether the range has a first value.
    """

    def __init__(self, values: Values, loop: ir.Loop, bounds: Sequence[Lanes]) -> None:
        self._values = values
        start, self._stop, self._step = bounds
        limits = np.iinfo(start.dtype)
        stop, step = map(values.strides.ranges.of, loop.controls[1:])
        self._rises, self._falls = step[1] > 0, step[0] < 0
        self._sign_is_known = step[0] > 0 or step[1] < 0
        self.enter = self._before(start, self._stop, self._stop)
        self._limits = None
        # The last step may pass the type's limit, and wrap to a value in range.
        if stop[1] + step[1] - 1 > limits.max or stop[0] + step[0] + 1 < limits.min:
            self._limits = (
                self._limit("max", limits.min),
                self._limit("min", limits.max),
            )

    def advance(self, counter: Lanes, again: Lanes) -> tuple[Lanes, Lanes]:
        """The next counter, and whether it is still in the range and `again` holds."""
        following = self._values.binary("add", counter, self._step)
        if self._limits:
            more = self._before(counter, *self._limits)
        else:
            more = self._before(following, self._stop, self._stop)
        return following, self._values.binary("and", more, again)

    def _constant(self, value: int) -> Lanes:
        return Lanes.of(constant(value, self._step.dtype), self._step.dtype)

    def _limit(self, clamp: str, end: int) -> Lanes:
        """`stop - step`, saturating at `end`."""
        binary, step = self._values.binary, self._step
        nearest = binary("add", self._constant(end), step)
        return binary("sub", binary(clamp, self._stop, nearest), step)

    def _before(self, counter: Lanes, upper: Lanes, lower: Lanes) -> Lanes:
        binary, zero = self._values.binary, self._constant(0)
        if self._sign_is_known:
            return binary(
                "lt", *((counter, upper) if self._rises else (lower, counter))
            )
        up = binary("and", binary("lt", zero, self._step), binary("lt", counter, upper))
        if not self._falls:
            return up
        down = binary(
            "and", binary("lt", self._step, zero), binary("lt", lower, counter)
        )
        return binary("or", up, down)
