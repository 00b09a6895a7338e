"""Functions that take plain numbers and variables alike."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from runtime_core._base._caller import caller
from runtime_core._base._errors import ArgumentError, Error
from runtime_core._symbolic._text import SYMBOLS, sum_text
from runtime_core._symbolic._var import Check, Size, Var, bounds, result_type, type_of


def split_constant(value: Size) -> tuple[int, Size]:
    """Split a size into `constant + rest`, so that `n` and `n + 4` share a variable."""
    if isinstance(value, int):
        return value, 0
    return value._constant, value._trace._linear(value._terms, 0)


def variable_name(var: Var) -> str:
    """What generated code calls a variable."""
    return f"v{var._index}"


def definition(var: Var, name: Callable[[Any], str]) -> str | None:
    """A Python expression for a variable, or None for an input.

    `name` gives the expression for a function or an operand.
    """
    operands = [name(operand) for operand in var._operands]
    if var._function:
        form = SYMBOLS.get(var._function)
        if form:
            return form.format(*operands)
        return f"{name(var._function)}({', '.join(operands)})"
    return (
        sum_text([*var._terms.values()], operands, var._constant) if operands else None
    )


def call(function: Callable[..., Any], *operands: Any, kind: type | None = None) -> Any:
    """Compute `function(*operands)` now, or in each replay if an operand is a `Var`."""
    for operand in operands:
        if isinstance(operand, Var):
            return operand._trace.apply(function, *operands, kind=kind)
    return function(*operands)


def require(low: Any, high: Any, error: Callable[..., Error], *values: Any) -> None:
    """Raise `error(*values)` unless `low <= high`: now, or before each replay.

    `values` may be symbolic, also inside tuples.
    """
    if not isinstance(low, Var) and not isinstance(high, Var):
        if not low <= high:
            raise error(*values)
        return
    var = low if isinstance(low, Var) else high
    var._trace.ensure_open(var)
    if low is not high and not bounds(low)[1] <= bounds(high)[0]:
        var._trace.add_check(Check(low, high, error, values, caller()))


def as_size(value: Any, what: str) -> Size:
    """Convert an integer to a Python int, or an integer variable to one of type int."""
    kind = type_of(value)
    if kind is int:
        return value  # type: ignore[no-any-return]
    if not issubclass(kind, int | np.integer) or kind is bool:
        raise ArgumentError(
            f"{what} must be an integer, not {kind.__name__} ({value!r})",
            hint="`/` gives a float: divide integers with // or rc.cdiv, or use round()"
            if issubclass(kind, float)
            else None,
        )
    size: Size = call(operator.index, value, kind=int)
    return size


def cdiv(a: Any, b: Any) -> Any:
    """Divide two integers and round up: `cdiv(10, 4)` is 3.

    This is the number of blocks of size `b` that cover `a` items. The result is an
    `int`, or a `Var` if either operand is one.
    """
    if type(a) is int is type(b):
        return -(-a // b)
    # Negating an unsigned NumPy integer would wrap.
    return -(-as_size(a, "cdiv's dividend") // as_size(b, "cdiv's divisor"))


def minimum(a: Any, b: Any) -> Any:
    """The smaller of two numbers, either of which may be a `Var`.

    Python's `min` cannot take a `Var`, because it needs the result of the comparison at
    once. If the types differ, the result has the type of `a + b`.
    """
    return _choose(min, a, b)


def maximum(a: Any, b: Any) -> Any:
    """The larger of two numbers, either of which may be a `Var`.

    Python's `max` cannot take a `Var`, because it needs the result of the comparison at
    once. If the types differ, the result has the type of `a + b`.
    """
    return _choose(max, a, b)


def _choose(function: Callable[..., Any], a: Any, b: Any) -> Any:
    if type_of(a) is not type_of(b):
        # The result's type must not depend on which operand wins.
        kind = result_type(operator.add, [a, b])
        a, b = (call(kind, operand, kind=kind) for operand in (a, b))
    return call(function, a, b)


def refuse_variable(var: Var, use: str) -> NoReturn:
    """Raise the error for a use that needs a value now, such as "an axis"."""
    var._refuse(use)
