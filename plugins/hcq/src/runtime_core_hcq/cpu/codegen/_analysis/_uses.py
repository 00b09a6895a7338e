"""Finds which values a sequence of ops uses."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core import ir


def free_values(ops: Sequence[ir.Op], also: Sequence[ir.Value] = ()) -> list[ir.Value]:
    """The values that `ops` use or `also` lists, except those that `ops` define."""
    used, defined = list(also), set[ir.Value]()
    for op in (inner for outer in ops for inner in outer.walk()):
        used += op.operands
        defined.update(op.results)
        for region in op.regions:
            used += region.yields
            defined.update(region.args)
    return [value for value in dict.fromkeys(used) if value not in defined]
