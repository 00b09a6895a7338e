"""Finding two accesses to one place that nothing orders.

Two accesses are ordered if one thread makes both, or one group with a barrier between
them. The order in which the emulator happens to run them plays no part.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runtime_core import ir
from runtime_core_emu._chunk import Chunk, Values


class Stamps:
    """Who made an access, when and where, as one integer that is never 0.

    From the high bits down: the group, the number of barriers that it has passed, the
    thread's place in it, and the op. So an exclusive or shows what two stamps share.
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
        """Each thread's stamp for an access that it makes now."""
        return self._now + self._numbers[op]

    def decode(self, stamp: int) -> tuple[int, int, ir.Op]:
        """The group, the thread's place in it, and the op."""
        local, number = divmod(stamp % self._barrier, self._thread)
        return stamp // self._group, local, self._ops[number - 1]

    def are_strangers(self, old: Values, new: Values) -> Values:
        """Whether `old` exists and is of another group."""
        return np.asarray(((old ^ new) >= self._group) & (old != 0))

    def are_unordered(self, old: Values, new: Values) -> Values:
        """Whether `old` exists and nothing orders it before `new`."""
        difference = old ^ new
        at_once = (difference >= self._thread) & (difference < self._barrier)
        return np.asarray((at_once | (difference >= self._group)) & (old != 0))


class Race(NamedTuple):
    """The position among the new accesses of one that races, and the other's stamp."""

    position: int
    other: int


class History:
    """Enough of the accesses to some bytes to find any race with a later one.

    For each cell of `grain` bytes it keeps the last store, and two loads and two
    atomics: of different groups if there are such, else of two threads since the last
    barrier. Any later access then races with one of those if it does with any.
    """

    def __init__(self, stamps: Stamps, span: range, grain: int) -> None:
        self._stamps, self._grain, self._first = stamps, grain, span.start // grain
        self._length = -(-span.stop // grain) - self._first
        self._kept: dict[str, list[Values]] = {}

    def add(self, op: ir.Op, offsets: Values, new: Values) -> Race | None:
        """Note that threads with the stamps `new` make an access at `offsets`."""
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
            # Pages of these that stay zero take no memory.
            count = 1 if kind == "store" else 2
            self._kept[kind] = [np.zeros(self._length, np.int64) for _ in range(count)]
        if kind == "store":
            (stores,) = self._kept[kind]
            stores[cells] = new
            rivals.append(stores[cells])  # of two threads at one cell, one is left
        else:
            self._keep_two(*self._kept[kind], cells=cells, new=new)
        for old in rivals:
            if (racing := self._stamps.are_unordered(old, new)).any():
                i = int(racing.argmax())
                return Race(i // each, int(old[i]))
        return None

    def _keep_two(self, *kept: Values, cells: Values, new: Values) -> None:
        stamps, (firsts, seconds) = self._stamps, kept
        # What is ordered before a new access no longer matters to its group.
        old = firsts[cells]
        firsts[cells] = np.where(stamps.are_unordered(old, new), old, new)
        first = firsts[cells]
        second = seconds[cells]
        takes = stamps.are_unordered(first, new) & ~stamps.are_strangers(second, first)
        seconds[cells[takes]] = new[takes]
        takes &= stamps.are_strangers(first, new)
        seconds[cells[takes]] = new[takes]
