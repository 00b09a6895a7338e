"""Lets each host thread gather its atomics on a small buffer in a private copy.

Host threads that all update one counter or histogram would otherwise compete for its
cache lines. `find_totals` says for which buffers this is allowed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._totals import COMBINERS
from runtime_core_hcq.cpu.codegen._emission import _collectives
from runtime_core_hcq.cpu.codegen._emission._atomics import atomic
from runtime_core_hcq.cpu.codegen._emission._function import Ref, i64
from runtime_core_hcq.cpu.codegen._emission._lanes import I64, Lanes, VectorFunction
from runtime_core_hcq.cpu.codegen._emission._place import Memory, Place

# This much fits in the level 1 cache beside the kernel's other data.
_MAX_NBYTES = 16 << 10


@contextmanager
def private_total(
    f: VectorFunction,
    buffers: dict[ir.Array, Memory],
    array: ir.Array,
    code: str,
    threads: Ref,
) -> Iterator[Memory]:
    """Yield the memory that the code inside should update in place of `array`.

    It is a private copy if, at run time, the buffer is small and overlaps no other
    argument. The copy is merged into the buffer afterwards. `threads` is how many of
    the kernel's threads the code inside runs.
    """
    memory, dtype = buffers[array], array.dtype
    size, nbytes = memory.size(f), memory.nbytes(f)
    # Clearing and merging the copy must cost less than it saves. For an empty buffer,
    # `size - 1` wraps and fails the test.
    most = f.intrinsic("umin", threads, i64(_MAX_NBYTES // dtype.itemsize))
    pays = f.compare("icmp ult", f.binary("sub", size, 1), most)
    end = f.offset("i8", memory.start, nbytes)
    for other in buffers.values():
        if other is not memory:
            other_end = f.offset("i8", other.start, other.nbytes(f))
            before = f.compare("icmp ule", end, other.start)
            after = f.compare("icmp ule", other_end, memory.start)
            pays = f.binary("and", pays, f.binary("or", before, after))
    copy = f.reserve(_MAX_NBYTES)
    identity = _collectives.identity(COMBINERS[code], dtype).scalar
    with f.when(pays), f.count(i64(0), size) as i:
        f.store(identity, f.offset(identity.type, copy, i))
    yield replace(memory, start=f.select(pays, copy, memory.start), is_private=pays)
    flat = Memory(replace(array, rank=1), memory.start, [size])
    with f.when(pays), f.count(i64(0), size) as i:
        total = f.load(identity.type, f.offset(identity.type, copy, i))
        with f.when(f.binary("xor", f.same_bits(total, identity), 1)):
            atomic(f, Place(f, flat, dtype, [Lanes.of(i, I64)]), code, [total])
