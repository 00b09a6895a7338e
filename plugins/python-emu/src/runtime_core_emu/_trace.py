"""Traces, which list every op that chosen threads run."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from runtime_core import ArgumentError, ir
from runtime_core_emu._chunk import Active, Chunk, Values, coordinates
from runtime_core_emu._observers import Observer, observing

Place: TypeAlias = int | Sequence[int] | None


@dataclass(frozen=True)
class Step:
    """One op that one thread has run.

    A branch is a step whose operand is its condition. A loop has such a step each time
    that it decides whether to run another round.

    Attributes:
        location: The op's place in the kernel's source.
        group: The `group_id` of the thread.
        thread: The `local_id` of the thread.
        op: The op's name in the IR, such as "store".
        array: The name of the array that the op accesses, if any.
        operands: The operands as NumPy scalars. For an access, the indices come first.
        results: The results as NumPy scalars.
    """

    location: ir.Location
    group: ir.Dim3
    thread: ir.Dim3
    op: str
    array: str | None
    operands: tuple[Any, ...]
    results: tuple[Any, ...]

    def __str__(self) -> str:
        words = [self.op, self.array, ", ".join(map(str, self.operands))]
        if self.results:
            words += ["->", ", ".join(map(str, self.results))]
        return " ".join(filter(None, words))


class Trace(Observer):
    """The result of `trace`. Printing it shows the steps under their source lines.

    Attributes:
        steps: The steps in the order in which they ran. The threads that run together
            each run an op before any of them runs the next.
        dropped: How many more steps there were after the limit was reached.
    """

    def __init__(self, group: Place, thread: Place, limit: int) -> None:
        self._group, self._thread = _as_dim3(group, "group"), _as_dim3(thread, "thread")
        self._limit = limit
        self.steps: list[Step] = []
        self.dropped = 0

    def __str__(self) -> str:
        lines, last = [], None
        for step in self.steps:
            if last != (last := step.location[:2]):
                lines.append(f"{step.location}: {linecache.getline(*last).strip()}")
            lines.append(f"    group {step.group} thread {step.thread}: {step}")
        if self.dropped:
            lines.append(
                f"and {self.dropped:,} more; narrow the trace or raise its limit"
            )
        return "\n".join(lines)

    def _ran(
        self,
        op: ir.Op,
        chunk: Chunk,
        mask: Values,
        operands: Sequence[Values],
        results: Sequence[Values],
    ) -> None:
        if op.code == "const":
            return
        groups = coordinates(chunk.group, chunk.grid)
        threads = coordinates(chunk.local, chunk.block)
        for wanted, places in ((self._group, groups), (self._thread, threads)):
            for number, place in zip(wanted, places, strict=False):
                mask = mask & (place == number)
        active, room = Active(chunk, mask), max(0, self._limit - len(self.steps))
        self.dropped += len(active.pick(chunk.local)[room:])
        columns = (
            active.pick(x)[:room] for x in (*groups, *threads, *operands, *results)
        )
        name, split = op.array.name if op.array else None, 6 + len(operands)
        for row in zip(*columns, strict=True):
            x, y, z, i, j, k = map(int, row[:6])
            self.steps.append(
                Step(
                    op.location,
                    (x, y, z),
                    (i, j, k),
                    op.code,
                    name,
                    row[6:split],
                    row[split:],
                )
            )

    def _decided(self, op: ir.Op, chunk: Chunk, mask: Values, taken: Values) -> None:
        self._ran(op, chunk, mask, [taken], [])


def _as_dim3(place: Place, what: str) -> tuple[int, ...]:
    if place is None:
        return ()
    items = np.atleast_1d(place).tolist()
    is_valid = all(isinstance(n, int) and n >= 0 for n in items)
    if not (is_valid and 1 <= len(items) <= 3):
        raise ArgumentError(
            f"{place!r} is not the place of a {what}",
            hint="give x, (x, y) or (x, y, z) as integers from 0 up, or None for all",
        )
    return (*items, 0, 0)[:3]


def trace(
    *, group: Place = None, thread: Place = None, limit: int = 100_000
) -> AbstractContextManager[Trace]:
    """Trace the ops of kernels on `emu`, in `with emu.trace() as trace:`.

    It covers the launches and replays that the calling thread makes inside the block.

    Args:
        group: Trace only the group with this `group_id`: x, (x, y) or (x, y, z).
        thread: Trace only the threads with this `local_id`, given in the same way.
        limit: The most steps to keep.
    """
    return observing(Trace(group, thread, limit))
