"""One test before a launch that stands for all its bounds checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from runtime_core._dtypes import I64
from runtime_core.ir._builder import Builder
from runtime_core.ir._nodes import Kernel, Op, Region, Value
from runtime_core.ir._ops import POSITIONS
from runtime_core.ir._ranges import Ranges
from runtime_core.ir._rewrite import Rewriter
from runtime_core.ir.passes._expr import Expr
from runtime_core.ir.passes._intervals import Intervals
from runtime_core.ir.passes._simplify import simplify


def split_checks(kernel: Kernel) -> tuple[Kernel, Kernel] | None:
    """For a kernel from `insert_checks`: a test, and the kernel without bounds checks.

    Both have its parameters. The test's body yields a bool, which depends only on the
    grid, the shapes and the scalars. If that is true, no index of the launch is out of
    range. None if the kernel has no such check, or an index that depends on data.
    """
    b = Rewriter(kernel).b
    tests = list(_Prover(kernel, b).tests(kernel.body))
    known = [test for test in tests if test is not None]
    if not tests or len(known) < len(tests):
        return None
    safe = reduce(Expr.__and__, known).value
    test = b.finish(verified=False)
    test = replace(test, arrays=(), body=replace(test.body, yields=(safe,)))
    return test, simplify(_OpenGates(kernel).run())


def _is_gate(op: Op) -> bool:
    return op.code == "if" and any(each.code == "fault" for each in op.regions[1].ops)


class _Prover(Intervals):
    def __init__(self, kernel: Kernel, b: Builder) -> None:
        super().__init__(kernel, b, Ranges(kernel))
        self._points: dict[Value, Value | None] = {
            param: param for param in kernel.params if isinstance(param, Value)
        }

    def tests(self, region: Region) -> Iterator[Expr | None]:
        """For each gate, a condition under which it is open for every thread."""
        for op in region.ops:
            if _is_gate(op):
                yield self._surely(op.operands[0])
                yield from self.tests(op.regions[0])
            elif op.code == "if":
                with self._under(op.operands[0]):
                    yield from self.tests(op.regions[0])
                yield from self.tests(op.regions[1])
            elif op.regions:
                yield from self.tests(op.regions[0])

    def _surely(self, condition: Value) -> Expr | None:
        op = self._definitions.get(condition)
        if op and op.code == "and":
            first, second = map(self._surely, op.operands)
            return None if first is None or second is None else first & second
        if op and op.code == "lt":
            index, limit = self._of(op.operands[0]), self._point(op.operands[1])
            if index and limit:
                return index.valid & (index.high < Expr(self._b, limit).cast(I64))
        return None

    def _point(self, value: Value) -> Value | None:
        if value not in self._points:
            self._points[value] = None
            op = self._definitions.get(value)
            if op and op.code not in POSITIONS - {"num_groups"}:
                operands = [own for own in map(self._point, op.operands) if own]
                if len(operands) == len(op.operands):
                    (self._points[value],) = self._b.emit(
                        op.code,
                        operands,
                        array=op.array,
                        attribute=op.attribute,
                        dtype=value.dtype,
                    )
        return self._points[value]

    def _groups(self, axis: int) -> tuple[Expr, Expr]:
        count = Expr(self._b, self._b.position("num_groups", axis)).cast(I64)
        return count.like(0), count - 1


class _OpenGates(Rewriter):
    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        return self.inline(op.regions[0]) if _is_gate(op) else self.copy(op, operands)
