"""How a launch's arguments become a kernel's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from runtime_core._api._buffer import Buffer, Kind
from runtime_core._api._sharded import Sharded
from runtime_core._base._errors import ArgumentError, Error
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._symbolic import Var, call, require, type_of
from runtime_core.dtypes import (
    BOOL,
    F32,
    F64,
    FLOATS,
    I32,
    LIMITS,
    SMALL_FLOATS,
    DType,
    Number,
    as_dtype,
    convert,
)

NUMBER_ANNOTATIONS = (
    "annotate a number with int, float, bool or a type such as kl.f64, by a name that "
    "exists when the function is decorated"
)


class Const:
    """The annotation of a parameter whose value is fixed at compile time."""


class NoNumber(NamedTuple):
    """An annotation that no number can honour. An array must have its dtype, if any."""

    text: str
    dtype: DType | None = None


class Parameter(NamedTuple):
    """A kernel's parameter.

    Attributes:
        annotation: None takes any number or buffer as it is.
        is_optional: Whether it also takes None.
    """

    name: str
    annotation: DType | type[Const | int | float] | NoNumber | None = None
    is_optional: bool = False


class Constant:
    """A compile-time argument, equal to another only in type and value."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._key = _constant_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _constant_key(value: object) -> object:
    if isinstance(value, Var):
        value._refuse("a compile-time constant")
    if isinstance(value, tuple):
        return type(value), *map(_constant_key, value)
    if isinstance(value, float | np.generic):
        # Bits tell 0.0 from -0.0 in any float mode, and make a NaN equal itself.
        return type(value), np.asarray(value).dtype, np.asarray(value).tobytes()
    return type(value), value


# What a kernel is specialised on, for one argument.
Trait = Kind | DType | Constant


def default_float(traits: Sequence[object]) -> DType:
    """float64 if any buffer is, else float32."""
    is_wide = any(isinstance(t, Kind) and t.dtype == F64 for t in traits)
    return F64 if is_wide else F32


def find_traits(
    kernel: str, parameters: Sequence[Parameter], args: Sequence[Any]
) -> tuple[Trait, ...]:
    """Classify the arguments. Raises `ArgumentError` for one that fits no class."""
    traits: list[Any] = []
    for (name, annotation, is_optional), arg in zip(parameters, args, strict=True):
        if annotation is Const or (arg is None and is_optional):
            traits.append(_constant(kernel, name, arg))
        elif isinstance(arg, Buffer) and isinstance(annotation, NoNumber | None):
            if annotation and annotation.dtype and annotation.dtype != arg.dtype:
                raise ArgumentError(
                    f"{kernel}: {name!r} is annotated {annotation.text}, and was given "
                    f"a buffer of {arg.dtype}",
                    hint="pass a buffer of that dtype, or change the annotation",
                )
            traits.append(arg._kind)
        else:
            traits.append(_scalar_type(kernel, name, annotation, arg))
    return tuple(default_float(traits) if t is float else t for t in traits)


def _constant(kernel: str, name: str, arg: object) -> Constant:
    constant = Constant(arg)
    try:
        hash(constant)
    except TypeError:
        pass
    else:
        if not isinstance(arg, Buffer):
            return constant
    raise ArgumentError(
        f"{kernel}: {name!r} is a kl.const, and cannot be a {type(arg).__name__}",
        hint="pass a number, a string, a dtype, a function, or a tuple of those",
    )


def _scalar_type(kernel: str, name: str, annotation: Any, arg: object) -> Any:
    kind = type_of(arg)
    given: Any = None
    if issubclass(kind, np.generic):
        with suppress(ArgumentError):
            given = as_dtype(kind)
    elif issubclass(kind, int | float):
        given = BOOL if kind is bool else I32 if issubclass(kind, int) else float
    if given is None:
        hint = "pass a buffer or a number, or annotate the parameter with kl.const"
        if isinstance(annotation, NoNumber | None):
            hint = host_data_hint(arg) or hint
        elif arg is None:
            hint = f"pass a number, or add `| None` to the annotation of {name!r}"
        else:
            hint = f"pass a number, or remove the annotation of {name!r}"
        what = "NumPy array" if kind is np.ndarray else kind.__name__
        raise ArgumentError(f"{kernel}: {name!r} cannot be a {what}", hint=hint)
    if annotation is None:
        return given
    if isinstance(annotation, NoNumber):
        raise ArgumentError(
            f"{kernel}: {name!r} is annotated {annotation.text}, and was given "
            f"the number {arg!r}",
            hint=NUMBER_ANNOTATIONS,
        )
    wants_float = annotation is float or annotation in FLOATS
    if not wants_float and (given is float or given in FLOATS):
        raise ArgumentError(
            f"{kernel}: {name!r} is {'an int' if annotation is int else annotation}, "
            f"and was given the float {arg!r}",
            hint="round it yourself, or annotate a float type",
        )
    if annotation is int:
        return given if given.itemsize >= I32.itemsize else I32
    return annotation


def host_data_hint(value: object) -> str | None:
    """What to do with something that was passed for a buffer, if it is array-like."""
    from runtime_core._api._placeholder import Placeholder

    kind = type(value)
    if isinstance(value, Placeholder):
        return "a placeholder gets its buffer only in rc.run_schedule"
    if isinstance(value, Sharded):
        return "use one of its parts"
    if hasattr(kind, "__dlpack__"):
        return "upload it with device.array(…), or share it with rc.from_dlpack"
    if hasattr(kind, "__array__") or issubclass(kind, list | tuple | memoryview):
        return "upload it with device.array(…)"
    return None


def as_scalar(value: Any, dtype: DType, what: str) -> Any:
    """A number as a driver takes it for `dtype`; symbolic if `value` is."""
    kind = type_of(value)
    if dtype in FLOATS:
        if kind is float and dtype not in SMALL_FLOATS:
            return value
        return call(_rounded, value, dtype, kind=float)
    number = value if kind is int else call(int, value, kind=int)
    low, high = LIMITS[dtype]
    require(low, number, _out_of_range, what, number, dtype)
    require(number, high, _out_of_range, what, number, dtype)
    return call(bool, number, kind=bool) if dtype == BOOL else number


@keeping_subnormals
def _rounded(value: Any, dtype: DType) -> Number:
    is_integer = isinstance(value, int | np.integer)
    return convert(int(value) if is_integer else float(value), dtype)


def _out_of_range(what: str, value: int, dtype: DType) -> Error:
    return ArgumentError(
        f"{what} is {value}, which does not fit in {dtype}",
        hint="annotate the parameter with a type that holds it, such as kl.i64",
    )
