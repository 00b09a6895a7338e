"""Turning what a user uploads into a NumPy array of a supported dtype."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_core._base._caller import caller
from runtime_core._base._errors import ArgumentError, CaptureError, Error
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._commands._recording import thread
from runtime_core._device import _dlpack
from runtime_core._device._buffer import BufferBase
from runtime_core.dtypes import DType, as_dtype


@keeping_subnormals
def host_array(data: Any, dtype: DType | None) -> NDArray[Any]:
    """`data` as a C-contiguous array of a supported dtype, copied only if needed."""
    try:
        array = _as_numpy(data)
        _require_numbers(array)
        if dtype is None:
            dtype = as_dtype(array.dtype)
        # NumPy checks the range of Python's integers, but wraps those of an array.
        is_python = isinstance(data, int | float | list | tuple | range)
        return np.asarray(data if is_python else array, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, Error):
            raise
        raise ArgumentError(
            f"cannot make an array of {'numbers' if dtype is None else dtype}: {error}",
            hint="pass real numbers that fit the dtype, in rows of equal length",
        ) from None


def is_foreign_array(data: object) -> bool:
    """Whether this is an array of a library other than NumPy."""
    kind = type(data)
    # NumPy's scalars have `__dlpack__` too, from NumPy 2.6.
    is_known = issubclass(kind, np.ndarray | np.generic | BufferBase)
    return not is_known and hasattr(kind, "__dlpack__")


def _as_numpy(data: Any) -> NDArray[Any]:
    if not is_foreign_array(data):
        return np.asarray(data)
    if thread.recorder:
        raise CaptureError(
            f"a {type(data).__name__} cannot be uploaded in a jitted function: if it "
            "changed, a replay would still upload the stale contents",
            at=caller(),
            hint="upload it outside, or share it with rc.from_dlpack, and pass the "
            "buffer in",
        )
    if hasattr(data, "__array__"):
        # This fails for a dtype that NumPy lacks, such as bfloat16. DLPack has those.
        with suppress(TypeError):
            return np.asarray(data)
    return _dlpack.read(data)


def _require_numbers(array: NDArray[Any]) -> None:
    """Refuse what NumPy would silently convert: None, text and complex numbers."""
    if array.dtype.kind in "cmMSUT":
        raise TypeError(f"{array.dtype} does not hold real numbers")
    if array.dtype.kind == "O":
        for item in array.flat:
            if item is None or isinstance(item, str | bytes):
                raise TypeError(f"{item!r} is not a number")
