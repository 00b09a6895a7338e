"""What an expression in a kernel can stand for.

An expression is an `ir.Value`, a `Choice`, a literal (a Python number), an `ArrayView`,
a tuple of any of these, or some other Python object that is known at compile time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from runtime_core import ArgumentError, CompileError, ir
from runtime_core.dtypes import DType, Number, as_dtype

NUMPY_ARRAY_HINT = (
    "pass it as a buffer, or make a table of it outside the kernel with "
    "kl.table(values), and index that"
)


@dataclass(repr=False)
class ArrayView:
    """An array or a part of one, such as the row `a[i]`.

    Attributes:
        prefix: The leading indices that are already given.
        view: The dtype as which the array's bytes are read, if `view()` has set one.
    """

    array: ir.Array
    prefix: tuple[ir.Value, ...] = ()
    view: DType | None = None

    @property
    def dtype(self) -> DType:
        return self.array.dtype if self.view is None else self.view

    @property
    def rank(self) -> int:
        return self.array.rank - len(self.prefix)


@dataclass(repr=False)
class Choice:
    """A number that is a literal on some of the paths that lead to it.

    Attributes:
        value: The number, in the promotion of the types on those paths.
        integer: Set if `value` is a float that would round the integer of some path.
            It holds a bool, whether that path was taken, and the exact integer.
        wide: Set if the type of `value` would round a literal. It holds the same
            number in a wider float type.
        only_floats: Whether every path gives a float literal.
    """

    value: ir.Value
    integer: tuple[ir.Value, ir.Value] | None = None
    wide: ir.Value | None = None
    only_floats: bool = False

    @property
    def dtype(self) -> DType:
        return self.value.dtype


class Vector(tuple[Any, ...]):
    """The tuple that a vector load or an image load gives.

    `+` and `*` refuse it. A user would expect them to work on each element, whereas
    they join and repeat ordinary tuples.
    """

    __slots__ = ()


def is_computed(value: object) -> TypeGuard[ir.Value | Choice]:
    """Whether `value` is a number with a dtype of its own, unlike a literal."""
    return isinstance(value, ir.Value | Choice)


def is_literal(value: object) -> TypeGuard[Number]:
    return type(value) in (bool, int, float)


def is_number(value: object) -> bool:
    return is_computed(value) or is_literal(value)


def is_static(value: object) -> bool:
    """Whether `value` is a plain Python object, with nothing of the IR in it."""
    if isinstance(value, tuple):
        return all(map(is_static, value))
    return not isinstance(value, ir.Value | Choice | ArrayView)


def is_dtype(value: object) -> bool:
    """Whether calling, or annotating with, `value` means a cast."""
    is_type = isinstance(value, type) and issubclass(value, np.generic)
    return is_type or isinstance(value, np.dtype)


def replace_values(value: Any, new: Callable[[ir.Value], ir.Value]) -> Any:
    """`value` with `new(v)` in place of each IR value `v` in it.

    If that changes nothing, the result is the same object.
    """
    if isinstance(value, ir.Value):
        return new(value)
    if isinstance(value, Choice | ArrayView):
        parts = tuple(vars(value).values())
        replaced = replace_values(parts, new)
        return value if replaced is parts else type(value)(*replaced)
    if type(value) in (tuple, Vector):
        items = type(value)(replace_values(item, new) for item in value)
        return value if all(map(operator.is_, items, value)) else items
    return value


def describe(value: Any) -> str:
    """What to call `value` in an error message."""
    if is_computed(value):
        return _with_article(f"{value.dtype} value")
    if isinstance(value, np.ndarray):
        return "a NumPy array"
    if isinstance(value, ArrayView):
        return f"the array {value.array.name!r}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if value is None or is_literal(value):
        return repr(value)
    if isinstance(value, type):
        return f"the type {value.__name__}"
    if callable(value):
        return "a function"
    return _with_article(type(value).__name__)


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeio' else 'a'} {noun}"


def counted(count: int, singular: str, plural: str) -> str:
    """A number and its noun, as in "1 axis" and "2 axes"."""
    return f"{count} {singular if count == 1 else plural}"


def hint_for_non_number(value: Any) -> str:
    """What to do about a value that stands where a number is needed."""
    if isinstance(value, ArrayView):
        return "a thread works on one element at a time, as in a[i]"
    if isinstance(value, tuple | list):
        return "work on one item at a time, as in t[0]"
    if isinstance(value, np.ndarray):
        return NUMPY_ARRAY_HINT
    if value is None:
        return "if this is the result of a helper, end the helper with `return value`"
    if callable(value):
        return "call it, with its arguments in parentheses"
    return "kernels compute only with bools, integers and floats"


def unsupported(what: str, hint: str) -> CompileError:
    """The error for a feature of Python. `what` ends in "is" or "are".

    `Expressions.at` adds the location, as it does for every error without one.
    """
    return CompileError(f"{what} not supported in a kernel", hint=hint)


def as_kernel_dtype(value: Any) -> DType:
    """The dtype that `value` names. Raises `CompileError` if it names none."""
    try:
        if is_static(value) and value is not None:
            return as_dtype(value)
    except ArgumentError:
        pass
    raise CompileError(
        f"a supported dtype is needed here, not {describe(value)}",
        hint="write kl.f32, kl.i64, a.dtype or the like",
    )
