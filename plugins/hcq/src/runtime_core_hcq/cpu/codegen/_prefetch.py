"""Fetching the next tile of a buffer while a group works on this one.

A tile's rows are short and far apart, so the CPU's own prefetchers do not follow them.
"""

from __future__ import annotations

from collections.abc import Iterator

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._counter import unrolled_trips
from runtime_core_hcq.cpu.codegen._function import Ref, i32, i64
from runtime_core_hcq.cpu.codegen._lanes import VectorFunction
from runtime_core_hcq.cpu.codegen._packing import Packing
from runtime_core_hcq.cpu.codegen._place import Place
from runtime_core_hcq.cpu.codegen._strides import Strides

_MAX_ACCESSES = 32
_LINE_NBYTES = 64
# Smaller ones stay in the caches. A transposition of 256 KiB lost 10 to 40%.
_MIN_BUFFER_NBYTES = 512 << 10
# Rows that are a power of two apart would push each other out of the first level.
_FOR_READING, _INTO_LEVEL_2, _AS_DATA = i32(0), i32(2), i32(1)


class Prefetcher:
    """Predicts that an access will move as far as it did the last two times.

    The first subgroup measures that at run time, which serves any form of index, and
    tiles that follow a loop as well as those that follow the grid.

    Attributes:
        ops: The loads and stores that it is for.
    """

    def __init__(
        self, f: VectorFunction, kernel: ir.Kernel, packing: Packing, strides: Strides
    ) -> None:
        self._f, self._count = f, 0
        has_rows = packing.lengths[1] * packing.lengths[2] > 1
        has_tiles = has_rows and any(a.space == "shared" for a in kernel.arrays)
        self.ops = set(_once_in_a_phase(kernel.body, strides) if has_tiles else ())
        if self.ops:
            table = f"[{3 * _MAX_ACCESSES} x i64]"
            self._history = f.variable(table)
            f.store(Ref(table, "zeroinitializer"), self._history)

    def fetch_next(self, place: Place, subgroup: Ref) -> None:
        """Write the prefetch for one of `ops`, if its lanes are adjacent."""
        f, size, spacing = self._f, place.dtype.itemsize, place.spacing(None)
        if not spacing or spacing.step != size or self._count == _MAX_ACCESSES:
            return
        with f.when(f.compare("icmp uge", place.memory.nbytes(f), _MIN_BUFFER_NBYTES)):
            ahead = self._predict(spacing.first, subgroup)
            for nbytes in range(0, f.width * size, _LINE_NBYTES):
                at = f.offset("i8", spacing.first, f.binary("add", ahead, nbytes))
                hints = _FOR_READING, _INTO_LEVEL_2, _AS_DATA
                f.call("void", "prefetch", ["ptr"], at, *hints)

    def _predict(self, first: Ref, subgroup: Ref) -> Ref:
        """The bytes to the next tile, or 0 while the moves are irregular."""
        f, start = self._f, 3 * self._count
        self._count += 1
        last_address, last_move, ahead = (
            f.offset("i64", self._history, i32(start + i)) for i in range(3)
        )
        with f.when(f.compare("icmp eq", subgroup, 0), likely=False):
            address = f.convert("ptrtoint", first, "i64")
            move = f.binary("sub", address, f.load("i64", last_address))
            repeats = f.compare("icmp eq", move, f.load("i64", last_move))
            f.store(address, last_address)
            f.store(move, last_move)
            f.store(f.select(repeats, move, i64(0)), ahead)
        return f.load("i64", ahead)


def _once_in_a_phase(region: ir.Region, strides: Strides) -> Iterator[ir.Op]:
    """The accesses to buffers, less those that a subgroup repeats in a rolled loop."""
    for op in region.ops:
        if op.code in ("load", "store") and op.target.space == "global":
            yield op
        elif (
            op.code not in ir.LOOPS
            or unrolled_trips(op, strides.ranges)
            or any(inner.code in ir.GROUP_WIDE for inner in op.walk())
        ):
            for inner in op.regions:
                yield from _once_in_a_phase(inner, strides)
