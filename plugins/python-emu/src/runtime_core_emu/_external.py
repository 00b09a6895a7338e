"""Calls of C functions, through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from runtime_core import CompileError, ir


def find_function(op: ir.Op) -> Callable[..., Any]:
    """The function of a `call` op, from the libraries that the process has loaded."""
    try:
        function = ctypes.CDLL(None)[str(op.attribute)]
    except AttributeError:
        raise CompileError(
            f"this process has no function {op.attribute}",
            at=op.location,
            hint="load its library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)",
        ) from None
    c_type = np.ctypeslib.as_ctypes_type
    function.argtypes = [c_type(value.dtype) for value in op.operands]
    function.restype = c_type(op.result.dtype) if op.results else None
    return function
