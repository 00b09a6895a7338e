"""Finds the accesses that move tiles between buffers and shared memory."""

from __future__ import annotations

from collections.abc import Iterator

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._packing import Packing
from runtime_core_hcq.cpu.codegen._analysis._strides import Strides
from runtime_core_hcq.cpu.codegen._analysis._trips import unrolled_trips


def find_tile_accesses(
    kernel: ir.Kernel, packing: Packing, strides: Strides
) -> set[ir.Op]:
    """The loads and stores that are worth prefetching.

    Only a kernel with several rows of threads and shared memory is taken to have tiles.
    """
    has_rows = packing.lengths[1] * packing.lengths[2] > 1
    has_tiles = has_rows and any(a.space == "shared" for a in kernel.arrays)
    return set(_once_in_a_phase(kernel.body, strides) if has_tiles else ())


def _once_in_a_phase(region: ir.Region, strides: Strides) -> Iterator[ir.Op]:
    """The accesses to buffers, except those that a subgroup repeats in a loop.

    An unrolled loop does not count as one, since each round has its own copy of the
    access.
    """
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
