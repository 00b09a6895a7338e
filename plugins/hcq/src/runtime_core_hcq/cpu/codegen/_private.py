"""Private totals: a host thread gathers its atomics on a small buffer in a copy.

Threads that all update a counter or a histogram would otherwise fight over its cache
lines. Nothing can tell when the updates arrive, if the kernel ignores the old values
and reaches those bytes in no other way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from runtime_core import ir
from runtime_core_hcq.cpu.codegen import _collectives
from runtime_core_hcq.cpu.codegen._atomics import COMBINERS, atomic, is_associative
from runtime_core_hcq.cpu.codegen._function import Ref, i64
from runtime_core_hcq.cpu.codegen._lanes import I64, Lanes, VectorFunction
from runtime_core_hcq.cpu.codegen._place import Memory, Place

# What fits the first cache beside the kernel's other data.
_MAX_NBYTES = 16 << 10


def find_totals(kernel: ir.Kernel) -> dict[ir.Array, str]:
    """The buffers that only one kind of atomic touches, and its code."""
    ops = list(kernel.body.walk())
    if any(op.code == "call" for op in ops):
        return {}
    used = {value for op in ops for value in op.operands}
    used.update(v for op in ops for region in op.regions for v in region.yields)
    codes: dict[ir.Array, set[str | None]] = defaultdict(set)
    for op in ops:
        if op.array and op.array.space == "global" and op.code != "shape":
            can_wait = (
                is_associative(op.code, op.array.dtype, kernel.fast_math)
                and op.element == op.array.dtype
                and op.result not in used
            )
            codes[op.array].add(op.code if can_wait else None)
    only = {array: each.pop() for array, each in codes.items() if len(each) == 1}
    return {array: code for array, code in only.items() if code}


@contextmanager
def private_total(
    f: VectorFunction,
    buffers: dict[ir.Array, Memory],
    array: ir.Array,
    code: str,
    threads: Ref,
) -> Iterator[Memory]:
    """What the code inside should update for `array`. It has `threads` threads."""
    memory, dtype = buffers[array], array.dtype
    size, nbytes = memory.size(f), memory.nbytes(f)
    # Clearing and merging the copy must cost less than it saves. An empty buffer wraps.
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
