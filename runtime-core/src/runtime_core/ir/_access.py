"""Which buffers a kernel reads and writes."""

from __future__ import annotations

from typing import NamedTuple

from runtime_core.ir._nodes import Kernel
from runtime_core.ir._ops import ACCESSES, WRITES


class Access(NamedTuple):
    """The positions of the parameters that a kernel may read, and may write."""

    reads: frozenset[int]
    writes: frozenset[int]


def find_access(kernel: Kernel) -> Access:
    """The buffers that a kernel may read, and those that it may write.

    An atomic or a `pointer` op counts as both, and a `const_pointer` op as a read.
    """
    positions = {param: i for i, param in enumerate(kernel.params)}
    used = [
        (op.code, positions[op.array])
        for op in kernel.body.walk()
        if op.code in ACCESSES and op.array in positions
    ]
    return Access(
        reads=frozenset(i for code, i in used if code != "store"),
        writes=frozenset(i for code, i in used if code in WRITES),
    )
