"""Turns a client's IR into a kernel that can touch nothing but its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from runtime_core import CompileError, FormatError, ir
from runtime_core_remote._server._problems import disguise

# This bounds a report, which may repeat a `print`'s template thousands of times.
_MAX_TEMPLATE_LENGTH = 4096


@dataclass(eq=False)
class ReceivedKernel:
    """A kernel that a client has sent, and the size of its IR as JSON."""

    kernel: ir.Kernel
    nbytes: int


def read_kernel(text: bytes) -> ir.Kernel:
    """Verify IR, force its checks on, and make its own arrays start as zeros."""
    try:
        return _Confiner(ir.from_json(text)).run()
    except FormatError as error:
        raise CompileError(error.message, hint=error.hint) from None


class _Confiner(ir.Rewriter):
    def run(self) -> ir.Kernel:
        b = self.b
        b.checked, b.location = True, ir.Location("<<server>>", 0)
        # On a GPU, these arrays could hold what another session's kernel left there.
        for array in self.kernel.arrays:
            if array.space != "constant":
                self._zero(array)
        if any(array.space == "shared" for array in self.kernel.arrays):
            b.barrier()
        return super().run()

    def rewrite(self, op: ir.Op, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        self.b.location = at = disguise(op.location)
        if op.code == "fault":
            raise CompileError(
                "a `fault` op is refused, as it writes without a check", at=at
            )
        if op.code == "print" and len(str(op.attribute)) > _MAX_TEMPLATE_LENGTH:
            raise CompileError(
                f"a print is over the limit of {_MAX_TEMPLATE_LENGTH} characters",
                at=at,
            )
        if op.code == "assert" and not self.kernel.checked:
            return ()
        return self.copy(op, operands)

    def _zero(self, array: ir.Array) -> None:
        b = self.b

        def op(code: str, value: ir.Value, number: int) -> ir.Value:
            return b.op(code, value, b.const(number, "i4"))

        def store(flat: ir.Value) -> None:
            indices: list[ir.Value] = []
            for length in reversed(array.shape):
                indices.insert(0, op("mod", flat, length))
                flat = op("floordiv", flat, length)
            b.store(array, indices, b.const(0, array.dtype))

        # A group's threads share the work on a shared array.
        first, step = b.const(0, "i4"), 1
        for axis in range(3) if array.space == "shared" else ():
            first = b.op("add", first, op("mul", b.position("local_id", axis), step))
            step *= b.block[axis]
        b.for_(first, b.const(math.prod(array.shape), "i4"), b.const(step, "i4"), store)
