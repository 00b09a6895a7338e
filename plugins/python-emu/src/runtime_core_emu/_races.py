"""Finds data races: conflicting accesses to one place that nothing orders.

Two accesses are ordered if the same thread makes both, or if threads of one group make
them with a barrier in between. The order in which the emulator happens to run the
threads does not matter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runtime_core import ir
from runtime_core_emu._chunk import Chunk, Values


class Stamps:
    """Makes stamps. A stamp is a non-zero integer that identifies one access.

    From the high bits down, it holds the group, the number of barriers that the group
    has passed, the thread's index in the group, and the op. So the exclusive or of two
    stamps shows which of these fields they have in common.
    """

    def __init__(self, ops: Sequence[ir.Op], grid: ir.Dim3, block: ir.Dim3) -> None:
        self._ops = ops
        self._numbers = {op: number for number, op in enumerate(ops, 1)}
        self._thread = 1 << len(ops).bit_length()
        self._barrier = self._thread << math.prod(block).bit_length()
        self._group = 1 << 63 - math.prod(grid).bit_length()
        self._now = np.zeros((1, 1), np.int64)

    def start(self, chunk: Chunk) -> None:
        self._now = chunk.group * self._group + chunk.local * self._thread

    def pass_barrier(self, mask: Values) -> None:
        self._now = self._now + mask.any(axis=1, keepdims=True) * self._barrier

    def of(self, op: ir.Op) -> Values:
        """Return each thread's stamp for an access that it makes now."""
        return self._now + self._numbers[op]

    def decode(self, stamp: int) -> tuple[int, int, ir.Op]:
        """Return a stamp's group, the thread's index in that group, and the op."""
        local, number = divmod(stamp % self._barrier, self._thread)
        return stamp // self._group, local, self._ops[number - 1]

    def are_strangers(self, old: Values, new: Values) -> Values:
        """Return whether `old` is a stamp, and is from another group than `new`."""
        return np.asarray(((old ^ new) >= self._group) & (old != 0))

    def are_unordered(self, old: Values, new: Values) -> Values:
        """Return whether `old` is a stamp that nothing orders before `new`."""
        difference = old ^ new
        at_once = (difference >= self._thread) & (difference < self._barrier)
        return np.asarray((at_once | (difference >= self._group)) & (old != 0))


class Race(NamedTuple):
    """A race that has been found.

    Attributes:
        position: The index of the racing access among the new ones.
        other: The stamp of the access that it races with.
    """

    position: int
    other: int


class History:
    """Keeps enough of the accesses to a range of bytes to find any later race.

    The range is divided into cells of `grain` bytes. For each cell it keeps the last
    store, two loads and two atomics. The two are from different groups if possible, and
    otherwise from two threads since the last barrier. If a later access races with any
    earlier one, it then races with one of those that are kept.
    """

    def __init__(self, stamps: Stamps, span: range, grain: int) -> None:
        self._stamps, self._grain, self._first = stamps, grain, span.start // grain
        self._length = -(-span.stop // grain) - self._first
        self._kept: dict[str, list[Values]] = {}

    def add(self, op: ir.Op, offsets: Values, new: Values) -> Race | None:
        """Record accesses with the stamps `new`, and return a race if there is one."""
        kind = "atomic" if op.code in ir.ATOMICS else op.code
        cells, each = (
            offsets // self._grain - self._first,
            op.width * op.element.itemsize // self._grain,
        )
        if each > 1:
            cells, new = (cells[:, None] + np.arange(each)).ravel(), new.repeat(each)
        rivals = [
            stamps[cells]
            for other, kept in self._kept.items()
            if other != kind or kind == "store"
            for stamps in kept
        ]
        if kind not in self._kept:
            # The pages of these arrays take no memory until they are written.
            count = 1 if kind == "store" else 2
            self._kept[kind] = [np.zeros(self._length, np.int64) for _ in range(count)]
        if kind == "store":
            (stores,) = self._kept[kind]
            stores[cells] = new
            # If two threads store to one cell now, one reads back the other's stamp.
            rivals.append(stores[cells])
        else:
            self._keep_two(*self._kept[kind], cells=cells, new=new)
        for old in rivals:
            if (racing := self._stamps.are_unordered(old, new)).any():
                i = int(racing.argmax())
                return Race(i // each, int(old[i]))
        return None

    def _keep_two(self, *kept: Values, cells: Values, new: Values) -> None:
        stamps, (firsts, seconds) = self._stamps, kept
        # The new access replaces an older one that is ordered before it, because its
        # group can no longer race with the older one.
        old = firsts[cells]
        firsts[cells] = np.where(stamps.are_unordered(old, new), old, new)
        first = firsts[cells]
        second = seconds[cells]
        takes = stamps.are_unordered(first, new) & ~stamps.are_strangers(second, first)
        seconds[cells[takes]] = new[takes]
        takes &= stamps.are_strangers(first, new)
        seconds[cells[takes]] = new[takes]
