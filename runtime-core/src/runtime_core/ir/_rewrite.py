"""The base of passes that make a new kernel from an old one."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core.ir._builder import Builder, Draft
from runtime_core.ir._nodes import Kernel, Op, Region, Value


class Rewriter:
    """Copies a kernel op by op. A pass overrides `rewrite` for the ops it changes.

    Parameters and arrays are the same objects in both kernels.

    Attributes:
        kernel: The old kernel.
        b: The builder of the new kernel.
        values: The new value for each old one.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.b = Builder(
            kernel.name,
            kernel.block,
            checked=kernel.checked,
            fast_math=kernel.fast_math,
        )
        self.b.params += kernel.params
        self.b.arrays += kernel.arrays
        self.values = {p: p for p in kernel.params if isinstance(p, Value)}

    def run(self) -> Kernel:
        """Make the new kernel. Each op's types are checked, but `verify` is not run."""
        self.inline(self.kernel.body)
        return self.b.finish(verified=False)

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """Emit the replacement of `op`, given its new operands; return its results."""
        return self.copy(op, operands)

    def copy(self, op: Op, operands: Sequence[Value]) -> tuple[Value, ...]:
        """Emit `op` as it is, with its regions rewritten."""
        return self.b.emit(
            op.code,
            operands,
            array=op.array,
            attribute=op.attribute,
            regions=[self._region(region) for region in op.regions],
            dtype=op.results[0].dtype if op.results else None,
            count=len(op.results),
        )

    def inline(self, region: Region, *args: Value) -> list[Value]:
        """Rewrite a region's ops at the current place, and return its yields."""
        self.values.update(zip(region.args, args, strict=True))
        for op in region.ops:
            self.b.location = op.location
            results = self.rewrite(op, [self.values[v] for v in op.operands])
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[value] for value in region.yields]

    def _region(self, region: Region) -> Region:
        with self.b.inside(Draft(*(arg.dtype for arg in region.args))) as draft:
            return draft.close(*self.inline(region, *draft.args))
