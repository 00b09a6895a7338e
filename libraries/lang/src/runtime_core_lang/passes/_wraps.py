"""Faults for indices that are in range only because their arithmetic wrapped.

An index is traced back through sums, products, `//`, `min`, `max`, branches and loops.
The trace ends at a mask, a `%`, a cast that the kernel spells out, and the `>>` of an
unsigned number, as these show that the wrap is meant.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce

from runtime_core.dtypes import BOOL, F32, I32, I64, INTEGERS, LIMITS, SIGNED, U64
from runtime_core.ir import (
    ACCESSES,
    LOOPS,
    MAX_LENGTH,
    Builder,
    Draft,
    Interval,
    Kernel,
    Loop,
    Op,
    Ranges,
    Region,
    Rewriter,
    Value,
    unwrapped_interval,
)
from runtime_core.ir.passes import Expr

# Where these wrap on the way but not in the end, the result is still right.
_MODULAR = ("add", "sub", "mul", "neg", "shl", "pow")
_CARRIERS = ("floordiv", "min", "max", "abs", "not", "or", "xor", "select")
_SMALL = LIMITS[I32]
# An int32 formula of up to this many ops is computed again in wider types, to see if
# its overflows cancel. For longer ones that would take quadratic time, so any overflow
# in them is a fault.
_MAX_REPEATED = 8


def allow_wrap(b: Builder, value: Value) -> Value:
    """Mark the result of an explicit cast, so that the trace of an index ends there.

    A cast to the same type emits no op, so the mark is `max(x, x)`, an *allowance*.
    """
    if value.dtype not in INTEGERS or b.constant_of(value) is not None:
        return value
    return b.op("max", value, value)


def is_allowance(op: Op) -> bool:
    """Whether `allow_wrap` has made an op."""
    return (
        op.code == "max"
        and op.operands[0] is op.operands[1]
        and op.result.dtype in INTEGERS
    )


def check_wraps(kernel: Kernel) -> Kernel:
    """Add a fault for each index that may have wrapped, and remove the allowances."""
    wraps, ops = Wraps(kernel), list(kernel.body.walk())
    accesses = (op for op in ops if op.code in ACCESSES and kernel.checked)
    suspects = {i for op in accesses for i in op.indices if wraps.may_look_valid(i)}
    if not suspects and not any(map(is_allowance, ops)):
        return kernel
    return _Checks(kernel, wraps, suspects).run()


class Wraps:
    """Which integers may differ from Python's by a wrap that is not meant.

    Attributes:
        definitions: The op of each result.
        sources: For each integer, those whose wraps it inherits.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.ranges, ops = Ranges(kernel), list(kernel.body.walk())
        self.definitions = {result: op for op in ops for result in op.results}
        self.sources: dict[Value, Sequence[Value]] = {
            value: sources
            for op in ops
            for value, sources in _sources(op)
            if value.dtype in INTEGERS
        }
        users = defaultdict(list)
        for value, sources in self.sources.items():
            for source in sources:
                users[source].append(value)
        values = [
            *self.definitions,
            *(p for p in kernel.params if isinstance(p, Value)),
        ]
        self._large = _reached(filter(self._may_start_large, values), users)
        self._wrapped = _reached(filter(self.overflows, self.sources), users)

    def overflows(self, value: Value) -> bool:
        """Whether the op that defines it may leave its type."""
        op = self.modular_op(value)
        if not op or self.ranges.never_wraps(value):
            return False
        # No run is long enough for sums of lengths and positions to leave int64.
        return value.dtype != I64 or value in self._large

    def _may_start_large(self, value: Value) -> bool:
        """Whether it is an int64 that may exceed any length, other than by adding."""
        if value.dtype != I64:
            return False
        if max(map(abs, self.ranges.of(value))) <= MAX_LENGTH:
            return False
        op = self.definitions.get(value)
        if not op or value not in self.sources:
            return True
        is_doubled = op.code == "add" and op.operands[0] is op.operands[1]
        return is_doubled or op.code in ("mul", "shl", "pow", "cast")

    def may_wrap(self, value: Value) -> bool:
        """Whether it, or anything in its trace, overflows."""
        return value in self._wrapped

    def modular_op(self, value: Value) -> Op | None:
        op = self.definitions.get(value)
        return op if op and op.code in _MODULAR and value.dtype in INTEGERS else None

    def formula(self, value: Value) -> tuple[list[Op], list[Value]]:
        """The modular ops that lead to a value and may wrap, and their inputs."""
        ops: dict[Op, None] = {}
        leaves: dict[Value, None] = {}

        def visit(value: Value) -> None:
            op = self.modular_op(value)
            if not op or not self.may_wrap(value):
                leaves[value] = None
            elif op not in ops:
                for operand in op.operands:
                    visit(operand)
                ops[op] = None

        visit(value)
        return [*ops], [*leaves]

    def may_look_valid(self, index: Value) -> bool:
        """Whether a wrap could give an index that the bounds check lets through."""
        ops, leaves = self.formula(index)
        if any(map(self.may_wrap, leaves)):
            return True
        exact: dict[Value, Interval | None] = {v: self.ranges.of(v) for v in leaves}
        for op in ops:
            known = [each for v in op.operands if (each := exact[v])]
            is_known = len(known) == len(op.operands)
            exact[op.result] = unwrapped_interval(op, known) if is_known else None
        (least, most), interval = LIMITS[index.dtype], exact[index]
        period = most - least + 1
        return not interval or not (
            min(most, MAX_LENGTH) - period < interval[0] and interval[1] < period
        )


