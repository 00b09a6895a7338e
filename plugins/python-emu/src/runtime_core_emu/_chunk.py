"""A chunk: the threads that the interpreter runs together.

Each value of a kernel is held as an array that broadcasts to the shape (groups, threads
in a group). A mask is such an array of bools, and says which threads run an op. The
values of the other threads are arbitrary.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from runtime_core import ir

Values: TypeAlias = NDArray[Any]


def coordinates(linear: Any, extent: ir.Dim3) -> tuple[Any, Any, Any]:
    """Return the x, y and z of a linear index into a grid or a block."""
    x, y, _ = extent
    return linear % x, linear // x % y, linear // (x * y)


def _place(linear: int, extent: ir.Dim3) -> str:
    x, y, z = coordinates(int(linear), extent)
    return str((x, y, z) if extent[2] > 1 else (x, y) if extent[1] > 1 else x)


@dataclass(frozen=True)
class Chunk:
    """Consecutive groups of a launch. `width` is the subgroup size."""

    grid: ir.Dim3
    block: ir.Dim3
    width: int
    groups: range

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.groups), math.prod(self.block)

    @cached_property
    def group(self) -> Values:
        """The linear index of each thread's group in the grid."""
        return np.arange(self.groups.start, self.groups.stop)[:, None]

    @cached_property
    def local(self) -> Values:
        """The linear index of each thread in its group."""
        return np.arange(self.shape[1])[None, :]

    def position(self, op: ir.Op) -> Values:
        match op.code:
            case "lane_id":
                return self.local % self.width
            case "subgroup_id":
                return self.local // self.width
            case "subgroup_size":
                return np.array([[self.width]])
            case "num_groups":
                return np.array([[self.grid[op.axis]]])
        local: Values = coordinates(self.local, self.block)[op.axis]
        group: Values = coordinates(self.group, self.grid)[op.axis]
        if op.code == "global_id":
            return np.asarray(group * self.block[op.axis] + local)
        return local if op.code == "local_id" else group

    def by_subgroup(self, values: Values, absent: Any, width: int = 0) -> Values:
        """Reshape to (groups, subgroups, lanes), with `absent` in the absent lanes."""
        groups, threads = self.shape
        width = width or self.width
        padded = np.full((groups, threads + -threads % width), absent, values.dtype)
        padded[:, :threads] = values
        return padded.reshape(groups, -1, width)

    def by_thread(self, values: Values, width: int = 0) -> Values:
        """Undo `by_subgroup`. A single value for a subgroup goes to all its lanes."""
        lanes = np.broadcast_to(values, (*values.shape[:2], width or self.width))
        return lanes.reshape(len(values), -1)[:, : self.shape[1]]

    def name(self, group: int, local: int) -> str:
        """Describe a thread for a message."""
        return f"thread {_place(local, self.block)} of group {_place(group, self.grid)}"


class Active:
    """The threads that a mask selects, as a flat list."""

    def __init__(self, chunk: Chunk, mask: Values) -> None:
        self.chunk = chunk
        self._mask = None if mask.all() else np.broadcast_to(mask, chunk.shape)

    def pick(self, values: Values) -> Values:
        """Return a flat array with the value of each active thread."""
        if values.shape != self.chunk.shape:
            values = np.broadcast_to(values, self.chunk.shape)
        return values.ravel() if self._mask is None else values[self._mask]

    def spread(self, picked: Values) -> Values:
        """Undo `pick`, giving 0 to the threads that are not active."""
        if self._mask is None:
            return picked.reshape(self.chunk.shape)
        values = np.zeros(self.chunk.shape, picked.dtype)
        values[self._mask] = picked
        return values

    def name(self, i: int = 0) -> str:
        """Describe the active thread with index `i` for a message."""
        chunk = self.chunk
        return chunk.name(self.pick(chunk.group)[i], self.pick(chunk.local)[i])
