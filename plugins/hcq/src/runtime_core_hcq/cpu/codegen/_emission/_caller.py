"""Writes the entry function for a kernel that the user wrote in LLVM IR."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from runtime_core import ir
from runtime_core_hcq.cpu.codegen._analysis._cost import Cost
from runtime_core_hcq.cpu.codegen._emission._entry import Entry, Generated, finish
from runtime_core_hcq.cpu.codegen._emission._function import Function, i32
from runtime_core_hcq.cpu.codegen._emission._lanes import register_type


def source_type(param: ir.Param) -> str:
    """The LLVM type in which a user's function receives a parameter."""
    if isinstance(param, ir.Array):
        return "ptr"
    return "float" if param.dtype in ir.SMALL_FLOATS else register_type(param.dtype)


def generate_caller(
    text: str, name: str, params: Sequence[ir.Param], block: ir.Dim3
) -> Generated:
    """Add an entry function to `text`, which calls `name` once for each thread."""
    f = Function()
    received = [
        ir.Value(np.dtype(np.float32))
        if isinstance(param, ir.Value) and param.dtype in ir.SMALL_FLOATS
        else param
        for param in params
    ]
    entry = Entry(f, received)
    args = [
        entry.buffers[param].start
        if isinstance(param, ir.Array)
        else entry.scalars[param]
        for param in received
    ]
    position = f.variable("[12 x i32]")
    with entry.each_group() as group, ExitStack() as loops:
        z, y, x = (loops.enter_context(f.count(i32(0), i32(n))) for n in block[::-1])
        local = [x, y, z]
        overall = [
            f.binary("add", f.binary("mul", group[axis], block[axis]), local[axis])
            for axis in range(3)
        ]
        for i, value in enumerate([*overall, *local, *group, *entry.num_groups]):
            f.store(value, f.offset("i32", position, i32(i)))
        f.do(f'call void @"{name}"({", ".join(map(str, [*args, position]))})')
    own = finish(f, Cost())
    # Our declarations are left out, because the user's text may declare the same
    # intrinsics. LLVM declares any that are missing.
    lines = [line for line in own.text.splitlines() if not line.startswith("declare ")]
    return own._replace(text="\n".join([text, *lines]))
