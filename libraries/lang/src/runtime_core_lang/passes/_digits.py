"""Integers as weighted sums, such as `y * w + x` with the digits `y` and `x`.

A *digit* is a term that can differ between threads, and its *weight* is the factor on
it: `w` for `y`, and 1 for `x`. Weights and bounds are int64 numbers that are the same
in a whole launch. Arithmetic is taken to be exact, because an index that wraps is a
fault.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from runtime_core.dtypes import BOOL, I64, INTEGERS
from runtime_core.ir import Builder, Kernel, Op, Value
from runtime_core.ir.passes import Bounds, Expr, LaunchIntervals, select
from runtime_core_lang.passes._facts import Facts, Survey
from runtime_core_lang.passes._wraps import Wraps, is_allowance

# A weight or a span from here up counts as unknown, so that products fit int64.
HUGE = 2**31
_MAX_REACH = 2**58


class Rounds(NamedTuple):
    """A digit for how many steps a loop's variable has taken from its start."""

    variable: Value


Digit: TypeAlias = Value | Rounds


class Sum(NamedTuple):
    """`constant`, plus each digit times its weight."""

    constant: Expr
    weights: dict[Digit, Expr]

    def times(self, factor: Expr | int) -> Sum:
        scaled = {digit: weight * factor for digit, weight in self.weights.items()}
        return Sum(self.constant * factor, scaled)

    def plus(self, other: Sum) -> Sum:
        own, more = self.weights, other.weights
        total = own | more | {d: own[d] + more[d] for d in own if d in more}
        kept = {d: weight for d, weight in total.items() if weight.constant != 0}
        return Sum(self.constant + other.constant, kept)

    def shares(self, other: Sum) -> list[Digit]:
        """The digits that are sure to have one weight in both."""
        return [
            digit
            for digit, weight in self.weights.items()
            if digit in other.weights and other.weights[digit].value is weight.value
        ]


class Column(NamedTuple):
    """One place in two sums that are compared.

    Attributes:
        weight: The absolute value of the weight in that place.
        span: By how much the two digits in that place can differ.
    """

    weight: Expr
    span: Expr


def is_determined(columns: Sequence[Column], wanted: int) -> Expr:
    """A condition under which two equal sums have equal digits in the column `wanted`.

    As with decimal numbers, each weight from that column's upwards must exceed the most
    by which all the lighter columns together can differ.
    """
    least, tests = columns[wanted].weight, []
    for i, (weight, span) in enumerate(columns):
        below = weight.like(0)
        for other in (*columns[:i], *columns[i + 1 :]):
            below += select(other.weight <= weight, _reach(other), 0)
        outweighs = below < weight.op("min", _MAX_REACH)
        tests.append((weight < least) | span.eq(0) | outweighs)
    return reduce(Expr.__and__, tests)


def _reach(column: Column) -> Expr:
    weight, span = (x.op("min", HUGE) for x in column)
    reach = (weight * span).op("min", _MAX_REACH)
    return select(((weight < HUGE) & (span < HUGE)) | reach.eq(0), reach, _MAX_REACH)


