"""Buffers that a schedule names before they have memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

import numpy as np

from runtime_core._api._array import DeviceArray
from runtime_core._base._errors import ArgumentError
from runtime_core._device._buffer import BufferBase
from runtime_core._device._shapes import (
    Shape,
    as_lengths,
    as_shape,
    check_empty,
    indexed,
    reinterpreted,
    reshaped,
)
from runtime_core._device._state import registry
from runtime_core.dtypes import DType, as_dtype

if TYPE_CHECKING:
    from runtime_core._api._device import Device

# The name of a method of `Buffer` that gives a view, and its argument.
ViewOp: TypeAlias = tuple[str, Any]


class Placeholder(DeviceArray):
    """Stands for a buffer in a schedule. It never holds memory itself.

    Each run takes its buffer from `values`, or allocates one at its first write. Its
    views are those of a `Buffer`, and may depend on `Var`s, as its shape may.

    Args:
        device: By default, `rc.device()`.
        name: For messages.
    """

    __slots__ = ("_base", "_device", "_dtype", "_name", "_ops", "_shape")
    _argument_hint = "a placeholder gets its buffer only in rc.run_schedule"

    def __init__(
        self,
        shape: Any,
        dtype: Any = np.float32,
        device: Device | str | None = None,
        *,
        name: str = "",
    ) -> None:
        self._shape, self._dtype = as_shape(shape), as_dtype(dtype)
        check_empty(self._shape)
        self._device: Device = registry.find(device)
        self._name = str(name)
        # A view is made again in each run, by applying these to its base.
        self._base: Placeholder | BufferBase | None = None
        self._ops: tuple[ViewOp, ...] = ()

    @property
    def device(self) -> Device:
        return self._device

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Any:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> Any:
        return self.size * self._dtype.itemsize

    def reshape(self, *shape: Any) -> Placeholder:
        """A view with another shape, in which one length may be -1."""
        wanted = as_lengths(shape[0] if len(shape) == 1 else shape, "a length")
        return self._view(reshaped(self._shape, wanted), ("reshape", wanted))

    def view(self, dtype: Any) -> Placeholder:
        """The same bytes as another dtype. The last axis makes up for the width."""
        dtype = as_dtype(dtype)
        shape = reinterpreted(self._shape, self._dtype, dtype)
        return self._view(shape, ("view", dtype), dtype)

    def __getitem__(self, key: Any) -> Placeholder:
        """A view, by leading indices and at most one slice after them."""
        return self._view(indexed(self._shape, key)[1], ("__getitem__", key))

    # Python would iterate by indexing, which a symbolic length never ends.
    __iter__ = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has no contents",
            hint="read the buffer that rc.run_schedule returns for it",
        )

    def __repr__(self) -> str:
        text = f"{self._dtype}{list(self._shape)} on {self._device.name}"
        if self._name:
            text = f"{'a view of ' * bool(self._ops)}{self._name}: {text}"
        return f"Placeholder({text})"

    def _view(self, shape: Shape, op: ViewOp, dtype: Any = None) -> Placeholder:
        dtype = self._dtype if dtype is None else dtype
        view = Placeholder(shape, dtype, self._device, name=self._name)
        view._base = self if self._base is None else self._base
        view._ops = (*self._ops, op)
        return view


def placeholder_for(buffer: BufferBase) -> Placeholder:
    """Stands for a buffer that exists, so that its views can wait for variables."""
    placeholder = Placeholder(buffer.shape, buffer.dtype, cast("Device", buffer.device))
    placeholder._base = buffer
    return placeholder
