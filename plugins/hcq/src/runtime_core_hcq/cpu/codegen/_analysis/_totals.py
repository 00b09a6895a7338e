"""Finds the buffers whose atomic updates can be gathered and applied later.

A kernel cannot tell when its updates arrive if it ignores the old values, and accesses
the buffer in no other way.
"""

from __future__ import annotations

from collections import defaultdict

from runtime_core import ir

# The atomics whose operands can be combined across threads, each with the op that
# combines them.
COMBINERS = {"atomic_add": "add", "atomic_min": "min", "atomic_max": "max"}


def is_associative(code: str, dtype: ir.DType, fast_math: bool) -> bool:
    """Whether an atomic's operands may be combined before they reach memory."""
    is_rounded = code == "atomic_add" and dtype in ir.FLOATS
    return code in COMBINERS and (fast_math or not is_rounded)


def find_totals(kernel: ir.Kernel) -> dict[ir.Array, str]:
    """Those buffers, each with the code of the one kind of atomic that updates it."""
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
