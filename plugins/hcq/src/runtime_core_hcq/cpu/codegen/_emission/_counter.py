"""Writes the counter of a `for` loop, and the test that ends the loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission._lanes import Lanes, constant
from runtime_core_hcq.cpu.codegen._emission._values import Values


class Counter:
    """The counter of a `for` loop.

    Attributes:
        enter: Whether the loop has a first round.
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
        # If the last step could overflow, the counter would wrap to a value that is in
        # the range. The loop then tests the counter before the step, against `stop -
        # step`.
        if stop[1] + step[1] - 1 > limits.max or stop[0] + step[0] + 1 < limits.min:
            self._limits = (
                self._limit("max", limits.min),
                self._limit("min", limits.max),
            )

    def advance(self, counter: Lanes, again: Lanes) -> tuple[Lanes, Lanes]:
        """The next counter, and whether that is in the range and `again` holds."""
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
