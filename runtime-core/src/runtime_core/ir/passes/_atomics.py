"""Float atomics that hardware lacks, as compare-and-swap loops."""

from __future__ import annotations

from collections.abc import Sequence

from runtime_core.dtypes import BOOL, FLOATS, SMALL_FLOATS, unsigned_like
from runtime_core.ir._nodes import Kernel, Op, Value
from runtime_core.ir._rewrite import Rewriter

_EXPANDED = {"atomic_min": FLOATS, "atomic_max": FLOATS, "atomic_add": SMALL_FLOATS}


def expand_float_atomics(kernel: Kernel) -> Kernel:
    """Replace `atomic_min` and `atomic_max` on floats, and `atomic_add` on small ones.

    Run this after checks are lowered, which would let a thread that has faulted leave
    the loop with its update undone, and before `widen_small_floats`.
    """
    return _ExpandAtomics(kernel).run()


class _ExpandAtomics(Rewriter):
    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if op.code not in _EXPANDED or op.element not in _EXPANDED[op.code]:
            return self.copy(op, operands)
        b, array, view = self.b, op.target, op.element
        *indices, operand = operands
        bits = unsigned_like(view)

        # Each lane leaves when its own swap succeeds, so lanes that share an element
        # finish one by one. Bits are compared because a NaN never equals itself.
        def attempt(expected: Value) -> list[Value]:
            new = b.op(op.code.removeprefix("atomic_"), expected, operand)
            seen = b.atomic("atomic_cas", array, indices, expected, new, view=view)
            return [b.op("ne", b.bitcast(seen, bits), b.bitcast(expected, bits)), seen]

        # The load is only a first guess: a stale one costs another attempt.
        guess = b.load(array, indices, view=view)
        return b.while_(b.const(True, BOOL), attempt, [guess])
