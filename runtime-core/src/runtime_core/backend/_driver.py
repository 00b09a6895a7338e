"""The driver: a device's memory, compiler and queue."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from runtime_core import ir
from runtime_core._base._errors import CompileError
from runtime_core.dtypes import as_dtype
from runtime_core.ir._mma import find_mma

if TYPE_CHECKING:
    from runtime_core.backend._graph import GraphRunner

# DLPack's (device type, device id) of ordinary host memory.
HOST = (1, 0)

_STAGING_NBYTES = 16 << 20


class View(NamedTuple):
    """A C-contiguous range of an allocation, aligned only to its element.

    Attributes:
        handle: What `Driver.allocate` or `Driver.adopt` returned.
        offset: In bytes, from the start of the allocation.
    """

    handle: Any
    offset: int
    nbytes: int
    shape: tuple[int, ...]

    def part(self, start: int, nbytes: int) -> View:
        """Up to `nbytes` bytes of this view, from byte `start`."""
        nbytes = min(nbytes, self.nbytes - start)
        return View(self.handle, self.offset + start, nbytes, (nbytes,))


Argument: TypeAlias = View | bool | int | float
# `docs/plugins/interface.md` says what each asks of a driver.
Feature: TypeAlias = Literal["checks", "faults", "print", "tables", "vectors", "views"]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """A device's limits and optional features. The core enforces the limits.

    Attributes:
        description: The hardware, for people.
        memory_nbytes: No larger allocation is attempted. None if unknown.
        preferred_block_size: The block that `kernel.over` uses.
        max_local_nbytes: For the local arrays of one thread.
        max_constant_nbytes: For the tables of one kernel.
        subnormals: Whether float arithmetic keeps subnormals.
        exact_division: Whether float32 division and `sqrt` are correctly rounded.
        atomics64: Whether kernels can use atomics on 64-bit elements.
        source_language: What `compile_source` takes, if anything.
        dlpack_device: DLPack's (type, id), if `address` and `adopt` work.
        external_calls: Whether kernels can call C functions of the device's process.
        native: What `compile` takes as it is. The core expands all else.
        native_mmas: The matrix instructions that `compile` takes, best first. With
            none, the core offers portable ones, and expands them.
        reuse_memory: Whether freed memory may serve another buffer. If not, each
            buffer, a step's temporaries too, gets bytes that `allocate` has just given.
    """

    description: str = ""
    memory_nbytes: int | None = None
    subgroup_size: int = 1
    preferred_block_size: int = 256
    max_block_size: int = 1024
    max_shared_nbytes: int = 32 << 10
    max_local_nbytes: int = 16 << 10
    max_constant_nbytes: int = 64 << 10
    dtypes: Set[ir.DType] = ir.DTYPES
    subnormals: bool = True
    exact_division: bool = True
    atomics64: bool = True
    source_language: str | None = None
    dlpack_device: tuple[int, int] | None = None
    external_calls: bool = False
    native: frozenset[Feature] = frozenset()
    native_mmas: tuple[ir.Mma, ...] = ()
    reuse_memory: bool = True

    @property
    def mmas(self) -> tuple[ir.Mma, ...]:
        """The matrix instructions that kernels can use, best first."""
        return self.native_mmas or tuple(
            mma
            for mma in ir.portable_mmas(self.subgroup_size)
            if mma.dtype in self.dtypes
        )

    def find_mma(
        self,
        dtype: Any,
        accumulator: Any = "float32",
        *,
        shape: Sequence[int] | None = None,
        tf32: bool = False,
    ) -> ir.Mma:
        """The best instruction for these types and, if given, this (m, n, k).

        Args:
            tf32: Whether float32 operands may lose their low 13 bits.

        Raises:
            CompileError: There is none. The hint lists those that there are.
        """
        return find_mma(self.mmas, as_dtype(dtype), as_dtype(accumulator), shape, tf32)


class Program(ABC):
    """A compiled kernel.

    The core drops it only after a `wait` that follows its last launch, so it may unload
    its code when it is collected.
    """

    @abstractmethod
    def launch(self, grid: ir.Dim3, args: tuple[Argument, ...], /) -> None:
        """Queue one run of `grid` groups. No dimension of `grid` is 0.

        `args` has a `View` for each buffer parameter, which may be empty or overlap
        another, and a number for each scalar. Integers are in range. A float may
        still need rounding to float32, but is exact in a smaller type.
        """


class SourceModule(ABC):
    """A kernel written in the device's own language."""

    @abstractmethod
    def specialize(self, params: Sequence[ir.Param], block: ir.Dim3) -> Program:
        """The program for these parameters and this block.

        Raises:
            ArgumentError: The source does not take such parameters.
        """


class Marker(ABC):
    """A place in a driver's queue."""

    @abstractmethod
    def wait(self, timeout_s: float | None) -> bool:
        """Block until all earlier work is done; False if time ran out first."""

    @abstractmethod
    def time_s(self) -> float:
        """When the queue reached the marker, on the device's own clock.

        Called only after `wait` has returned True.
        """

    @abstractmethod
    def peek(self, data: memoryview, src: View) -> None:
        """Copy a few bytes to the host, without waiting for work after the marker.

        Such work may or may not show in them. Called only after `wait` has returned
        True: it is how an event looks for a fault within its time-out.
        """