class Digits(LaunchIntervals):
    """Takes a kernel's integers apart, and emits weights and bounds through `b`."""

    def __init__(self, kernel: Kernel, b: Builder) -> None:
        self.wraps, self.survey = Wraps(kernel), Survey(kernel)
        super().__init__(kernel, b, self.wraps.ranges)
        self.true, self.false = (Expr(b, b.const(x, BOOL)) for x in (True, False))
        self.zero = Expr(b, b.const(0, I64))
        self._progressions = {
            variable: progression
            for variable, progression in self.survey.progressions.items()
            if self.point(progression.step)
        }
        # Sorts the factors of a product alike in every process. Otherwise the IR would
        # differ between runs, and miss the compile cache.
        self.order: dict[Value, int] = {}
        self._narrowed: dict[Facts, dict[Value, Bounds]] = {}

    def constant(self, value: Value) -> Expr | None:
        """`value` as int64, if it is an integer that is fixed for a whole launch."""
        own = self.point(value) if value.dtype in INTEGERS else None
        return Expr(self.b, own).cast(I64) if own else None

    def split(self, value: Value, facts: Facts, opened: set[Value]) -> Sum:
        """An integer as a sum.

        A loop's variable, or a number that `facts` bound, has tighter bounds than its
        parts. So it stays one digit, unless it is in `opened`.
        """
        bounded = set(self._compared(facts)) - opened
        known: dict[Value, Sum] = {}

        def visit(value: Value) -> Sum:
            if value not in known:
                known[value] = self._split(
                    value, visit, value in bounded, value in opened
                )
            return known[value]

        constant, weights = visit(value)
        return Sum(constant, dict(weights))

    def _split(
        self,
        value: Value,
        visit: Callable[[Value], Sum],
        is_bounded: bool,
        is_opened: bool,
    ) -> Sum:
        if (constant := self.constant(value)) is not None:
            return Sum(constant, {})
        if is_opened and (progression := self._progressions.get(value)):
            rounds = Sum(self.zero, {Rounds(value): self._fixed(progression.step)})
            return visit(progression.start).plus(rounds)
        op = self.definitions.get(value)
        if not op or not self._is_sum(op) or (is_bounded and op.code != "cast"):
            return Sum(self.zero, {value: self.zero.like(1)})
        if op.code == "shl":
            factor = self.zero.like(1) << self._fixed(op.operands[1])
            return visit(op.operands[0]).times(factor)
        first, last = visit(op.operands[0]), visit(op.operands[-1])
        match op.code:
            case "add":
                return first.plus(last)
            case "sub":
                return first.plus(last.times(-1))
            case "mul" if self.point(op.operands[0]):
                return last.times(first.constant)
            case "mul":
                return first.times(last.constant)
        return first.times(-1) if op.code == "neg" else first

    def has_parts(self, digit: Digit) -> bool:
        """Whether a digit is itself a sum, which may contain a thread's position."""
        if isinstance(digit, Rounds):
            return False
        if progression := self._progressions.get(digit):
            return not self.point(progression.start)
        op = self.definitions.get(digit)
        return bool(op and self._is_sum(op))

    def division(self, value: Value) -> tuple[Value, Expr] | None:
        """The dividend and the divisor of a quotient or a remainder."""
        op = self.definitions.get(value)
        if not op or op.code not in ("floordiv", "mod", "shr", "and"):
            return None
        if (by := self.constant(op.operands[1])) is None:
            return None
        if op.code in ("floordiv", "mod"):
            return op.operands[0], by
        if by.constant is None or not 0 <= (n := int(by.constant)) < HUGE:
            return None
        if op.code == "shr":
            return op.operands[0], by.like(1 << n)
        return None if n & (n + 1) else (op.operands[0], by + 1)

    def traced_bounds(self, value: Value, facts: Facts) -> Bounds:
        """Bounds that are valid only if nothing on the way to the value wraps."""
        if facts not in self._narrowed:
            self.assume({})
            for code, x, y in facts:
                self.assume_below((x, y), gap=int(code == "lt"))
            self._narrowed[facts] = self.assumed
        self.assume(self._narrowed[facts])
        return self.of(value) or Bounds(self.zero, self.zero, self.false)

    def bounds(self, digit: Digit, facts: Facts) -> Bounds:
        """The least and the greatest that a digit can be where `facts` hold."""
        if isinstance(digit, Rounds):
            return Bounds(self.zero, self._last_round(digit.variable), self.true)
        traced, (low, high) = self.traced_bounds(digit, facts), self.ranges.of(digit)
        if traced.valid.constant is False and max(-low, high) < HUGE:
            return Bounds(self.zero.like(low), self.zero.like(high), self.true)
        return traced

    def _last_round(self, variable: Value) -> Expr:
        start, step, stop = self._progressions[variable]
        most, size = self.zero.like(HUGE), self._fixed(step)
        for end in self._upper_limits(stop):
            first, last = (self.split(value, (), set()) for value in (start, end))
            if len(first.shares(last)) == len(first.weights) == len(last.weights):
                rounds = (last.constant - first.constant - 1) // size
                most = most.op("min", select(size > 0, rounds, most))
        return most

    def _upper_limits(self, value: Value | None) -> Iterator[Value]:
        op = self.definitions.get(value) if value else None
        if op and op.code == "min":
            for operand in op.operands:
                yield from self._upper_limits(operand)
        elif value:
            yield value

    def _is_sum(self, op: Op) -> bool:
        """Whether an op's result is a weighted sum of its operands."""
        if op.code == "cast":
            source = op.operands[0].dtype
            is_wider = source.itemsize < op.result.dtype.itemsize
            is_kept = is_wider or self.ranges.never_wraps(op.result)
            return source in INTEGERS and is_kept
        if is_allowance(op):
            return not self.wraps.may_wrap(op.operands[0])
        factors = {"mul": op.operands, "shl": op.operands[1:]}.get(op.code, ())
        return op.code in ("add", "sub", "neg") or any(map(self.point, factors))

    def _compared(self, facts: Facts) -> Iterator[Value]:
        for value in (value for fact in facts for value in (fact.x, fact.y)):
            yield value
            while (op := self.definitions.get(value)) and op.code == "cast":
                yield (value := op.operands[0])

    def _fixed(self, value: Value) -> Expr:
        constant = self.constant(value)
        assert constant is not None
        return constant
