"""Integer and boolean ops on constants, evaluated as a device would."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from runtime_core.dtypes import BOOL, FLOATS, DType, Number, convert

_INTEGER_OPS: dict[str, Callable[..., int]] = {
    "neg": operator.neg,
    "abs": abs,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
}


def fold(
    code: str, values: Sequence[Number], source: DType, result: DType
) -> Number | None:
    """The result of an op on constants of type `source`, or None if not known."""
    if code == "cast":
        return convert(values[0], result)
    if source in FLOATS:
        return None
    if code == "not":
        return not values[0] if source == BOOL else convert(~int(values[0]), result)
    if code in ("shl", "shr"):
        value, count = int(values[0]), int(values[1]) % (8 * source.itemsize)
        return convert(value << count if code == "shl" else value >> count, result)
    if code in _INTEGER_OPS:
        return convert(_INTEGER_OPS[code](*values), result)
    return None
