"""Cuts a kernel at its barriers, and finds the values that cross the cuts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._strides import Strides
from runtime_core_hcq.cpu.codegen._analysis._uses import free_values

_BOOL = np.dtype(np.bool_)
# A later phase recomputes a chain of up to this many ops instead of loading its result.
_MAX_RECOMPUTED_DEPTH = 8


@dataclass(eq=False)
class Phase:
    """Ops that one subgroup runs to the end before the next subgroup starts them.

    Attributes:
        collective: The group collective that ends the phase, if there is one.
        moves: (to, from) pairs that are assigned at the end of the phase. They pass
            values into or out of a branch or loop that contains a barrier.
    """

    ops: list[ir.Op] = field(default_factory=list)
    collective: ir.Op | None = None
    moves: list[tuple[ir.Value, ir.Value]] = field(default_factory=list)


@dataclass(eq=False)
class Control:
    """A branch or loop that contains a barrier, so the whole group takes it together.

    Attributes:
        again: For a loop, the target of the move that says whether to run another
            round.
    """

    op: ir.Op
    regions: list[list[Section]] = field(default_factory=list)
    again: ir.Value = field(default_factory=lambda: ir.Value(_BOOL))


Section: TypeAlias = Phase | Control


class Phases:
    """A kernel, cut into sections.

    Attributes:
        sections: The phases and controls of the kernel's body, in order.
        saved: The values that are kept in memory from one phase to another.
        recomputed: The values that a later phase computes again, each with its op.
    """

    def __init__(self, kernel: ir.Kernel, strides: Strides) -> None:
        self._uniformity = ir.Uniformity(kernel)
        self._strides = strides
        self._depths: dict[ir.Value, int] = {}
        self.recomputed: dict[ir.Value, ir.Op] = {}
        self.saved: set[ir.Value] = set()
        self.sections = self._cut(kernel.body, ())
        self._find_saved(self.sections)

    def is_shared(self, value: ir.Value) -> bool:
        """Whether one copy of a value serves all subgroups."""
        return self._uniformity.of(value) == ir.Scope.GROUP

    def inputs(self, phase: Phase) -> list[ir.Value]:
        """The values that a phase uses and does not define."""
        used = [value for _, value in phase.moves]
        used += phase.collective.operands if phase.collective else ()
        return free_values(phase.ops, used)

    def _cut(self, region: ir.Region, targets: tuple[ir.Value, ...]) -> list[Section]:
        sections: list[Section] = []

        def end_with(to: tuple[ir.Value, ...], values: tuple[ir.Value, ...]) -> None:
            if not to:
                return
            # Moves affect only their own thread, so they may join the phase before a
            # barrier.
            last = sections[-1] if sections else None
            if not isinstance(last, Phase) or last.collective:
                sections.append(last := Phase())
            last.moves += zip(to, values, strict=True)

        phase: Phase | None = None
        for op in region.ops:
            if op.code == "barrier":
                phase = None
            elif op.regions and any(inner.code in ir.GROUP_WIDE for inner in op.walk()):
                control, into = Control(op), op.results
                if op.code in ir.LOOPS:
                    loop = ir.Loop.of(op)
                    end_with(loop.carried, loop.inits)
                    into = (control.again, *loop.carried)
                control.regions = [self._cut(inner, into) for inner in op.regions]
                sections.append(control)
                phase = None
            else:
                if phase is None:
                    sections.append(phase := Phase())
                if op.code in ir.GROUP_COLLECTIVES:
                    phase.collective, phase = op, None
                else:
                    phase.ops.append(op)
                    self._consider_recomputing(op)
        end_with(targets, region.yields)
        return sections

    def _consider_recomputing(self, op: ir.Op) -> None:
        """Mark a cheap op to be run again by the later phases that need its result.

        Saving the result would lose what is known of it, such as a bound on a line.
        """
        if op.code not in ir.PURE:
            return
        is_scalar = self._strides.of(op.result) is not None
        if not (is_scalar or op.code in ir.POSITIONS or op.result.dtype == _BOOL):
            return
        if all(v in self.recomputed or self.is_shared(v) for v in op.operands):
            depth = 1 + max((self._depths.get(v, 0) for v in op.operands), default=0)
            if depth <= _MAX_RECOMPUTED_DEPTH:
                self._depths[op.result] = depth
                self.recomputed[op.result] = op

    def _find_saved(self, sections: list[Section]) -> None:
        for section in sections:
            if isinstance(section, Phase):
                self._need(self.inputs(section))
                continue
            op = section.op
            self._need(ir.Loop.of(op).controls if op.code in ir.LOOPS else op.operands)
            for region in section.regions:
                self._find_saved(region)

    def _need(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            if value in self.recomputed:
                self._need(self.recomputed[value].operands)
            else:
                self.saved.add(value)
