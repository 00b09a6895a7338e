"""The threads that are interpreted together.

A value is an array that broadcasts to (groups, threads of a group). A mask is such an
array of bools, which tells the threads that run an op; the others hold anything.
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
    """The x, y and z of a linear place."""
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
        """Each thread's group, as a linear place in the grid."""
        return np.arange(self.groups.start, self.groups.stop)[:, None]

    @cached_property
    def local(self) -> Values:
        """Each thread's linear place in its group."""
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
        """As (groups, subgroups, lanes), with `absent` where there is no thread."""
        groups, threads = self.shape
        width = width or self.width
        padded = np.full((groups, threads + -threads % width), absent, values.dtype)
        padded[:, :threads] = values
        return padded.reshape(groups, -1, width)

    def by_thread(self, values: Values, width: int = 0) -> Values:
        """The reverse of `by_subgroup`. One value for a subgroup goes to all lanes."""
        lanes = np.broadcast_to(values, (*values.shape[:2], width or self.width))
        return lanes.reshape(len(values), -1)[:, : self.shape[1]]

    def name(self, group: int, local: int) -> str:
        """A thread, for people."""
        return f"thread {_place(local, self.block)} of group {_place(group, self.grid)}"


class Active:
    """The threads of a mask, as a list."""

    def __init__(self, chunk: Chunk, mask: Values) -> None:
        self.chunk = chunk
        self._mask = None if mask.all() else np.broadcast_to(mask, chunk.shape)

    def pick(self, values: Values) -> Values:
        """One value for each of these threads."""
        if values.shape != self.chunk.shape:
            values = np.broadcast_to(values, self.chunk.shape)
        return values.ravel() if self._mask is None else values[self._mask]

    def spread(self, picked: Values) -> Values:
        """The reverse of `pick`, with 0 for the other threads."""
        if self._mask is None:
            return picked.reshape(self.chunk.shape)
        values = np.zeros(self.chunk.shape, picked.dtype)
        values[self._mask] = picked
        return values

    def name(self, i: int = 0) -> str:
        """One of these threads, for people."""
        chunk = self.chunk
        return chunk.name(self.pick(chunk.group)[i], self.pick(chunk.local)[i])
