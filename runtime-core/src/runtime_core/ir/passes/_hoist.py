"""One test before a loop that stands for bounds checks inside it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

from runtime_core._dtypes import BOOL, I32, I64, INTEGERS, LIMITS
from runtime_core.ir._builder import Builder
from runtime_core.ir._nodes import Kernel, Loop, Op, Region, Value
from runtime_core.ir._ops import ACCESSES, LOOPS, POSITIONS, PURE
from runtime_core.ir._ranges import Ranges
from runtime_core.ir._uniformity import Scope, Uniformity
from runtime_core.ir.passes._expr import Expr

# One axis of one access.
Check = tuple[Op, int]

# The test costs about as much as checking this many rounds.
_MIN_TRIPS = 8


def index_limit(b: Builder, access: Op, axis: int) -> Value:
    """What an access's index along `axis` must stay below."""
    length = Expr(b, b.shape(access.target, axis, access.element))
    if access.width > 1 and axis == access.target.rank - 1:
        length = (length - (access.width - 1)).op("max", 0)
    return length.value


class _Bounds(NamedTuple):
    """The least and greatest value in any thread and round, as int64, if `valid`."""

    low: Expr
    high: Expr
    valid: Expr

    @property
    def is_point(self) -> bool:
        return self.low.value is self.high.value


class Hoister:
    """Interval arithmetic, done at run time, over rounds and a group's threads.

    The test is uniform in the group, so the loop may hold barriers. Only where each
    thread has loaded its own range, as for the rows of a sparse matrix, does it make
    its own test. Every interval must fit int32, which rules out wrapping in the kernel
    and overflow in the test.
    """

    def __init__(
        self,
        kernel: Kernel,
        b: Builder,
        values: Mapping[Value, Value],
        ranges: Ranges,
        uniformity: Uniformity,
    ) -> None:
        self._b, self._values = b, values
        self._ranges, self._uniformity = ranges, uniformity
        ops = list(kernel.body.walk())
        self._definitions = {op.result: op for op in ops if op.code in PURE}
        self._counters = {
            op.regions[0].args[0]: Loop.of(op) for op in ops if op.code == "for"
        }
        self._inside: set[Value] = set()
        self._scope = Scope.GROUP
        self._known: dict[Value, _Bounds | None] = {}
        self._guarded: dict[Value, _Bounds] = {}

    def hoist(
        self, loop: Op, is_needed: Callable[[Check], bool]
    ) -> tuple[Value, set[Check]] | None:
        """Emit a condition under which some of the loop's checks are sure to pass."""
        if self._is_short(loop):
            return None
        self._inside = {
            value
            for op in loop.walk()
            for values in (op.results, *(region.args for region in op.regions))
            for value in values
        }
        self._scope = Scope.GROUP
        self._assume({})
        is_own = self._uniformity.of_control(loop) == Scope.THREAD
        if is_own and loop.code == "for" and not self._counter(Loop.of(loop)):
            self._scope = Scope.THREAD
            self._assume({})
        tests, checks = [], set()
        for op in self._accesses(loop.regions[0]):
            for axis, index in enumerate(op.indices):
                if is_needed((op, axis)) and (x := self._of(index)):
                    length = Expr(self._b, index_limit(self._b, op, axis))
                    tests.append(x.valid & (x.low >= 0) & (x.high < length))
                    checks.add((op, axis))
        return (reduce(Expr.__and__, tests).value, checks) if tests else None

    def _accesses(self, region: Region) -> Iterator[Op]:
        """Each access that can be tested, while its conditions are assumed.

        A condition that is not understood may be what keeps an index in range, so the
        test would fail.
        """
        for op in region.ops:
            if op.code in ACCESSES:
                yield op
            elif op.code in LOOPS:
                yield from self._accesses(op.regions[0])
            elif op.code == "if" and any(inner.code in ACCESSES for inner in op.walk()):
                outer = self._guarded
                if self._narrow(op.operands[0]):
                    yield from self._accesses(op.regions[0])
                self._assume(outer)

    def _assume(self, guarded: dict[Value, _Bounds]) -> None:
        self._guarded, self._known = guarded, dict(guarded)

    def _narrow(self, condition: Value) -> bool:
        """Assume a condition, if all of it compares integers that have bounds."""
        op = self._definitions.get(condition)
        if op and op.code == "and":
            return all(map(self._narrow, op.operands))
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

    def _is_short(self, op: Op) -> bool:
        if op.code != "for" or sum(inner.code in LOOPS for inner in op.walk()) > 1:
            return False
        start, stop, step = map(self._ranges.of, Loop.of(op).controls)
        return step[0] > 0 and stop[1] - start[0] < _MIN_TRIPS * step[0]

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
        b = self._b
        if value not in self._inside and self._uniformity.of(value) >= self._scope:
            point = Expr(b, self._values[value]).cast(I64)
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
        if op.code == "global_id":
            length = b.block[op.axis]
            low = Expr(b, b.position("group_id", op.axis)).cast(I64) * length
            high = low + (length - 1)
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
