"""Kernels written in OpenCL C. `docs/devices/opencl.md` says how to call them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from runtime_core import ArgumentError, CompileError, ir
from runtime_core.backend import (
    Argument,
    Program,
    SourceModule,
    View,
    check_source_name,
    check_source_text,
    check_source_types,
)
from runtime_core_opencl._compiler import Compiler
from runtime_core_opencl._queue import Queue

_C_NAMES = {
    "bool": "uchar",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
    "float16": "half",
    "float32": "float",
    "float64": "double",
}


def _c_name(param: ir.Param) -> str:
    """Return an argument's type in OpenCL C. Floats that it lacks go as bits."""
    name = _C_NAMES.get(param.dtype.name) or _C_NAMES[f"uint{8 * param.dtype.itemsize}"]
    return name + "*" * isinstance(param, ir.Array)


def _fits(declared: str, given: str) -> bool:
    if declared.removesuffix("*") in _C_NAMES.values():
        return given == declared
    # A pointer to vectors, structs or a typedef takes any buffer.
    return given.endswith("*") and declared.endswith("*")


class OpenClSource(SourceModule):
    def __init__(self, compiler: Compiler, queue: Queue, text: str, name: str) -> None:
        check_source_text(text, "OpenCL C")
        # A binary does not record the types of parameters, so the program is never
        # cached.
        self._program = compiler.build(text, "-cl-kernel-arg-info")
        names = self._program.get_info(cl.program_info.KERNEL_NAMES).split(";")
        check_source_name(name, [each for each in names if each], "OpenCL C")
        self._compiler, self._queue, self._name = compiler, queue, name
        queue.keep_for(self, self._program)
        function, info = (
            compiler.load(self._program, name, (1, 1, 1)),
            cl.kernel_arg_info,
        )
        self._types = []
        for i in range(function.num_args):
            space = function.get_arg_info(i, info.ADDRESS_QUALIFIER)
            if space == cl.kernel_arg_address_qualifier.LOCAL:
                raise CompileError(
                    f"parameter {i} of {name} points to local memory",
                    hint="remove the parameter, and declare the local array inside the "
                    "kernel",
                )
            written = str(function.get_arg_info(i, info.TYPE_NAME))
            self._types.append(written.replace("unsigned ", "u").replace(" ", ""))

    def specialize(self, params: Sequence[ir.Param], block: ir.Dim3) -> Program:
        given = [_c_name(param) for param in params]
        check_source_types(self._name, self._types, given, _fits)
        self._queue.check()
        device = self._compiler.device
        function = self._compiler.load(self._program, self._name, block)
        info = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
        required = tuple(function.get_work_group_info(info, device))
        if any(required) and required != block:
            raise ArgumentError(
                f"{self._name} needs the block {required}, not {block}",
                hint="launch it with that block, or change its reqd_work_group_size",
            )
        return SourceProgram(self._queue, function, params, block)


class SourceProgram(Program):
    """A kernel written in OpenCL C.

    OpenCL cannot pass a pointer into the middle of an allocation. So a view with an
    offset is copied to a temporary buffer before the launch, and back after it.
    Sub-buffers cannot replace that, as they need a wide alignment and must not overlap.
    """

    def __init__(
        self, queue: Queue, function: Any, params: Sequence[ir.Param], block: ir.Dim3
    ) -> None:
        self._queue, self._function = queue, function
        self._params, self._block = params, block
        queue.keep_for(self, function)

    def launch(self, grid: ir.Dim3, args: tuple[Argument, ...], /) -> None:
        views = {arg[:3] for arg in args if isinstance(arg, View) and arg.nbytes}
        for a, b in itertools.permutations(views, 2):
            if a[0] is b[0] and b[1] and a[1] <= b[1] < a[1] + a[2]:
                raise ArgumentError(
                    "the buffers of a kernel in OpenCL C overlap in part",
                    hint="pass the whole buffer once, with offsets as scalars",
                )
        self._queue.submit(self._enqueue, grid, args, [v for v in views if v[1]])

    def _enqueue(
        self, queue: Any, grid: ir.Dim3, args: tuple[Argument, ...], moved: list[Any]
    ) -> Any:
        flags = cl.mem_flags.READ_WRITE
        copies = {view: cl.Buffer(queue.context, flags, view[2]) for view in moved}
        for (handle, offset, nbytes), copy in copies.items():
            cl.enqueue_copy(queue, copy, handle, byte_count=nbytes, src_offset=offset)
        for i, (param, arg) in enumerate(zip(self._params, args, strict=True)):
            if isinstance(arg, View):
                self._function.set_arg(i, copies.get(arg[:3], arg.handle))
            else:
                with np.errstate(over="ignore"):
                    self._function.set_arg(i, np.array(arg, param.dtype).tobytes())
        event = cl.enqueue_nd_range_kernel(
            queue, self._function, grid, self._block, g_times_l=True
        )
        for (handle, offset, nbytes), copy in copies.items():
            event = cl.enqueue_copy(
                queue, handle, copy, byte_count=nbytes, dst_offset=offset
            )
        return event
