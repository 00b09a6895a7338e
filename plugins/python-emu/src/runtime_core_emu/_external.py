"""Calls of C functions, through ctypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime_core import ir
from runtime_core.backend import find_function


def typed_function(op: ir.Op) -> Any:
    """Return the C function of a `call` op, with its ctypes signature set."""
    function = find_function(op)
    c_type = np.ctypeslib.as_ctypes_type
    function.argtypes = [c_type(value.dtype) for value in op.operands]
    function.restype = c_type(op.result.dtype) if op.results else None
    return function
