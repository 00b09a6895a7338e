"""Splits a kernel whose whole body is one branch on its scalar arguments."""

from __future__ import annotations

from dataclasses import replace

from runtime_core import ir


def unswitch(kernel: ir.Kernel) -> tuple[ir.Kernel, ir.Kernel, ir.Kernel] | None:
    """Return kernels for the branch's condition and its two sides, or else None.

    `kernel.over` makes such a branch, to treat short rows separately.
    """
    if not kernel.body.ops or kernel.arrays:
        return None
    *before, branch = kernel.body.ops
    if branch.code != "if" or any(op.code not in ir.PURE for op in before):
        return None
    known, tests = set(kernel.params), []
    for op in before:
        if op.code not in ir.POSITIONS and known.issuperset(op.operands):
            known.add(op.result)
            tests.append(op)
    if branch.operands[0] not in known or not all(r.ops for r in branch.regions):
        return None
    then, otherwise = (
        replace(kernel, body=ir.Region((), (*before, *side.ops), ()))
        for side in branch.regions
    )
    test = replace(kernel, body=ir.Region((), tuple(tests), branch.operands))
    return test, then, otherwise
