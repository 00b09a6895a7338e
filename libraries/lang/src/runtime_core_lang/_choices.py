"""Numbers that are a literal on one path and computed on another, kept exact.

`best = math.inf` before a search through integers makes `best` a float, which would
round large integers. So `best` also carries the exact integer, and every operation that
can use the integer does. Likewise, a float32 that may be the literal 0.1 also carries a
float64, which is used if the number later meets a float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from runtime_core import ir
from runtime_core.dtypes import (
    BOOL,
    FLOATS,
    I32,
    I64,
    INTEGERS,
    LIMITS,
    U64,
    DType,
    convert,
    float_info,
)
from runtime_core_lang._numbers import ROUNDINGS, Numbers, at_least_32_bits, promote
from runtime_core_lang._values import Choice, is_computed, is_literal

_CLOSED_ON_INTEGERS = ("add", "sub", "mul", "floordiv", "mod", "neg", "abs")


@dataclass(repr=False)
class Varying:
    """The layout of a number that passes through a branch or loop.

    The fields describe a `Choice` if `has_literal`, and else an `ir.Value`.
    """

    dtype: DType
    has_literal: bool = False
    integer: DType | None = None
    wide: DType | None = None
    only_floats: bool = False

    @staticmethod
    def of(value: ir.Value | Choice) -> Varying:
        if isinstance(value, ir.Value):
            return Varying(value.dtype)
        integer = value.integer[1].dtype if value.integer else None
        wide = value.wide.dtype if value.wide else None
        return Varying(value.dtype, True, integer, wide, value.only_floats)

    @property
    def types(self) -> list[DType]:
        """The types of the IR values that carry the number."""
        extra = [] if self.integer is None else [BOOL, self.integer]
        return [self.dtype, *extra, *([] if self.wide is None else [self.wide])]

    def widened(self) -> Varying:
        """This layout with at least 32 bits, so that a loop can add up in it."""
        if self.dtype == BOOL:
            return self
        dtype = at_least_32_bits(self.dtype)
        is_wider = self.wide is not None and self.wide != dtype
        return replace(self, dtype=dtype, wide=self.wide if is_wider else None)

    def assemble(self, values: Iterator[ir.Value]) -> ir.Value | Choice:
        """Take one IR value for each of `types` from `values`, and make the number."""
        value = next(values)
        integer = None if self.integer is None else (next(values), next(values))
        wide = None if self.wide is None else next(values)
        choice = Choice(value, integer, wide, self.only_floats)
        return choice if self.has_literal else value

    def stand_in(self) -> ir.Value | Choice:
        """A number of this layout, for questions about types."""
        return self.assemble(map(ir.Value, self.types))


class Choices(Numbers):
    """`Numbers` that also take a `Choice`, and make them.

    Attributes:
        widest_float: The widest float type that the kernel is known to use.
        needs_widest: Whether the translation has depended on `widest_float`. If so, and
            the kernel turns out to use float64, it must be translated again.
    """

    def __init__(
        self, b: ir.Builder, default_float: DType, widest_float: DType
    ) -> None:
        super().__init__(b, default_float)
        self.widest_float, self.needs_widest = widest_float, False

    def wide_type(self, dtype: DType, *values: Any) -> DType | None:
        """The wider float to carry too, if `dtype` would round one of `values`."""
        if dtype not in FLOATS or not (
            all(map(is_literal, values))
            or any(map(_has_wide, values))
            or any(
                convert(x, dtype) != x and x == x for x in filter(is_literal, values)
            )
        ):
            return None
        self.needs_widest = True
        return (
            self.widest_float if dtype.itemsize < self.widest_float.itemsize else None
        )

    def join(self, x: Any, y: Any) -> Varying:
        """The layout that can stand for either of two numbers."""
        dtype = self.holding_type(x, y)
        if isinstance(x, ir.Value) and isinstance(y, ir.Value):
            return Varying(dtype)
        layout = Varying(dtype, True, wide=self.wide_type(dtype, x, y))
        others = [v for v in (x, y) if not _is_float_literal(v)]
        types: list[Any] = [*map(self._integer_type, others)]
        if dtype not in FLOATS or any(each is None for each in types):
            return layout
        if not others:
            return replace(layout, only_floats=True)
        if all(_is_exact_in(v, dtype) for v in others):
            return layout
        return replace(layout, integer=reduce(promote, types, I32))

    def spread(self, value: Any, layout: Varying) -> list[ir.Value]:
        """The IR values that carry a number in a layout."""
        carriers = [self.keep_value(value, layout.dtype)]
        if layout.integer is not None:
            is_integer, integer = self._as_integer(value)
            carriers.append(self.cast(is_integer, BOOL))
            carriers.append(self.keep_value(integer, layout.integer))
        if layout.wide is not None:
            carriers.append(self.cast(value, layout.wide))
        return carriers

    def hold(self, literal: Any) -> ir.Value | Choice:
        """A literal in its own type, which keeps its digits for a wider float."""
        value = self.typed(literal)
        wide = self.wide_type(value.dtype, literal)
        if value.dtype not in FLOATS:
            return value
        return Choice(
            value, None, None if wide is None else self.cast(literal, wide), True
        )

    def choose(self, condition: Any, x: Any, y: Any) -> ir.Value | Choice:
        """`x if condition else y`, for numbers that have both been computed."""
        layout = self.join(x, y)
        select = partial(self.b.op, "select", self.cast(condition, BOOL))
        return layout.assemble(map(select, *(self.spread(v, layout) for v in (x, y))))

    def cast(self, value: Any, dtype: DType) -> ir.Value:
        if not isinstance(value, Choice):
            return super().cast(value, dtype)
        is_wider = dtype == BOOL or (
            dtype in FLOATS and dtype.itemsize > value.dtype.itemsize
        )
        result = self.b.cast((is_wider and value.wide) or value.value, dtype)
        if value.integer and dtype not in (value.dtype, BOOL):
            is_integer, integer = value.integer
            exact = self.b.cast(integer, dtype)
            result = self.b.op("select", is_integer, exact, result)
        return result

    def is_whole(self, value: Any) -> bool:
        """Whether Python would have an int here, at least on some path."""
        if is_literal(value):
            return type(value) is not float or value.is_integer()
        op = self.b.definition_of(self.typed(value))
        return _has_integer(value) or bool(op and op.code in ROUNDINGS)

    def to_int(self, value: Any) -> Any:
        if not _has_integer(value):
            return super().to_int(value)
        is_integer, integer = value.integer

        def truncate() -> list[ir.Value]:
            return [self.cast(self.to_int(value.value), integer.dtype)]

        return self.b.if_(is_integer, lambda: [integer], truncate)[0]

    def arithmetic(self, code: str, *values: Any) -> Any:
        self.require(*values)
        if code == "pow" and _has_integer(values[0]) and _is_two(values[1]):
            code, values = "mul", (values[0], values[0])
        if code in ("min", "max") and not all(map(is_literal, values)):
            if self.join(*values).integer is not None:
                return self._extreme(code, *values)
        result = self._also_wide(partial(super().arithmetic, code), values)
        if code not in _CLOSED_ON_INTEGERS or not self._may_be_integers(values):
            return result
        flags, integers = zip(*map(self._as_integer, values), strict=True)
        # The float result cannot wrap, so the integer gets 64 bits to make that rare.
        dtype = reduce(promote, map(self.own_type, integers), I64)
        operands = [self.cast(integer, dtype) for integer in integers]
        are_integers = self._all(flags)
        (integer,) = self.b.if_(
            are_integers,
            lambda: [self.arithmetic(code, *operands)],
            lambda: [self.b.const(0, dtype)],
        )
        return self._either(are_integers, integer, result)

    def compare(self, code: str, x: Any, y: Any) -> ir.Value | bool:
        result = super().compare(code, *self._widest((x, y)) or (x, y))
        if not (_has_integer(x) or _has_integer(y)):
            return result
        # `Numbers.compare` is exact for an integer and any literal, even a float.
        pairs = [(True, v) if is_literal(v) else self._as_integer(v) for v in (x, y)]
        flags, integers = zip(*pairs, strict=True)
        exact = self.cast(super().compare(code, *integers), BOOL)
        return self.b.op("select", self._all(flags), exact, self.cast(result, BOOL))

    def function(self, code: str, *values: Any) -> Any:
        result = self._also_wide(partial(super().function, code), values)
        if code in ROUNDINGS and _has_integer(values[0]):
            return Choice(self.typed(result), values[0].integer)
        return result

    def collective(self, code: str, value: Any, *lane: ir.Value) -> Any:
        plain = super().collective
        if not _has_integer(value):
            return plain(code, value, *lane)
        (is_integer, integer), b = value.integer, self.b
        scope, _, kind = code.rpartition("_")
        if kind == "sum":
            total = plain(code, self.cast(integer, promote(integer.dtype, I64)))
            are_integers = plain(f"{scope}_min", is_integer)
            return self._either(are_integers, total, plain(code, value))
        if kind not in ("min", "max"):
            layout = Varying.of(value)
            moved = (plain(code, v, *lane) for v in self.spread(value, layout))
            return layout.assemble(moved)
        worst = b.const(LIMITS[integer.dtype][kind == "min"], integer.dtype)
        best = plain(code, b.op("select", is_integer, integer, worst))
        result, has_any = plain(code, value), plain(f"{scope}_max", is_integer)
        wins = b.op("eq", b.cast(best, value.dtype), result)
        return Choice(result, (b.op("and", has_any, wins), best))

    def _extreme(self, code: str, x: Any, y: Any) -> Any:
        is_better = self.compare("lt", *((y, x) if code == "min" else (x, y)))
        takes_y = self.arithmetic("or", is_better, self.classify("isnan", x))
        return self.choose(takes_y, y, x)

    def _also_wide(self, compute: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Compute a result, and also its wide form if the operands all have one."""
        result, wide = compute(*values), self._widest(values)
        if wide is None:
            return result
        return Choice(self.typed(result), wide=self.typed(compute(*wide)))

    def _widest(self, values: Sequence[Any]) -> list[Any] | None:
        """The numbers in a wider float type, if all but the literals have one."""
        typed = [value for value in values if not is_literal(value)]
        if not (typed and all(map(_has_wide, typed))):
            return None
        return [
            v if is_literal(v) else self.cast(v, typed[0].wide.dtype) for v in values
        ]

    def _either(self, flag: ir.Value, integer: ir.Value, other: Any) -> Choice:
        exact, wide = self.b.cast(integer, other.dtype), getattr(other, "wide", None)
        value = self.b.op("select", flag, exact, self.typed(other))
        return Choice(value, (flag, integer), wide)

    def _all(self, flags: Sequence[Any]) -> ir.Value:
        return self.cast(reduce(partial(self.arithmetic, "and"), flags), BOOL)

    def _may_be_integers(self, values: Sequence[Any]) -> bool:
        return any(map(_has_integer, values)) and all(
            self._integer_type(value) is not None for value in values
        )

    def _integer_type(self, value: Any) -> DType | None:
        """The type of the integer that a number is, or is on some path."""
        if _has_integer(value):
            return self.own_type(value.integer[1])
        if type(value) is int and not LIMITS[I64][0] <= value <= LIMITS[U64][1]:
            return None
        dtype = self.own_type(value)
        return None if dtype in FLOATS else dtype

    def _as_integer(self, value: Any) -> tuple[Any, Any]:
        """Whether a number is an integer on the path taken, and that integer."""
        if _has_integer(value):
            return value.integer  # type: ignore[no-any-return]
        return (False, 0) if self._integer_type(value) is None else (True, value)


def _has_integer(value: Any) -> bool:
    return isinstance(value, Choice) and value.integer is not None


def _is_two(value: Any) -> bool:
    return type(value) is int and value == 2


def _has_wide(value: Any) -> bool:
    return isinstance(value, Choice) and value.wide is not None


def _is_float_literal(value: Any) -> bool:
    return value.only_floats if isinstance(value, Choice) else type(value) is float


def _is_exact_in(value: Any, dtype: DType) -> bool:
    """Whether a float type holds every value of a number's own type."""
    if not is_computed(value) or value.dtype not in (BOOL, *INTEGERS):
        return False
    return bool(math.log2(LIMITS[value.dtype][1]) <= float_info(dtype).nmant)
