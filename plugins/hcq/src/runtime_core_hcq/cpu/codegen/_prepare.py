"""The passes that bring a kernel into the form that the other modules write."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from runtime_core import ir
from runtime_core.ir import passes
from runtime_core_hcq.cpu._target import Target
from runtime_core_hcq.cpu.codegen._cost import count_scattered, waits_on_floats
from runtime_core_hcq.cpu.codegen._interchange import interchange_loops
from runtime_core_hcq.cpu.codegen._merge import can_merge, merge_groups
from runtime_core_hcq.cpu.codegen._packing import Packing, sees_lanes
from runtime_core_hcq.cpu.codegen._strides import Strides


def prepare(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """An equivalent kernel without math functions, or arithmetic on small floats."""
    kernel = _Specialize(kernel, target.width).run()
    # The lanes of a local array are interleaved, element by element.
    kernel = passes.expand_views(kernel, ["local"])
    ops = kernel.body.walk()
    if any(op.code in ir.ATOMICS and op.element in ir.SMALL_FLOATS for op in ops):
        kernel = passes.expand_float_atomics(kernel)
    kernel = passes.widen_small_floats(
        kernel, native_float16_casts=target.float16_casts
    )
    kernel = interchange_loops(kernel, target.width)
    return passes.simplify(passes.expand_math(kernel))


def arrange(kernel: ir.Kernel, width: int) -> Arrangement:
    """Choose how threads get their lanes. A merged kernel has another block."""
    x, y, z = kernel.block
    best = Arrangement(kernel, width, merges=can_merge(kernel, width))
    # What scatters stays in the caches while it is done tile by tile.
    if best.scattered and best.merges and y * z > 1 and 2 * x >= width:
        best = Arrangement(kernel, width)
    if not sees_lanes(kernel):
        if best.scattered and 2 * y >= width:
            turned = Arrangement(kernel, width, along_y=True)
            best = turned if 2 * turned.scattered < best.scattered else best
        fills_two = best.packing.lengths[0] % (2 * width) == 0
        if fills_two and waits_on_floats(kernel, best.strides):
            best = Arrangement(kernel, 2 * width, along_y=best.along_y)
    return best


class Arrangement:
    """One way to give threads their lanes, and how much then scatters.

    Attributes:
        kernel: What to write: with `merges`, the result of `merge_groups`.
    """

    def __init__(
        self,
        kernel: ir.Kernel,
        width: int,
        *,
        merges: bool = False,
        along_y: bool = False,
    ) -> None:
        self._given, self.merges, self.along_y = kernel, merges, along_y
        self.kernel = kernel = merge_groups(kernel, width) if merges else kernel
        self.packing = Packing(kernel, width, along_y)
        self.strides = Strides(kernel, self.packing)
        self.scattered = count_scattered(kernel.body, self.strides)

    def like(self, other: ir.Kernel) -> Arrangement:
        """The same for another version of the kernel."""
        if other is self._given:
            return self
        width = self.packing.width
        return Arrangement(other, width, merges=self.merges, along_y=self.along_y)


class _Specialize(ir.Rewriter):
    """Fixes the subgroup size, and receives small float scalars as float32.

    It also finds a `global_id` that is spelled out, as CUDA programmers do.
    """

    def __init__(self, kernel: ir.Kernel, width: int) -> None:
        super().__init__(kernel)
        self._width = width
        for i, param in enumerate(kernel.params):
            if isinstance(param, ir.Value) and param.dtype in ir.SMALL_FLOATS:
                self.b.params[i] = wide = ir.Value(np.dtype(np.float32), param.name)
                self.values[param] = self.b.cast(wide, param.dtype)

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        if op.code == "subgroup_size":
            return [self.b.const(self._width, np.int32)]
        if op.code == "add":
            for start, offset in (operands, operands[::-1]):
                local = self.b.definition_of(offset)
                if (
                    local
                    and local.code == "local_id"
                    and self._starts(start, local.axis)
                ):
                    return [self.b.position("global_id", local.axis)]
        return self.copy(op, operands)

    def _starts(self, value: ir.Value, axis: int) -> bool:
        """Whether a value is `group_id(axis)` times the block's length."""
        product = self.b.definition_of(value)
        if not product or product.code != "mul":
            return False
        factors = filter(None, map(self.b.definition_of, product.operands))
        wanted = {("group_id", axis), ("const", self.b.block[axis])}
        return {(op.code, op.attribute) for op in factors} == wanted
