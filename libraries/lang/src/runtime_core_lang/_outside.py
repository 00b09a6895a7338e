"""What a program declares outside its kernels: tables and C functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from runtime_core import ArgumentError, CompileError
from runtime_core.dtypes import SMALL_FLOATS, DType, as_dtype
from runtime_core.frontend import caller, host_array, keeping_subnormals
from runtime_core.ir import MAX_RANK


@dataclass(frozen=True)
class Table:
    """What `table` returns."""

    dtype: DType
    shape: tuple[int, ...]
    data: bytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Index the table on the host, as a helper does when Python calls it."""
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)[key]

    def __repr__(self) -> str:
        return f"kl.table({self.dtype}{list(self.shape)})"


@keeping_subnormals
def table(values: Any, dtype: Any = None) -> Table:
    """Make a read-only array that is embedded in each kernel that reads it.

    A kernel indexes it like any other array. The tables of one kernel can hold 64 KiB
    in all. Inside a kernel, a table can be made only from a tuple of constants.

    Args:
        values: Anything that `np.array` takes. It is copied, so later changes to it do
            not reach the table.
        dtype: The type of the elements. By default, NumPy's choice for `values`.
    """
    array = host_array(values, None if dtype is None else as_dtype(dtype))
    if not array.size or not 1 <= array.ndim <= MAX_RANK:
        raise ArgumentError(
            f"a table cannot have the shape {array.shape}",
            hint=f"give it 1 to {MAX_RANK} axes, each of length 1 or more",
        )
    return Table(as_dtype(array.dtype), array.shape, array.tobytes())


@dataclass(frozen=True)
class Pointer:
    """What `pointer` returns."""

    dtype: DType
    writes: bool


def pointer(dtype: Any, *, writes: bool = True) -> Pointer:
    """The type of a pointer parameter, for `kl.external`.

    The argument can be a buffer, a shared array, a row of one, or `(array, index)` for
    an element. Only the element that is pointed to is checked. If it is out of range,
    there is a fault and the function is not called.

    Args:
        dtype: The type of the elements.
        writes: Whether the function may write through it. If not, it is `const`.
    """
    return Pointer(as_dtype(dtype), bool(writes))


@dataclass(frozen=True)
class External:
    """What `external` returns."""

    symbol: str
    params: tuple[DType | Pointer, ...]
    returns: DType | None

    def __call__(self, *args: Any) -> Any:
        raise CompileError(
            f"the external function {self.symbol} can be called only inside a kernel",
            at=caller(),
            hint="use ctypes to call it from Python",
        )


def external(symbol: str, params: Sequence[Any] = (), returns: Any = None) -> External:
    """Declare a C function of this process, so that kernels can call it.

    The device must have `capabilities.external_calls`. The function may run on any host
    thread, without the GIL, and cannot be variadic.

    Args:
        symbol: The function's name. If it is in a library of your own, load that first
            with `ctypes.CDLL(path, ctypes.RTLD_GLOBAL)`.
        params: For each parameter, a dtype or a `kl.pointer`. A small float can be
            passed only through a pointer.
        returns: The result's dtype, or None for `void`.
    """
    if not (isinstance(symbol, str) and symbol.isascii() and symbol.isidentifier()):
        _refuse(f"{symbol!r} is not a C identifier")
    if not isinstance(params, list | tuple):
        _refuse(f"the parameters of {symbol} are not a list")
    types = tuple(p if isinstance(p, Pointer) else _c_type(p) for p in params)
    return External(symbol, types, None if returns is None else _c_type(returns))


def _c_type(like: Any) -> DType:
    if like is None or as_dtype(like) in SMALL_FLOATS:
        _refuse(f"C functions cannot pass {like and as_dtype(like)} by value")
    return as_dtype(like)


def _refuse(message: str) -> NoReturn:
    raise ArgumentError(
        message,
        hint="give the name, a list of C's number types or pointers, and the result's "
        'type, as in kl.external("frexpf", [kl.f32, kl.pointer(kl.i32)], kl.f32)',
    )
