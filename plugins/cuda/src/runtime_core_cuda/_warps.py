"""Expands subgroup collectives into the hardware's shuffle instruction."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from runtime_core import ir
from runtime_core.ir import passes

WARP_SIZE = 32
_DISTANCES = (16, 8, 4, 2, 1)


def expand_warp_collectives(kernel: ir.Kernel) -> ir.Kernel:
    """Replace all subgroup collectives with `shuffle` ops.

    The hardware's shuffle from an absent lane is undefined, so the result never uses
    one.
    """
    if all(op.code not in ir.SUBGROUP_COLLECTIVES for op in kernel.body.walk()):
        return kernel
    return passes.expand_collectives(_ExpandWarps(kernel).run(), WARP_SIZE)


def member_mask(block: ir.Dim3) -> str:
    """Return an expression for the mask of the lanes that this thread's warp has."""
    full, rest = divmod(math.prod(block), WARP_SIZE)
    if not rest:
        return "0xffffffffu"
    place = "threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)"
    return f"({place} < {full * WARP_SIZE}u ? 0xffffffffu : {(1 << rest) - 1:#x}u)"


class _ExpandWarps(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        b, threads = self.b, math.prod(kernel.block)
        self._lane = b.position("lane_id")
        # The number of lanes in this thread's warp, or None if every warp is full.
        self._present: ir.Value | None = None
        if threads % WARP_SIZE:
            first = b.op("mul", b.position("subgroup_id"), self._int(WARP_SIZE))
            left = b.op("sub", self._int(threads), first)
            self._present = b.op("min", left, self._int(WARP_SIZE))

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        if op.code == "shuffle":
            return [self._shuffle(*operands)]
        if op.code in ir.SUBGROUP_COLLECTIVES:
            code = op.code.removeprefix("subgroup_").replace("sum", "add")
            return [self._reduce(code, operands[0])]
        return self.copy(op, operands)

    def _shuffle(self, x: ir.Value, lane: ir.Value) -> ir.Value:
        b = self.b
        lane = b.op("and", lane, self._int(WARP_SIZE - 1))
        if self._present is None:
            return b.op("shuffle", x, lane)
        is_present, other = self._fetch(x, lane, self._present)
        return b.op("select", is_present, other, b.const(0, x.dtype))

    def _reduce(self, code: str, x: ir.Value) -> ir.Value:
        b = self.b
        for distance in _DISTANCES:
            partner = b.op("xor", self._lane, self._int(distance))
            if self._present is None:
                x = b.op(code, x, b.op("shuffle", x, partner))
            else:
                is_present, other = self._fetch(x, partner, self._present)
                x = b.op("select", is_present, b.op(code, x, other), x)
        # In a partial warp only lane 0 is sure to have the full result, so broadcast
        # it.
        return x if self._present is None else b.op("shuffle", x, self._int(0))

    def _fetch(
        self, x: ir.Value, lane: ir.Value, present: ir.Value
    ) -> tuple[ir.Value, ir.Value]:
        """Return whether `lane` is present, and its value of `x` if it is."""
        b = self.b
        is_present = b.op("lt", lane, present)
        source = b.op("select", is_present, lane, self._lane)
        return is_present, b.op("shuffle", x, source)

    def _int(self, value: int) -> ir.Value:
        return self.b.const(value, np.int32)