def _sources(op: Op) -> Iterator[tuple[Value, Sequence[Value]]]:
    if op.code == "if":
        yields = zip(*(region.yields for region in op.regions), strict=True)
        yield from zip(op.results, yields, strict=True)
    elif op.code in LOOPS:
        loop = Loop.of(op)
        if loop.counter:
            yield loop.counter, loop.controls[::2]
        for values in (loop.carried, op.results):
            pairs = zip(loop.inits, loop.nexts, strict=True)
            yield from zip(values, pairs, strict=True)
    elif op.code == "cast":
        if op.result.dtype.itemsize >= op.operands[0].dtype.itemsize:
            yield op.result, op.operands
    elif op.code == "shr":
        if op.result.dtype in SIGNED:
            yield op.result, op.operands[:1]
    elif op.code in (*_MODULAR, *_CARRIERS) and not is_allowance(op):
        yield op.result, op.operands


def _evaluate(op: Op, operands: Sequence[int]) -> int:
    interval = unwrapped_interval(op, [(n, n) for n in operands])
    assert interval
    return interval[0]


def _reached(
    starts: Iterable[Value], edges: Mapping[Value, Sequence[Value]]
) -> set[Value]:
    pending, reached = [*starts], set()
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += edges.get(value, ())
    return reached


