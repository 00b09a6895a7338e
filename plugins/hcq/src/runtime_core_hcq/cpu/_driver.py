"""The driver of the `cpu` device. A memory handle is an address."""

from __future__ import annotations

import atexit
import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from runtime_core import CompileError, DeviceLost, ir
from runtime_core.backend import (
    HOST,
    Capabilities,
    DiskCache,
    Program,
    SourceModule,
    View,
)
from runtime_core_hcq._driver import QueueDriver
from runtime_core_hcq.cpu import _llvm, _processor
from runtime_core_hcq.cpu._host import usable_cores, usable_memory_nbytes
from runtime_core_hcq.cpu._packets import CpuProgram, CpuTimeline, PacketQueue
from runtime_core_hcq.cpu._source import LlvmSource
from runtime_core_hcq.cpu._target import Target
from runtime_core_hcq.cpu.codegen import ENTRY, Generated, generate

# An upload behind queued work is staged up to this size. A larger one waits instead,
# so that a full queue cannot hold gigabytes.
_MAX_STAGED_NBYTES = 256 << 10
_CACHE_HEADER = struct.Struct("<Q?")

_drivers: list[CpuDriver] = []


@cache
def _start_pool() -> int:
    threads = usable_cores()
    _processor.start(threads, DeviceLost)
    atexit.register(_processor.stop, _drivers)
    return threads


class CpuDriver(QueueDriver):
    """One queue of the native command processor, and a compiler for one target."""

    def __init__(self, target: Target) -> None:
        threads = _start_pool()
        timeline = CpuTimeline()
        self._queue = timeline.queue
        super().__init__(timeline)
        self._target = target
        self._cache = DiskCache(
            f"LLVM {_llvm.VERSION} {target} {target.triple}", [Path(__file__).parent]
        )
        self.capabilities = Capabilities(
            description=f"{target.cpu}, {target.name}, {threads} threads",
            memory_nbytes=usable_memory_nbytes(),
            subgroup_size=target.width,
            # Groups are iterations of a native loop, so small ones cost nothing.
            preferred_block_size=target.width,
            max_shared_nbytes=256 << 10,
            max_local_nbytes=32 << 10,
            source_language="LLVM IR",
            dlpack_device=HOST,
            external_calls=True,
            native=frozenset({"faults", "tables", "views"}),
        )
        _drivers.append(self)

    def compute_queue(self, slots: Sequence[ir.DType | None]) -> PacketQueue:
        return PacketQueue.for_table(self._queue, slots)

    def allocate(self, nbytes: int) -> int:
        return _processor.allocate(nbytes)

    def free(self, handle: int, nbytes: int) -> None:
        _processor.release(handle, nbytes)

    def address(self, handle: int) -> int:
        return handle

    def adopt(self, address: int, nbytes: int) -> int:
        return address

    def copy_in(self, dst: View, data: memoryview) -> None:
        busy = self.timeline.value() != self.timeline.promised()
        if busy and dst.nbytes <= _MAX_STAGED_NBYTES:
            queue = self.compute_queue(())
            queue.upload(dst, data)
            queue.finish()(())
        else:
            self._queue.drain()
            _processor.memory(dst.handle + dst.offset, dst.nbytes)[:] = data

    def copy_out(self, data: memoryview, src: View) -> None:
        self._queue.drain()
        self.peek(data, src)

    def peek(self, data: memoryview, src: View) -> None:
        data[:] = _processor.memory(src.handle + src.offset, src.nbytes)

    def wait(self) -> None:
        self._queue.drain()

    def compile(self, kernel: ir.Kernel) -> Program:
        for op in kernel.body.walk():
            if op.code == "call" and not hasattr(ctypes.CDLL(None), str(op.attribute)):
                raise CompileError(
                    f"this process has no function {op.attribute}",
                    at=op.location,
                    hint="load its library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)",
                )
        make = partial(generate, kernel, self._target)
        return self._load(ir.digest(kernel), make, kernel.params)

    def compile_source(self, text: str, name: str) -> SourceModule:
        return LlvmSource(text, name, self._target.architecture, self._load)

    def _load(
        self, key: str, make: Callable[[], Generated], params: Sequence[ir.Param]
    ) -> Program:
        def build() -> bytes:
            generated = make()
            if generated.scratch_nbytes > _processor.SCRATCH_NBYTES:
                raise CompileError(
                    f"a group needs {generated.scratch_nbytes} bytes for its arrays "
                    f"and variables, and the limit is {_processor.SCRATCH_NBYTES}",
                    hint="use a smaller block, or smaller local arrays",
                )
            header = _CACHE_HEADER.pack(generated.cost_ns, generated.scratch_nbytes > 0)
            return header + _llvm.to_object(generated.text, self._target)

        entry = self._cache.get(key, build)
        function = _llvm.load(entry[_CACHE_HEADER.size :], ENTRY)
        record = _processor.load_program(function, *_CACHE_HEADER.unpack_from(entry))
        return CpuProgram(self._queue, record, params)
