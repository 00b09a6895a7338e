"""What an expression in a kernel can stand for.

It is an `ir.Value`, a `Choice`, a literal (a Python number), an `ArrayView`, a tuple of
any of these, or some other Python object that is known at compile time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from runtime_core import ArgumentError, CompileError, ir
from runtime_core.dtypes import DType, Number, as_dtype


@dataclass(repr=False)
class ArrayView:
    """An array, with its leading indices already given, perhaps as another dtype."""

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
        integer: If that is a float type which would round the integers of other
            paths: whether it is one of them, and which.
        wide: If that type would round a literal: the number in a wider float type.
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
    """The tuple of a vector load or of a pixel, which invites arithmetic."""

    __slots__ = ()


def is_computed(value: object) -> TypeGuard[ir.Value | Choice]:
    """Whether it is a number with a type of its own."""
    return isinstance(value, ir.Value | Choice)


def is_literal(value: object) -> TypeGuard[Number]:
    return type(value) in (bool, int, float)


def is_number(value: object) -> bool:
    return is_computed(value) or is_literal(value)


def is_static(value: object) -> bool:
    """Whether Python itself can work with a value."""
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
    """A value's kind, for messages."""
    if is_computed(value):
        return f"a {value.dtype} value"
    if isinstance(value, ArrayView):
        return f"the array {value.array.name!r}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if value is None or is_literal(value):
        return repr(value)
    return f"a {type(value).__name__}"


def unsupported(what: str, hint: str) -> CompileError:
    """An error, which the translator gives the location of the current node."""
    return CompileError(f"{what} not supported in a kernel", hint=hint)


def as_kernel_dtype(value: Any) -> DType:
    """A dtype that a kernel names."""
    try:
        if is_static(value) and value is not None:
            return as_dtype(value)
    except ArgumentError:
        pass
    raise CompileError(
        f"a supported dtype is needed here, not {describe(value)}",
        hint="write kl.f32, kl.i64, a.dtype or the like",
    )
