"""Cutting a kernel at its barriers, and finding the values that cross the cuts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._lanes import BOOL
from runtime_core_hcq.cpu.codegen._strides import Strides

# The longest chain of ops that is computed again instead of being saved.
_MAX_RECOMPUTED_DEPTH = 8


@dataclass(eq=False)
class Phase:
    """Ops that one subgroup runs to the end before the next subgroup starts them.

    Attributes:
        collective: A group collective, which ends the phase.
        moves: (to, from) pairs that end the phase, and hand values into or out of a
            branch or loop that contains a barrier.
    """

    ops: list[ir.Op] = field(default_factory=list)
    collective: ir.Op | None = None
    moves: list[tuple[ir.Value, ir.Value]] = field(default_factory=list)


@dataclass(eq=False)
class Control:
    """A branch or loop that contains a barrier, so the whole group takes it as one.

    Attributes:
        again: Receives a loop's decision to go on, along with the carried values.
    """

    op: ir.Op
    regions: list[list[Step]] = field(default_factory=list)
    again: ir.Value = field(default_factory=lambda: ir.Value(BOOL))


Step: TypeAlias = Phase | Control


def free_values(ops: Sequence[ir.Op], also: Sequence[ir.Value] = ()) -> list[ir.Value]:
    """The values that ops use, and those in `also`, less what the ops define."""
    used, defined = list(also), set[ir.Value]()
    for op in (inner for outer in ops for inner in outer.walk()):
        used += op.operands
        defined.update(op.results)
        for region in op.regions:
            used += region.yields
            defined.update(region.args)
    return [value for value in dict.fromkeys(used) if value not in defined]


class Phases:
    """A kernel as steps.

    Attributes:
        saved: The values that are kept in memory from one phase to another.
        recomputed: The ops that any phase simply runs again for their result.
    """

    def __init__(self, kernel: ir.Kernel, strides: Strides) -> None:
        self._uniformity = ir.Uniformity(kernel)
        self._strides = strides
        self._depths: dict[ir.Value, int] = {}
        self.recomputed: dict[ir.Value, ir.Op] = {}
        self.saved: set[ir.Value] = set()
        self.steps = self._cut(kernel.body, ())
        self._find_saved(self.steps)

    def is_shared(self, value: ir.Value) -> bool:
        """Whether one copy of a value serves all subgroups."""
        return self._uniformity.of(value) == ir.Scope.GROUP

    def inputs(self, phase: Phase) -> list[ir.Value]:
        """The values that a phase uses and does not define."""
        used = [value for _, value in phase.moves]
        used += phase.collective.operands if phase.collective else ()
        return free_values(phase.ops, used)

    def _cut(self, region: ir.Region, targets: tuple[ir.Value, ...]) -> list[Step]:
        steps: list[Step] = []

        def end_with(to: tuple[ir.Value, ...], values: tuple[ir.Value, ...]) -> None:
            if not to:
                return
            # Moves are private to a thread, so they may come before a barrier.
            last = steps[-1] if steps else None
            if not isinstance(last, Phase) or last.collective:
                steps.append(last := Phase())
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
                steps.append(control)
                phase = None
            else:
                if phase is None:
                    steps.append(phase := Phase())
                if op.code in ir.GROUP_COLLECTIVES:
                    phase.collective, phase = op, None
                else:
                    phase.ops.append(op)
                    self._consider_recomputing(op)
        end_with(targets, region.yields)
        return steps

    def _consider_recomputing(self, op: ir.Op) -> None:
        """Scalar work is cheap, and redoing it keeps what is known of the result."""
        if op.code not in ir.PURE:
            return
        is_scalar = self._strides.of(op.result) is not None
        if not (is_scalar or op.code in ir.POSITIONS or op.result.dtype == BOOL):
            return
        if all(v in self.recomputed or self.is_shared(v) for v in op.operands):
            depth = 1 + max((self._depths.get(v, 0) for v in op.operands), default=0)
            if depth <= _MAX_RECOMPUTED_DEPTH:
                self._depths[op.result] = depth
                self.recomputed[op.result] = op

    def _find_saved(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Phase):
                self._need(self.inputs(step))
                continue
            op = step.op
            self._need(ir.Loop.of(op).controls if op.code in ir.LOOPS else op.operands)
            for region in step.regions:
                self._find_saved(region)

    def _need(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            if value in self.recomputed:
                self._need(self.recomputed[value].operands)
            else:
                self.saved.add(value)
