"""Chooses where to cut long code into functions.

LLVM's compile time grows faster than the length of a function, so several short
functions compile sooner than one long one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from runtime_core import ir

# Compile time depends mostly on the number of blocks, so branches weigh most. A stretch
# that weighs `_LONG` runs so long that the cost of calling it is negligible.
_BRANCH, _ACCESS, _LONG = 4, 1, 240


def stretches(ops: Iterable[ir.Op]) -> Iterator[tuple[list[ir.Op], bool]]:
    """Yield runs of ops in order, each with whether it should become a function."""
    run: list[ir.Op] = []
    total = 0
    for op in ops:
        weight = sum(map(_weight, op.walk()))
        run.append(op)
        total += weight
        if total >= _LONG:
            # An op that is long by itself stays in place, and its regions are cut
            # instead.
            yield run, weight < _LONG
            run, total = [], 0
    yield run, False


def _weight(op: ir.Op) -> int:
    if op.array and op.array.space == "local":
        # Passing a local array to a function would take it out of registers.
        return _LONG
    return _BRANCH if op.regions else _ACCESS * (op.code in ir.ACCESSES)
