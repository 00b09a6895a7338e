"""Prefetches the next tile of a buffer while a group works on the current one.

A tile's rows are short and far apart, so the CPU's own prefetchers do not follow them.
"""

from __future__ import annotations

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._emission._function import Ref, i32, i64
from runtime_core_hcq.cpu.codegen._emission._lanes import VectorFunction
from runtime_core_hcq.cpu.codegen._emission._place import Place

_MAX_ACCESSES = 32
_LINE_NBYTES = 64
# Smaller buffers stay in the caches anyway. Prefetching made a transposition of 256 KiB
# 10 to 40% slower.
_MIN_BUFFER_NBYTES = 512 << 10
# Tiles go to the level 2 cache. In level 1, rows that are a power of two apart would
# evict each other.
_FOR_READING, _INTO_LEVEL_2, _AS_DATA = i32(0), i32(2), i32(1)


class Prefetcher:
    """Predicts that an access will move on as far as it did the last two times.

    The first subgroup measures those distances at run time. That works for any form of
    index, and whether the tiles follow a loop or the grid.

    Attributes:
        ops: The loads and stores to prefetch for.
    """

    def __init__(self, f: VectorFunction, ops: set[ir.Op]) -> None:
        self._f, self.ops, self._count = f, ops, 0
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
