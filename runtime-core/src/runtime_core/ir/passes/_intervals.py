"""Interval arithmetic, done at run time, by which one test stands for many checks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from runtime_core._dtypes import BOOL, I32, I64, INTEGERS, LIMITS
from runtime_core.ir._builder import Builder
from runtime_core.ir._nodes import Kernel, Loop, Op, Value
from runtime_core.ir._ops import POSITIONS, PURE
from runtime_core.ir._ranges import Ranges
from runtime_core.ir.passes._expr import Expr


class _Bounds(NamedTuple):
    """The least and greatest value in any thread and round, as int64, if `valid`."""

    low: Expr
    high: Expr
    valid: Expr

    @property
    def is_point(self) -> bool:
        return self.low.value is self.high.value


class Intervals(ABC):
    """Emits the bounds of a kernel's integers, over some groups and all their rounds.

    Every interval must fit int32, which rules out wrapping in the kernel and overflow
    in the test.
    """

    def __init__(self, kernel: Kernel, b: Builder, ranges: Ranges) -> None:
        self._b, self._ranges = b, ranges
        ops = list(kernel.body.walk())
        self._definitions = {op.result: op for op in ops if op.code in PURE}
        self._counters = {
            op.regions[0].args[0]: Loop.of(op) for op in ops if op.code == "for"
        }
        self._known: dict[Value, _Bounds | None] = {}
        self._guarded: dict[Value, _Bounds] = {}

    @abstractmethod
    def _point(self, value: Value) -> Value | None:
        """The value in the new kernel, if the test can use it as it is."""

    @abstractmethod
    def _groups(self, axis: int) -> tuple[Expr, Expr]:
        """The least and the greatest `group_id(axis)` that the test is for."""

    @contextmanager
    def _under(self, condition: Value) -> Iterator[bool]:
        """Assume a condition in the block. Gives whether all of it is understood."""
        outer = self._guarded
        yield self._narrow(condition)
        self._assume(outer)

    def _assume(self, guarded: dict[Value, _Bounds]) -> None:
        self._guarded, self._known = guarded, dict(guarded)

    def _narrow(self, condition: Value) -> bool:
        """Assume the parts of a condition that compare integers that have bounds."""
        op = self._definitions.get(condition)
        if op and op.code == "and":
            first, second = map(self._narrow, op.operands)
            return first and second
        if not op or op.code not in ("lt", "le"):
            return False
        small, large = map(self._of, op.operands)
        if not (small and large):
            return False
        gap, valid = int(op.code == "lt"), small.valid & large.valid
        narrowed = (
            _Bounds(small.low, small.high.op("min", large.high - gap), valid),
            _Bounds(large.low.op("max", small.low + gap), large.high, valid),
        )
        guarded = dict(self._guarded)
        for value, old, new in zip(op.operands, (small, large), narrowed, strict=True):
            # A valid cast keeps its number, and a point says all there is to know.
            while not old.is_point:
                guarded[value] = new
                cast = self._definitions.get(value)
                if not cast or cast.code != "cast":
                    break
                (value,) = cast.operands
        self._assume(guarded)
        return True

    def _of(self, value: Value) -> _Bounds | None:
        if value not in self._known:
            x = self._find(value) if value.dtype in INTEGERS else None
            if x:
                low, high = LIMITS[value.dtype]
                low, high = max(low, LIMITS[I32][0]), min(high, LIMITS[I32][1])
                x = x._replace(valid=x.valid & (x.low >= low) & (x.high <= high))
            self._known[value] = x
        return self._known[value]

    def _find(self, value: Value) -> _Bounds | None:
        if own := self._point(value):
            point = Expr(self._b, own).cast(I64)
            return _Bounds(point, point, point.const(True, BOOL))
        if loop := self._counters.get(value):
            return self._counter(loop)
        op = self._definitions.get(value)
        if op is None:
            return None
        if op.code in POSITIONS:
            return self._position(op)
        operands = [x for x in map(self._of, op.operands) if x]
        if not operands or len(operands) < len(op.operands):
            return None
        valid = reduce(Expr.__and__, (x.valid for x in operands))
        return _apply(op.code, operands[0], operands[-1], valid)

    def _position(self, op: Op) -> _Bounds:
        b = self._b
        low, high = (Expr(b, b.const(end, I64)) for end in self._ranges.of(op.result))
        if op.code == "group_id":
            low, high = self._groups(op.axis)
        elif op.code == "global_id":
            (first, last), length = self._groups(op.axis), b.block[op.axis]
            low, high = first * length, last * length + (length - 1)
        return _Bounds(low, high, low.const(True, BOOL))

    def _counter(self, loop: Loop) -> _Bounds | None:
        start, stop, step = map(self._of, loop.controls)
        if not (start and stop and step):
            return None
        valid = start.valid & stop.valid & step.valid
        if self._ranges.of(loop.controls[2])[1] < 0:
            return _Bounds(stop.low + 1, start.high, valid)
        high = stop.high - 1
        if start.is_point and step.is_point:
            # The exact last value, as a loop over tiles adds up to a step to it.
            high = start.low + (high - start.low) // step.low * step.low
        return _Bounds(start.low, high, valid & (step.low > 0))


def _apply(code: str, x: _Bounds, y: _Bounds, valid: Expr) -> _Bounds | None:
    constant = y.low.constant if y.is_point else None
    match code:
        case "cast":
            return x
        case "add" | "min" | "max":
            return _Bounds(x.low.op(code, y.low), x.high.op(code, y.high), valid)
        case "sub":
            return _Bounds(x.low - y.high, x.high - y.low, valid)
        case "neg":
            return _Bounds(-x.high, -x.low, valid)
        case "mul":
            products = [a * c for a in x[:2] for c in y[:2]]
            low = reduce(lambda a, c: a.op("min", c), products)
            high = reduce(lambda a, c: a.op("max", c), products)
            return _Bounds(low, high, valid)
        case "floordiv":
            valid &= (x.low >= 0) & (y.low > 0)
            return _Bounds(x.low // y.high, x.high // y.low, valid)
        case "mod":
            return _Bounds(x.low.like(0), y.high - 1, valid & (y.low > 0))
        # A larger count would be taken modulo the width of a narrow type.
        case "shl" | "shr" if constant is not None and 0 <= constant < 8:
            return _Bounds(x.low.op(code, constant), x.high.op(code, constant), valid)
    return None
