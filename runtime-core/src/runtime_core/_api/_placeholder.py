"""Buffers that a schedule names before they have memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from runtime_core._api._buffer import Buffer, DeviceArray
from runtime_core._api._discovery import find_device
from runtime_core._base._errors import ArgumentError
from runtime_core._device._shapes import (
    Shape,
    as_lengths,
    as_shape,
    check_empty,
    indexed,
    reinterpreted,
    reshaped,
)
from runtime_core.dtypes import DType, as_dtype

if TYPE_CHECKING:
    from runtime_core._api._device import Device

# A method of `Buffer` that gives a view, and its argument.
Step: TypeAlias = tuple[Callable[[Buffer, Any], Buffer], Any]


class Placeholder(DeviceArray):
    """Stands for a buffer in a schedule. It never holds memory itself.

    Each run takes its buffer from `values`, or allocates one at its first write. Its
    views are those of a `Buffer`, and may depend on `Var`s, as its shape may.

    Args:
        device: By default, `rc.device()`.
        name: For messages.
    """

    __slots__ = ("_base", "_device", "_dtype", "_name", "_shape", "_steps")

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
        self._device, self._name = find_device(device), str(name)
        # A view is made again in each run, by taking these steps from its base.
        self._base: Placeholder | Buffer | None = None
        self._steps: tuple[Step, ...] = ()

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
        return self._view(reshaped(self._shape, wanted), (Buffer.reshape, wanted))

    def view(self, dtype: Any) -> Placeholder:
        """The same bytes as another dtype. The last axis makes up for the width."""
        dtype = as_dtype(dtype)
        shape = reinterpreted(self._shape, self._dtype, dtype)
        return self._view(shape, (Buffer.view, dtype), dtype)

    def __getitem__(self, key: Any) -> Placeholder:
        """A view, by leading indices and at most one slice after them."""
        return self._view(indexed(self._shape, key)[1], (Buffer.__getitem__, key))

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
            text = f"{'a view of ' * bool(self._steps)}{self._name}: {text}"
        return f"Placeholder({text})"

    def _view(self, shape: Shape, step: Step, dtype: Any = None) -> Placeholder:
        dtype = self._dtype if dtype is None else dtype
        view = Placeholder(shape, dtype, self._device, name=self._name)
        view._base = self if self._base is None else self._base
        view._steps = (*self._steps, step)
        return view


def placeholder_for(buffer: Buffer) -> Placeholder:
    """Stands for a buffer that exists, so that its views can wait for variables."""
    placeholder = Placeholder(buffer.shape, buffer.dtype, buffer.device)
    placeholder._base = buffer
    return placeholder
