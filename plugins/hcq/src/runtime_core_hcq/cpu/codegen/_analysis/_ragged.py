"""Finds the loops that `RaggedLoop` can write, and splits their bodies for it.

Such a loop reads a *term* for each value of its counter, and *folds* the terms into its
carried values, as a row of a sparse matrix is summed.
"""

from __future__ import annotations

from dataclasses import dataclass

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._strides import Strides
from runtime_core_hcq.cpu.codegen._analysis._uses import free_values

_MAX_TERMS = 2


@dataclass(frozen=True)
class Parts:
    """The ops of a loop's body, grouped by what they depend on.

    Attributes:
        op: The loop.
        shared: The ops whose results are the same in every lane and round.
        mapped: The ops that also depend on the counter.
        folded: The remaining ops, which are all pure.
        terms: The results of `mapped` that `folded` or the next round uses.
    """

    op: ir.Op
    shared: list[ir.Op]
    mapped: list[ir.Op]
    folded: list[ir.Op]
    terms: list[ir.Value]


def split_body(op: ir.Op, strides: Strides) -> Parts | None:
    """Split a loop that counts by ones, never breaks and writes no memory.

    Returns None for any other loop.
    """
    loop, constants = ir.Loop.of(op), strides.constants
    if not loop.counter or strides.of(loop.counter) is not None:
        return None
    if constants.get(loop.controls[2]) != 1 or not constants.get(loop.again):
        return None
    if not all(map(_only_reads, loop.body.walk())):
        return None
    parts = Parts(op, [], [], [], [])
    uniform = {value for value in free_values([op]) if strides.of(value) == 0}
    following = {loop.counter}
    for each in loop.body.ops:
        inputs = set(free_values([each]))
        if inputs <= uniform:
            parts.shared.append(each)
            uniform.update(each.results)
        elif inputs <= uniform | following:
            parts.mapped.append(each)
            following.update(each.results)
        elif each.code in ir.PURE:
            parts.folded.append(each)
        else:
            return None
    needed = dict.fromkeys([*free_values(parts.folded), *loop.nexts])
    parts.terms.extend(value for value in needed if value in following)
    # The fold loads the terms as vectors, so none may be a line.
    vary = all(strides.of(term) is None for term in parts.terms)
    return parts if vary and len(parts.terms) <= _MAX_TERMS else None


def _only_reads(op: ir.Op) -> bool:
    if op.code == "load":
        return op.target.space != "local"
    return op.code in ("if", "fault") or op.code in ir.PURE - ir.POSITIONS
