"""The pass behind `kernel.over(shape)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from runtime_core._base._errors import CompileError, Location
from runtime_core.dtypes import I32
from runtime_core.ir._nodes import Kernel, Op, Value
from runtime_core.ir._ops import ACCESSES, CONVERGENT, LOOPS, POSITIONS
from runtime_core.ir._rewrite import Rewriter

_GROUP_OPS = (CONVERGENT | POSITIONS) - {"global_id", "subgroup_size"}
# A second version doubles the time to compile.
_MAX_JOINED_OPS = 100


def needs_groups(what: str, at: Location | None = None) -> CompileError:
    """The error for a kernel that `over` launches, and that depends on its groups.

    Args:
        what: The feature that the kernel uses, such as "shared memory".
        at: Where the kernel uses it.
    """
    return CompileError(
        f"over() chooses the groups itself, so its kernel cannot use {what}",
        at=at,
        hint="launch it as kernel[grid, block](…)",
    )


def gains_by_joining(kernel: Kernel) -> bool:
    """Whether it pays to compile a second version, which joins short rows.

    In that version every access is a gather. Inside a loop, gathers cost as much time
    as the fuller groups save.
    """
    ops = list(kernel.body.walk())
    if len(ops) > _MAX_JOINED_OPS:
        return False
    looped = (inner for op in ops if op.code in LOOPS for inner in op.walk())
    return not any(op.code in ACCESSES and op.target.space != "local" for op in looped)


def cover_shape(kernel: Kernel, rank: int, block_size: int, joins: bool) -> Kernel:
    """A kernel that runs only the threads of a shape, whose last axis varies fastest.

    It takes that axis's length as one more parameter. Along the others the block is 1,
    so the grid alone gives the exact number of threads.

    Short rows would leave most of each group idle. With `joins`, the kernel therefore
    takes yet another parameter. If that is not 0, it is the size of the last two axes,
    which dimension 0 then runs through as one.

    To a kernel whose block is one thread, the shape is its grid, and `num_groups`
    gives that.
    """
    return _Cover(kernel, rank, block_size, joins).run()


class _Cover(Rewriter):
    def __init__(self, kernel: Kernel, rank: int, block_size: int, joins: bool) -> None:
        super().__init__(kernel)
        self.b.block = (block_size, 1, 1)
        self._rank, self._joins = rank, joins
        self._ids: dict[int, Value] = {}
        self._lengths: dict[int, Callable[[], Value]] = {}

    def run(self) -> Kernel:
        b = self.b
        x, length = b.position("global_id", 0), b.scalar("length", I32)

        def by_rows() -> None:
            self._ids, self._lengths = {}, {0: lambda: length}
            b.if_(b.op("lt", x, length), lambda: self.inline(self.kernel.body))

        def split() -> None:
            self._ids = {0: b.op("mod", x, length), 1: b.op("floordiv", x, length)}
            self._lengths = {
                0: lambda: length,
                1: lambda: b.op("floordiv", joined, length),
            }
            self.inline(self.kernel.body)

        if self._joins:
            joined = b.scalar("joined", I32)
            is_apart = b.op("eq", joined, b.const(0, I32))
            b.if_(is_apart, by_rows, lambda: b.if_(b.op("lt", x, joined), split))
        else:
            by_rows()
        return b.finish(verified=False)

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if op.code == "num_groups" and self.kernel.block == (1, 1, 1):
            return [self._length(op.axis)]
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
        return self._ids.get(dimension) or self.b.position("global_id", dimension)

    def _length(self, axis: int) -> Value:
        dimension = self._rank - 1 - axis
        if dimension in self._lengths:
            return self._lengths[dimension]()
        if dimension < 0:
            return self.b.const(1, I32)
        return self.b.position("num_groups", dimension)
