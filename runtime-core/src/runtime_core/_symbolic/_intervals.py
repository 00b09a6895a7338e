"""Interval arithmetic: the bounds of an operation's result, from its operands'."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

Bound: TypeAlias = int | float  # a float only when infinite


def bounds_of(
    kind: type, function: Callable[..., Any], operands: Sequence[tuple[Bound, Bound]]
) -> tuple[Bound, Bound]:
    """The bounds of a result of type `kind`. They are infinite where not known."""
    if kind in (bool, np.bool_):
        return 0, 1
    if not issubclass(kind, int | np.integer):
        return -math.inf, math.inf
    low, high = _interval(function, operands)
    if issubclass(kind, np.integer) and function not in (min, max):
        limits = np.iinfo(kind)
        if low < limits.min or high > limits.max:
            return -math.inf, math.inf  # it may wrap
    return low, high


def _product(a: Bound, b: Bound) -> Bound:
    return a * b if a and b else 0


def _interval(
    function: Callable[..., Any], operands: Sequence[tuple[Bound, Bound]]
) -> tuple[Bound, Bound]:
    a, b = operands[0], operands[-1]
    finite = all(math.isfinite(end) for end in (*a, *b))
    ends: list[Bound]
    if function in (operator.index, operator.pos) or isinstance(function, type):
        return a
    if function is abs:
        ends = [max(0, a[0], -a[1]), max(-a[0], a[1])]
    elif function is operator.neg:
        ends = [-a[0], -a[1]]
    elif function is operator.mul:
        ends = [_product(x, y) for x in a for y in b]
    elif function is operator.floordiv and not finite and 0 < b[0] == b[1]:
        ends = [end // b[0] if math.isfinite(end) else end for end in a]
    elif function is operator.mod and b[0] > 0:
        ends = [0, b[1] - 1]
    elif function is operator.and_ and max(a[0], b[0]) >= 0:
        ends = [0, min(high for low, high in (a, b) if low >= 0)]
    elif function in (min, max) or (finite and _is_monotonic(function, a, b)):
        ends = [function(x, y) for x in a for y in b]
    else:
        return -math.inf, math.inf
    return min(ends), max(ends)


def _is_monotonic(
    function: Callable[..., Any], a: tuple[Bound, Bound], b: tuple[Bound, Bound]
) -> bool:
    if function in (operator.lshift, operator.rshift, operator.pow):
        return min(a[0], b[0]) >= 0 and b[1] <= 64
    if function is operator.floordiv:
        return b[0] > 0
    return function in (operator.add, operator.sub)
