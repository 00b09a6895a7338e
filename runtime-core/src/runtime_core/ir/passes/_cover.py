"""The pass behind `kernel.over(shape)`."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core._dtypes import I32
from runtime_core._errors import CompileError, Location
from runtime_core.ir._nodes import Kernel, Op, Value
from runtime_core.ir._ops import CONVERGENT, POSITIONS
from runtime_core.ir._rewrite import Rewriter

_GROUP_OPS = (CONVERGENT | POSITIONS) - {"global_id", "subgroup_size"}


def needs_groups(what: str, at: Location | None) -> CompileError:
    """The error for a kernel that `over` cannot launch."""
    return CompileError(
        f"over() chooses the groups itself, so its kernel cannot use {what}",
        at=at,
        hint="launch it as kernel[grid, block](…)",
    )


def cover_shape(kernel: Kernel, rank: int, block_size: int) -> Kernel:
    """A kernel that runs only the threads of a shape, whose last axis varies fastest.

    It takes that axis's length as one more parameter. Along the others the block is 1,
    so the grid alone gives the exact number of threads.
    """
    return _Cover(kernel, rank, block_size).run()


class _Cover(Rewriter):
    def __init__(self, kernel: Kernel, rank: int, block_size: int) -> None:
        super().__init__(kernel)
        self.b.block = (block_size, 1, 1)
        self._rank = rank

    def run(self) -> Kernel:
        b = self.b
        inside = b.op("lt", b.position("global_id", 0), b.scalar("length", I32))
        b.if_(inside, lambda: self.inline(self.kernel.body))
        return b.finish(verified=False)

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if op.code in _GROUP_OPS:
            raise needs_groups(f"{op.code}()", op.location)
        if op.array and op.array.space == "shared":
            raise needs_groups("shared memory", op.location)
        return (
            [self._id(op.axis)] if op.code == "global_id" else self.copy(op, operands)
        )

    def _id(self, axis: int) -> Value:
        dimension = self._rank - 1 - axis
        if dimension < 0:
            return self.b.const(0, I32)
        return self.b.position("global_id", dimension)
