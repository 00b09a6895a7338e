"""The words of a graph's kernels, in device memory.

A replay passes its table by value to a first kernel, which works out every word that
varies. So the host updates one node, however many depend on the table. A copy from
pinned memory could not do that: it would race with the next replay.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from runtime_core_cuda import _memory
from runtime_core_cuda._builtins import PATCH, PATCH_HEAD, TABLE_SIZES
from runtime_core_cuda._executable import Step
from runtime_core_cuda._nodes import Kernel
from runtime_core_cuda._queue import Queue

_MASK = 2**64 - 1
# The first word stays 0, for a patch to add in place of a slot.
_TABLE_START = 1


class Word(NamedTuple):
    """A constant, plus the words of up to two slots of the table."""

    constant: int
    slots: tuple[int, ...] = ()

    def value(self, table: bytes) -> int:
        parts = (table[8 * slot : 8 * slot + 8] for slot in self.slots)
        return self.constant + sum(int.from_bytes(p, "little") for p in parts) & _MASK


def pack_words(words: Sequence[Word], table: bytes = b"") -> bytes:
    """Their values. With no table, their constants."""
    return struct.pack(f"<{len(words)}Q", *(word.value(table) for word in words))


class Arena:
    """One device's: a copy of the table, the kernels' words, and the patches."""

    def __init__(self, queue: Queue, slots: int) -> None:
        self._queue, self._slots = queue, slots
        self._words = bytearray(8 * (_TABLE_START + slots))
        self._patches = bytearray()
        self.address = 0

    @property
    def is_used(self) -> bool:
        """Whether any kernel reads it."""
        return bool(self._patches)

    def add(self, words: Sequence[Word]) -> int:
        """Make room for a kernel's words, and return their offset in bytes."""
        offset = len(self._words)
        self._words += pack_words(words)
        for i, word in enumerate(words, offset // 8):
            if word.slots:
                a, b, *_ = *(_TABLE_START + slot for slot in word.slots), 0
                self._patches += PATCH.pack(word.constant & _MASK, i, a, b)
        return offset

    def upload(self) -> None:
        """Give it an address, once all words are there. `free` undoes that."""
        queue, data = self._queue, self._words + self._patches
        self.address = _memory.allocate(queue.context, len(data))
        with queue.context:
            queue.uploads.copy(self.address, memoryview(data))

    def free(self) -> None:
        if self.address:
            _memory.free(self._queue.context, self.address)

    def patch_steps(self, first_step: int) -> list[Step]:
        """A chain of steps that bring the words up to date, numbered from the first."""
        steps: list[Step] = []
        for start in range(0, self._slots, TABLE_SIZES[-1]):
            stop = min(start + TABLE_SIZES[-1], self._slots)
            vary = partial(self._patch_node, start, stop)
            after = (first_step + len(steps) - 1,) if steps else ()
            steps.append(Step(vary(b""), after, vary, ((8 * start, 8 * stop),)))
        return steps

    def _patch_node(self, start: int, stop: int, table: bytes) -> Kernel:
        queue, length = self._queue, stop - start
        size = next(size for size in TABLE_SIZES if size >= length)
        count = len(self._patches) // PATCH.size if stop == self._slots else 0
        patches = self.address + len(self._words)
        head = PATCH_HEAD.pack(
            self.address, patches, count, _TABLE_START + start, length
        )
        data = head + table[8 * start : 8 * stop].ljust(8 * size, b"\0")
        return Kernel(queue.context, queue.builtins.patches[size], (1, 1, 1), data)
