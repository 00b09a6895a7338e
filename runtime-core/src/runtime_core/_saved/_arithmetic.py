"""The operations on variables, and their names in a file."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime_core._base._errors import ArgumentError
from runtime_core._launch._rules import _rounded
from runtime_core._symbolic import Var, bounds, call, maximum, minimum, type_of
from runtime_core._symbolic._var import _power
from runtime_core.dtypes import BY_NAME, FLOATS, as_dtype

# The most bits that an integer may have, in a file or computed while loading one.
MAX_BITS = 1000
# The operations that take a type as well as an operand.
TYPED = ("convert", "narrow")

_UNARY: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "pos": operator.pos,
    "invert": operator.invert,
    "index": operator.index,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "pow": operator.pow,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
    "min": min,
    "max": max,
}
_FUNCTIONS = _UNARY | _BINARY | {"round": round}
_NAMES = {function: name for name, function in _FUNCTIONS.items()}
_PYTHON_TYPES = {"int": int, "float": float, "truth": bool}


def type_name(kind: type) -> str:
    """What a file calls the type of a number."""
    names = [name for name, own in _PYTHON_TYPES.items() if own is kind]
    return names[0] if names else as_dtype(kind).name


def named_type(name: str) -> type:
    return _PYTHON_TYPES.get(name) or BY_NAME[name].type


def is_type_name(name: object) -> bool:
    return isinstance(name, str) and (name in _PYTHON_TYPES or name in BY_NAME)


def takes(op: str, count: int) -> bool:
    """Whether `op` is an operation on this many operands."""
    if op == "sum":
        return count % 2 == 1
    if op == "round":
        return count in (1, 2)
    return count == 2 if op in _BINARY else count == 1 and op in (*_UNARY, *TYPED)


def definition_of(var: Var) -> tuple[str, Sequence[Any], str | None]:
    """The operation that gives a variable, its operands, and its type if it has one."""
    function, operands = var._function, var._operands
    if function is None:
        terms = zip(var._terms.values(), operands, strict=True)
        return "sum", [var._constant, *(x for term in terms for x in term)], None
    if function is _power:
        return "pow", operands[:2], None
    if function is _rounded:
        return "narrow", operands[:1], operands[1].name
    if isinstance(function, type):
        return "convert", operands, type_name(function)
    if function not in _NAMES:
        raise ArgumentError(f"the operation that gives {var!r} has no name in a file")
    return _NAMES[function], operands, None


def apply(op: str, operands: Sequence[Any], kind: str | None) -> Any:
    """A variable, or a number, for an operation that `takes` these operands.

    Raises what Python would for their types, or `ValueError`.
    """
    last = operands[-1]
    if op in ("pow", "lshift", "round") and not isinstance(last, Var):
        can_grow = op != "pow" or _is_integer(operands[0])
        if can_grow and _is_integer(last) and abs(int(last)) > MAX_BITS:
            raise ValueError(f"{op} by {last} is over the limit of {MAX_BITS}")
    result = _apply(op, operands, kind)
    known = list(bounds(result))
    if isinstance(result, Var):
        known += [result._constant, *result._terms.values()]
    if any(type(n) is int and n.bit_length() > MAX_BITS for n in known):
        raise ValueError(f"a number is over the limit of {MAX_BITS} bits")
    return result


def _apply(op: str, operands: Sequence[Any], kind: str | None) -> Any:
    if op == "sum":
        terms = zip(operands[1::2], operands[2::2], strict=True)
        return sum((factor * x for factor, x in terms), operands[0])
    if op in ("min", "max"):
        return (minimum if op == "min" else maximum)(*operands)
    if kind is None:
        return call(_FUNCTIONS[op], *operands)
    (x,) = operands
    if op == "narrow":
        if kind not in BY_NAME or BY_NAME[kind] not in FLOATS:
            raise ValueError(f"narrow needs a float dtype, not {kind}")
        return call(_rounded, x, BY_NAME[kind], kind=float)
    goal = named_type(kind)
    # The result would inherit the float's bounds, and wrong bounds could remove a
    # check.
    if issubclass(goal, int | np.integer) and not _is_integer(x):
        raise ValueError(f"a float cannot be converted to {kind}")
    return call(goal, x, kind=goal)


def _is_integer(value: Any) -> bool:
    return issubclass(type_of(value), int | np.integer | np.bool_)
