"""Builds OpenCL C, and launches the kernels that are printed from the IR."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import pyopencl as cl

from runtime_core import CompileError, cfamily, ir
from runtime_core.backend import Argument, DiskCache, Program
from runtime_core_opencl._caches import new_kernel
from runtime_core_opencl._dialect import OpenClC, buffer_positions, passes_by_value
from runtime_core_opencl._platforms import Traits
from runtime_core_opencl._queue import Queue


class Compiler:
    def __init__(self, context: Any, queue: Queue, traits: Traits) -> None:
        self._context, self._queue, self._traits = context, queue, traits
        self.device = device = context.devices[0]
        # Silence the compiler's warnings, which pyopencl would turn into Python
        # warnings.
        self._options = ["-w"]
        if traits.rounds_division:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        versions = device.platform.version, device.version, device.driver_version
        self._cache = DiskCache(repr((device.name, versions, self._options)))

    def build(self, text: str, *options: str) -> Any:
        """Build a `cl.Program`. A failure raises `CompileError` with the log."""
        self._queue.check()
        try:
            program: Any = cl.Program(self._context, text)
            return program.build([*self._options, *options], cache_dir=False)
        except cl.Error as error:
            raise CompileError(f"the OpenCL compiler failed: {error}") from None

    def compile(self, kernel: ir.Kernel) -> Program:
        self._queue.check()
        source = self.to_source(kernel)
        function = self.load(self._cached(source.text), source.name, source.block)
        by_value = passes_by_value(kernel.params, self._traits)
        return PrintedProgram(
            self._queue, function, kernel.params, source.block, by_value
        )

    def to_source(self, kernel: ir.Kernel) -> cfamily.Source:
        return cfamily.to_source(kernel, OpenClC(self._traits))

    def load(self, program: Any, name: str, block: ir.Dim3) -> Any:
        """Return the `cl.Kernel` of this name, checking that it can run the block."""
        try:
            function = new_kernel(program, name)
        except cl.Error as error:
            raise self._queue.explain(error) from error
        info, (x, y, z) = cl.kernel_work_group_info, block
        most = function.get_work_group_info(info.WORK_GROUP_SIZE, self.device)
        sides = tuple(self.device.max_work_item_sizes[:3])
        if x * y * z > most or any(a > b for a, b in zip(block, sides, strict=True)):
            raise CompileError(
                f"the driver cannot run {name} with the block {block}",
                hint=f"use at most {most} threads, and at most {sides} along the axes",
            )
        return function

    def _cached(self, text: str) -> Any:
        built = []

        def build() -> bytes:
            built.append(self.build(text))
            return bytes(built[0].get_info(cl.program_info.BINARIES)[0])

        binary = self._cache.get(text, build)
        if not built:
            # A driver may refuse a cached binary even if its version is unchanged. The
            # text is then built again.
            with suppress(cl.Error):
                program = cl.Program(self._context, [self.device], [binary])
                return program.build(self._options)
            build()
        return built[0]


class PrintedProgram(Program):
    def __init__(
        self,
        queue: Queue,
        function: Any,
        params: Sequence[ir.Param],
        block: ir.Dim3,
        by_value: bool,
    ) -> None:
        self._queue, self._function, self._by_value = queue, function, by_value
        self._block = block
        queue.keep_for(self, function)
        self._buffers = list(enumerate(buffer_positions(params)))
        self._pack = cfamily.argument_packer(params, attrgetter("offset"))

    def launch(self, grid: ir.Dim3, args: tuple[Argument, ...], /) -> None:
        self._queue.submit(self._enqueue, grid, args)

    def _enqueue(self, queue: Any, grid: ir.Dim3, args: tuple[Any, ...]) -> Any:
        function, block = self._function, self._block
        for number, position in self._buffers:
            function.set_arg(number, args[position].handle)
        words: Any = self._pack(args)
        if not self._by_value:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            words = cl.Buffer(queue.context, flags, hostbuf=words)
        if args:
            function.set_arg(len(self._buffers), words)
        threads = grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]
        return cl.enqueue_nd_range_kernel(queue, function, threads, block)