class _Checks(Rewriter):
    """Gates each suspect access. Branches and loops pass on whether all is exact."""

    def __init__(self, kernel: Kernel, wraps: Wraps, suspects: set[Value]) -> None:
        super().__init__(kernel)
        self._wraps, self._suspects = wraps, suspects
        self._traced = set(filter(wraps.may_wrap, _reached(suspects, wraps.sources)))
        self._passed: dict[Value, Value] = {}
        # What `_is_exact` has emitted, for each region around the current op.
        self._emitted: list[dict[Value, Value]] = []

    def inline(self, region: Region, *args: Value) -> list[Value]:
        self._emitted.append({})
        yields = super().inline(region, *args)
        self._emitted.pop()
        return yields

    def rewrite(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        results = self._translate(op, operands)
        if not op.regions and not self._suspects.isdisjoint(op.results):
            # Beside its definition, one test serves every access and every later index.
            self.values[op.result] = results[0]
            self._is_exact(op.result)
        return results

    def _translate(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if is_allowance(op):
            return operands[:1]
        if op.regions and not self._traced.isdisjoint(op.results + op.regions[0].args):
            return self._control(op, operands)
        if op.code not in ACCESSES or self._suspects.isdisjoint(op.indices):
            return self.copy(op, operands)
        b, suspects = self.b, [i for i in op.indices if i in self._suspects]
        exact = self._all(map(self._is_exact, suspects))

        def fail() -> list[Value]:
            b.assert_(
                exact,
                f"the arithmetic of an index into {op.target.name!r} does not overflow "
                "(start from kl.i64(x), or show with a mask, % or a cast that it may)",
            )
            return [b.const(0, result.dtype) for result in op.results]

        return b.if_(exact, partial(self.copy, op, operands), fail)

    def _control(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """A branch or loop, with one more result for each that is traced."""
        b, loop = self.b, Loop.of(op) if op.code in LOOPS else None
        ends = [op.results, *([loop.carried] if loop else [])]
        places = [
            i for i in range(len(op.results)) if any(v[i] in self._traced for v in ends)
        ]
        inits = [self._is_exact(loop.inits[i]) for i in places] if loop else []
        if loop and loop.counter in self._traced:
            self._passed[loop.counter] = self._all(
                map(self._is_exact, loop.controls[::2])
            )
        regions = []
        for region in op.regions:
            draft = Draft(*(value.dtype for value in (*region.args, *inits)))
            own, flags = draft.args[: len(region.args)], draft.args[len(region.args) :]
            if loop:
                self._passed.update(
                    zip((loop.carried[i] for i in places), flags, strict=True)
                )
            outgoing = loop.nexts if loop else region.yields
            with b.inside(draft):
                self._emitted.append({})
                yields = super().inline(region, *own)
                yields += [self._is_exact(outgoing[i]) for i in places]
                self._emitted.pop()
            regions.append(draft.close(*yields))
        results = b.emit(op.code, [*operands, *inits], regions=regions)
        flags = results[len(op.results) :]
        self._passed.update(zip((op.results[i] for i in places), flags, strict=True))
        return results[: len(op.results)]

    def _is_exact(self, value: Value) -> Value:
        """Whether nothing in the trace of a value has wrapped."""
        if not self._wraps.may_wrap(value):
            return self.b.const(True, BOOL)
        for known in (self._passed, *self._emitted):
            if value in known:
                return known[value]
        ops, leaves = self._wraps.formula(value)
        op = self._wraps.definitions[value]
        if ops:
            exact = self._all([self._fits(ops, leaves), *map(self._is_exact, leaves)])
        elif op.code == "select":
            sides = map(self._is_exact, op.operands[1:])
            exact = self.b.op("select", self.values[op.operands[0]], *sides)
        else:
            exact = self._all(map(self._is_exact, self._wraps.sources[value]))
        self._emitted[-1][value] = exact
        return exact

    def _fits(self, ops: Sequence[Op], leaves: Sequence[Value]) -> Value:
        """Whether a formula's last op has the result of exact arithmetic."""
        risky = [op for op in ops if self._wraps.overflows(op.result)]
        if not risky:
            return self.b.const(True, BOOL)

        def is_near() -> list[Value]:
            # A wrap changes a result by 2**bits or more, which float32 can see.
            floats = {leaf: self._as_float(leaf) for leaf in leaves}
            for op in ops:
                floats[op.result] = self._apply(op, [floats[v] for v in op.operands])
            estimate, result = floats[ops[-1].result], self._own(ops[-1].result)
            bits = 8 * result.dtype.itemsize
            if bits == 64 or any(map(self._has_no_product, ops)):
                return [(abs(estimate - result.cast(F32)) < 2.0 ** (bits - 1)).value]
            # Where large terms cancel, only int64 has the digits to tell.
            wide = {leaf: self._own(leaf).cast(I64) for leaf in leaves}
            for op in ops:
                wide[op.result] = self._apply(op, [wide[v] for v in op.operands])
            is_equal = wide[ops[-1].result].eq(result.cast(I64))
            return [(is_equal & (abs(estimate) < 2.0**63)).value]

        if any(map(self._has_no_product, risky)):
            return is_near()[0]
        # This cheap test goes first, as `insert_checks` can move it out of a loop.
        is_small = self._all(map(self._stays_small, risky))
        dtype = ops[-1].result.dtype
        is_long = dtype == I32 and len(ops) > _MAX_REPEATED
        if is_long or (len(ops) == 1 and LIMITS[dtype][1] <= _SMALL[1]):
            return is_small
        return self.b.if_(is_small, lambda: [self.b.const(True, BOOL)], is_near)[0]

    def _stays_small(self, op: Op) -> Value:
        """Whether an op's result fits its type, and it or its operands fit int32."""
        dtype, operands = op.result.dtype, [*map(self._own, op.operands)]
        low, high = max(LIMITS[dtype][0], _SMALL[0]), min(LIMITS[dtype][1], _SMALL[1])
        unknown = [i for i, x in enumerate(operands) if x.constant is None]
        if len(unknown) == 1:
            # The result is a linear function of that operand, so it is enough to test
            # the operand against two constants.
            at_0, at_1 = (
                _evaluate(
                    op, [n if x.constant is None else int(x.constant) for x in operands]
                )
                for n in (0, 1)
            )
            slope = at_1 - at_0
            ends = (low - at_0, high - at_0)[:: 1 if slope > 0 else -1]
            least, most = (
                (-(-ends[0] // slope), ends[1] // slope) if slope else (low, high)
            )
            return self._within(
                op.operands[unknown[0]], max(least, low), min(most, high)
            )
        tests = [self._within(value, low, high) for value in op.operands]
        if dtype != I64:
            exact = self._apply(op, [x.cast(I64) for x in operands])
            tests += [(exact >= low).value, (exact <= high).value]
        return self._all(tests)

    def _within(self, value: Value, low: int, high: int) -> Value:
        if low > high:
            return self.b.const(False, BOOL)
        x, (least, most) = self._own(value), self._wraps.ranges.of(value)
        tests = [(x >= low).value] if least < low else []
        return self._all(tests + ([(x <= high).value] if most > high else []))

    def _has_no_product(self, op: Op) -> bool:
        """Whether an op is a power, or a shift by a count that is not constant."""
        is_shift = op.code == "shl" and self._own(op.operands[1]).constant is None
        return is_shift or op.code == "pow"

    def _apply(self, op: Op, operands: Sequence[Expr]) -> Expr:
        """An op on other operands, of a wider type."""
        if op.code != "shl":
            return operands[0].op(op.code, *operands[1:])
        count = self._own(op.operands[1]).cast(U64)
        return operands[0] * (count.like(1) << count).cast(operands[0].dtype)

    def _as_float(self, value: Value) -> Expr:
        # Convert the number from before its promotion: that is narrower, and still has
        # its sign if it was promoted to uint64.
        op = self._wraps.definitions.get(value)
        if op and op.code == "cast" and op.operands[0].dtype in INTEGERS:
            if value.dtype.itemsize >= op.operands[0].dtype.itemsize and (
                value.dtype == U64 or self._wraps.ranges.never_wraps(value)
            ):
                return self._as_float(op.operands[0])
        return self._own(value).cast(F32)

    def _own(self, value: Value) -> Expr:
        return Expr(self.b, self.values[value])

    def _all(self, conditions: Iterable[Value]) -> Value:
        both: Callable[[Value, Value], Value] = partial(self.b.op, "and")
        return reduce(both, dict.fromkeys(conditions), self.b.const(True, BOOL))
