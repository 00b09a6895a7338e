"""Makes the whole group take block-stride and grid-stride loops one round at a time.

On a GPU the threads of such a loop sweep through memory together. If each subgroup ran
all its rounds alone, it would use a small part of many distant cache lines and pages.
"""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core import ir


def interchange_loops(kernel: ir.Kernel, width: int) -> ir.Kernel:
    """Add a barrier to each such loop, so that all subgroups run a round in turn."""
    has_loops = any(op.code == "for" for op in kernel.body.walk())
    # A barrier would take local arrays out of registers, and give each subgroup a copy.
    has_locals = any(array.space == "local" for array in kernel.arrays)
    if not has_loops or has_locals or kernel.block[0] <= 2 * width:
        return kernel
    return _Interchange(kernel).run()


class _Interchange(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self._uniformity, self._ranges = ir.Uniformity(kernel), ir.Ranges(kernel)
        self._definitions = {
            op.result: op for op in kernel.body.walk() if op.code in ir.PURE
        }
        self._is_together = True

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        if not op.regions:
            return self.copy(op, operands)
        if self._is_together and op.code == "for" and self._sweeps(ir.Loop.of(op)):
            return self._by_rounds(ir.Loop.of(op), operands)
        outer = self._is_together
        self._is_together &= self._uniformity.of_control(op) == ir.Scope.GROUP
        results = self.copy(op, operands)
        self._is_together = outer
        return results

    def _sweeps(self, loop: ir.Loop) -> bool:
        start, stop, step = loop.controls
        ops, again = list(loop.body.walk()), self._definitions.get(loop.again)
        least, most = self._ranges.of(step)
        return (
            self._uniformity.of(stop, step) == ir.Scope.GROUP
            and self._follows_x(start)
            and self._ranges.of(start)[0] >= 0
            and least > 0
            and most >= self.kernel.block[0]
            and (again is not None and again.code == "const" and bool(again.attribute))
            and any(
                op.code in ir.ACCESSES and op.target.space == "global" for op in ops
            )
            and not any(op.code in ir.LOOPS | ir.CONVERGENT for op in ops)
        )

    def _follows_x(self, value: ir.Value) -> bool:
        """Whether a value is `local_id(0)` plus something that the group shares."""
        op = self._definitions.get(value)
        if op is None or not self._ranges.never_wraps(value):
            return False
        if op.code in ("add", "cast"):
            own, *shared = sorted(op.operands, key=self._uniformity.of)
            is_shared = self._uniformity.of(*shared) == ir.Scope.GROUP
            return is_shared and self._follows_x(own)
        return op.code in ("local_id", "global_id") and op.axis == 0

    def _at_first_thread(self, value: ir.Value) -> ir.Value:
        """Compute what a value is in the thread whose `local_id(0)` is 0."""
        b = self.b
        if self._uniformity.of(value) == ir.Scope.GROUP:
            return self.values[value]
        op = self._definitions[value]
        if op.code == "local_id":
            return b.const(0, value.dtype)
        if op.code == "global_id":
            length = b.const(b.block[0], value.dtype)
            return b.op("mul", b.position("group_id", 0), length)
        return self.copy(op, [self._at_first_thread(v) for v in op.operands])[0]

    def _by_rounds(
        self, loop: ir.Loop, operands: Sequence[ir.Value]
    ) -> Sequence[ir.Value]:
        b, (_, stop, step, *inits) = self.b, operands
        x = b.cast(b.position("local_id", 0), stop.dtype)

        def each_round(first: ir.Value, *carried: ir.Value) -> Sequence[ir.Value]:
            results = b.if_(
                b.op("lt", x, b.op("sub", stop, first)),
                lambda: self.inline(loop.body, b.op("add", first, x), *carried)[1:],
                lambda: carried,
            )
            b.barrier()
            return results

        start = self._at_first_thread(loop.controls[0])
        return b.for_(start, stop, step, each_round, inits)