class _Reached(Marker):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._time_s = time.perf_counter()

    def peek(self, data: memoryview, src: View) -> None:
        self._driver.copy_out(data, src)

    def wait(self, timeout_s: float | None) -> bool:
        return True

    def time_s(self) -> float:
        return self._time_s


class Driver(ABC):
    """One device, as its plugin implements it.

    Launches, copies and fills take effect in the order of the calls, as if on one
    queue, and may finish after the call returns. The core relies on that order to
    reuse memory. The queue's depth must be bounded, by blocking.

    Any thread may call any method. The core has validated all arguments, and passes
    no empty view to a copy or a fill. A blocking call lets Ctrl-C through. Once the
    device has failed for good, or in a forked child that cannot use it, calls raise
    `DeviceLost` with the first cause.

    Attributes:
        graph_runner: Replays batches. None for the core's `SequentialRunner`.
        canonical_name: Set by a plugin that gives one driver for several specs. The
            default is the spec that opened it.
        queues_frees: Whether `free` takes its place in the queue, so that the core
            need not wait first.
        on_reuse: If set, gets the handle of cached memory that is about to serve
            another buffer, and whose contents no longer matter.
        ignores_float_mode: Whether launches and replays keep subnormals even if the
            calling thread flushes them. If not, the core sees to that.
    """

    capabilities: Capabilities = Capabilities()
    graph_runner: type[GraphRunner] | None = None
    canonical_name: str | None = None
    queues_frees: bool = False
    ignores_float_mode: bool = False
    on_reuse: Callable[[Any], None] | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A handle to `nbytes` (at least 1) of memory, aligned to 64 bytes or more.

        Raises:
            MemoryError: The core then empties its cache and tries once more.
        """

    @abstractmethod
    def free(self, handle: Any, nbytes: int) -> None:
        """Release an allocation that no queued work uses."""

    @abstractmethod
    def copy_in(self, dst: View, data: memoryview) -> None:
        """Queue a copy from the host. The caller may change `data` on return."""

    @abstractmethod
    def copy_out(self, data: memoryview, src: View) -> None:
        """Copy to the host after all earlier work, and block until that is done."""

    @abstractmethod
    def compile(self, kernel: ir.Kernel) -> Program:
        """Compile a verified kernel that is within the device's limits.

        Unless "checks" is native, they are already in place, and it has no `assert`.

        Raises:
            CompileError: The device cannot run this kernel.
        """

    @abstractmethod
    def wait(self) -> None:
        """Block until all work that was queued before the call is done."""

    def copy(self, dst: View, src: View) -> None:
        """Queue a copy within the device. The views may overlap, as in `memmove`."""
        staging = memoryview(bytearray(src.nbytes))
        self.copy_out(staging, src)
        self.copy_in(dst, staging)

    def fill(self, dst: View, pattern: bytes) -> None:
        """Queue the repetition over `dst` of an element of 1, 2, 4 or 8 bytes."""
        data = memoryview(pattern * (min(dst.nbytes, _STAGING_NBYTES) // len(pattern)))
        for start in range(0, dst.nbytes, len(data)):
            part = dst.part(start, len(data))
            self.copy_in(part, data[: part.nbytes])

    def transfer(self, target: Driver, dst: View, src: View) -> bool:
        """Queue a direct copy from this device to another, of any plugin.

        The copy takes its place in the order of both queues. False, with nothing
        queued, if there is no direct way: the core then copies through the host.
        """
        return False

    def mark(self) -> Marker:
        """Queue a marker.

        The default waits and reads the host's clock, so its events never time out.
        """
        self.wait()
        return _Reached(self)

    def allocate_record(self, nbytes: int) -> Any:
        """A handle for a fault record, or None to take ordinary memory.

        Kernels rarely write a record, and the host reads it after every wait. The
        handle is never passed to `free`: the core drops it once no work uses it.
        """
        return None

    def should_reopen(self) -> bool:
        """Whether it is lost, and its spec may now open a fresh device. Never waits."""
        return False

    def describe_queues(self) -> Sequence[str]:
        """What each busy queue is doing or waiting for, to explain a time-out."""
        return ()

    def show_code(self, kernel: ir.Kernel) -> str | None:
        """The text that `compile` generates for a kernel, if any, for the debug log."""
        return None

    def compile_source(self, text: str, name: str) -> SourceModule:
        """Compile the kernel `name` from `capabilities.source_language`.

        Raises:
            CompileError: The text is wrong, or has no such kernel.
        """
        raise CompileError(
            "this device has no source language", hint="write the kernel in Python"
        )

    def address(self, handle: Any) -> int:
        """An allocation's address. Needed only with `capabilities.dlpack_device`."""
        raise NotImplementedError

    def dlpack_stream(self) -> int | None:
        """The `stream` that an import passes to `__dlpack__`, if the device has any.

        The producer then orders its work on the array before ours.
        """
        return None

    def adopt(self, address: int, nbytes: int) -> Any:
        """A handle to memory that others own, which the core keeps alive.

        It is never passed to `free`. Needed only with `capabilities.dlpack_device`.
        """
        raise NotImplementedError
