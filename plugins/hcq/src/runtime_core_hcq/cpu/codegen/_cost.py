"""A rough time for one group, by which the processor knows short work beforehand."""

from __future__ import annotations

import math

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._counter import trip_count
from runtime_core_hcq.cpu.codegen._strides import Strides

# Only the order of magnitude matters. These are for data in the caches.
_SCALAR_NS, _VECTOR_NS, _ACCESS_NS, _GATHER_NS, _ATOMIC_NS = 0.1, 0.3, 1.5, 8, 100
_LONGEST_NS = 1e9


def estimate_ns(kernel: ir.Kernel, strides: Strides, subgroups: int) -> int:
    """The time of a group; 0 if it has a call, or a loop of unknown length."""

    def of_region(region: ir.Region) -> float:
        return sum(map(of_op, region.ops))

    def of_op(op: ir.Op) -> float:
        if op.code in ir.LOOPS:
            trips = trip_count(ir.Loop.of(op), strides.ranges)
            return math.inf if trips is None else of_region(op.regions[0]) * (trips + 1)
        if op.regions:
            return max(map(of_region, op.regions))
        if op.code == "call":
            return math.inf
        if op.code in ir.ATOMICS:
            return _ATOMIC_NS
        if op.code in ir.ACCESSES:
            is_adjacent = all(strides.of(index) in (0, 1) for index in op.indices)
            return _ACCESS_NS if is_adjacent else _GATHER_NS
        is_vector = any(strides.of(value) is None for value in op.results)
        return _VECTOR_NS if is_vector else _SCALAR_NS

    total = of_region(kernel.body) * subgroups
    return int(total) + 1 if total < _LONGEST_NS else 0
