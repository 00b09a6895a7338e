"""One value with a part on each of several devices."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_core._api._array import DeviceArray
from runtime_core._api._buffer import Buffer
from runtime_core._api._device import Device
from runtime_core._api._discovery import find_device
from runtime_core._api._host_data import host_array
from runtime_core._base._errors import ArgumentError
from runtime_core._launch._shards import PerDevice, ShardedBase
from runtime_core._symbolic import Var
from runtime_core.dtypes import DType, as_dtype


class _Axis(int):
    """Not a plain int, so that it selects a capture and is not a parameter."""


@dataclass(frozen=True, eq=False)
class Sharded(ShardedBase, DeviceArray):
    """Buffers on different devices that make up one array.

    A kernel that is given one runs on each device, with that device's part. Under
    `rc.jit` it is one argument, of which each part is swapped in.

    Attributes:
        axis: Along which the parts follow each other. None if each is a replica.
    """

    parts: tuple[Buffer, ...]
    axis: int | None

    def __init__(self, parts: Iterable[Buffer], axis: int | None = 0) -> None:
        parts = tuple(parts)
        if not parts or not all(isinstance(part, Buffer) for part in parts):
            raise ArgumentError(
                "the parts of a sharded buffer must be one or more buffers",
                hint="to divide an array, use rc.split or rc.replicate",
            )
        axis = None if axis is None else as_axis(axis, len(parts[0].shape))
        _require_distinct([part.device for part in parts])
        for part in parts:
            fixed = [
                [n for i, n in enumerate(each.shape) if i != axis and type(n) is int]
                for each in (part, parts[0])
            ]
            is_alike = (part.dtype, len(part.shape)) == (
                parts[0].dtype,
                len(parts[0].shape),
            )
            if not is_alike or fixed[0] != fixed[1]:
                raise ArgumentError(
                    f"{parts[0]!r} and {part!r} cannot be parts of one array",
                    hint="give them one dtype, and one shape but for `axis`",
                )
        object.__setattr__(self, "parts", parts)
        object.__setattr__(self, "axis", axis)

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(part.device for part in self.parts)

    @property
    def dtype(self) -> DType:
        return self.parts[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the whole array."""
        shape = list(self.parts[0].shape)
        if self.axis is not None:
            shape[self.axis] = sum(part.shape[self.axis] for part in self.parts)
        return tuple(shape)

    @property
    def index(self) -> PerDevice:
        """Each part's number, as a kernel argument."""
        return PerDevice(range(len(self.parts)))

    @property
    def offset(self) -> PerDevice:
        """Where each part starts along `axis`, as a kernel argument."""
        axis = self.axis
        lengths = (0 if axis is None else part.shape[axis] for part in self.parts[:-1])
        return PerDevice(itertools.accumulate(lengths, initial=0))

    def empty_like(self, dtype: Any = None) -> Sharded:
        """New parts of the same shapes, on the same devices."""
        dtype = self.dtype if dtype is None else dtype
        return Sharded((p.device.empty(p.shape, dtype) for p in self.parts), self.axis)

    def numpy(self) -> NDArray[Any]:
        """Wait for every device, and return the whole array; of replicas, the first."""
        if self.axis is not None:
            return np.concatenate([part.numpy() for part in self.parts], self.axis)
        for device in self.devices[1:]:
            device.synchronize()
        return self.parts[0].numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError(
                "the parts of a sharded buffer are not one memory",
                hint="leave out copy=False",
            )
        return np.asarray(self.numpy(), dtype)


def as_axis(axis: Any, rank: int) -> int:
    """From 0 up."""
    if isinstance(axis, Var):
        axis._refuse("an axis")
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise ArgumentError(
            f"an array of {rank} axes cannot be split along the axis {axis!r}",
            hint="give one of its axes, or replicate it",
        )
    return _Axis(operator.index(axis) % rank)


def _require_distinct(devices: Sequence[Device]) -> None:
    if not devices or len(set(devices)) < len(devices):
        raise ArgumentError(
            f"each part needs a device of its own, not {[d.name for d in devices]}",
            hint='name different devices, such as "cpu:0" and "cpu:1"',
        )


def _find_devices(specs: Any) -> list[Device]:
    is_list = isinstance(specs, Iterable) and not isinstance(specs, str)
    devices = list(map(find_device, specs if is_list else [specs]))
    _require_distinct(devices)
    return devices


def _on_host(array_like: Any, dtype: Any) -> NDArray[Any]:
    return host_array(array_like, None if dtype is None else as_dtype(dtype))


def split(
    array_like: Any, devices: Iterable[Device | str], axis: int = 0, dtype: Any = None
) -> Sharded:
    """A copy of an array, divided as by `np.array_split`."""
    found, array = _find_devices(devices), _on_host(array_like, dtype)
    pieces = np.array_split(array, len(found), as_axis(axis, array.ndim))
    return Sharded(
        (d.array(piece) for d, piece in zip(found, pieces, strict=True)), axis
    )


def replicate(
    array_like: Any, devices: Iterable[Device | str], dtype: Any = None
) -> Sharded:
    """A copy of an array, or of a buffer, on each device."""
    return Sharded((d.array(array_like, dtype) for d in _find_devices(devices)), None)
