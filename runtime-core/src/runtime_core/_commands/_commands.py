"""Launch, Copy, Fill and HostCall: the one path for all work.

Whoever makes a command has validated it. `submit` then runs it or records it. No
command is ever changed, but a frozen one would take twice as long to make.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from runtime_core import ir
from runtime_core._base._cached import cached_property
from runtime_core._base._errors import DeviceLost
from runtime_core._base._float_mode import keeping_subnormals
from runtime_core._commands._hook import hook
from runtime_core._commands._recording import thread
from runtime_core._device._memory import Storage
from runtime_core._symbolic import Size
from runtime_core.backend import Driver, Program
from runtime_core.backend._graph import copy_through_host

if TYPE_CHECKING:
    from runtime_core._api._buffer import Buffer
    from runtime_core._api._device import Device

# A buffer, whether the command may read it, and whether it may write it.
Use: TypeAlias = "tuple[Buffer, bool, bool]"


@dataclass(frozen=True, eq=False)
class CompiledKernel:
    """A kernel on one device, for one signature and block.

    Attributes:
        hold: Keeps the program for work that is still queued when this is dropped.
        params: Without the record, which follows them if `has_record`.
        source: The IR as written, before `over` and any lowering. None for native
            source.
        over_rank: The rank of the shape, if it is launched through `over`.
        joins_rows: Whether `over` has added a version for short rows.
    """

    name: str
    device: Device
    hold: Storage
    block: ir.Dim3
    params: tuple[ir.Param, ...]
    access: ir.Access
    has_record: bool
    prints: bool = False
    source: ir.Kernel | None = None
    over_rank: int | None = None
    joins_rows: bool = False

    @cached_property
    def program(self) -> Program:
        program: Program = self.hold.block.owner
        return program

    @cached_property
    def launch(self) -> Callable[..., None]:
        """The program's `launch`, in the float mode that kernels need."""
        launch = self.program.launch
        is_safe = self.device._driver.ignores_float_mode
        return launch if is_safe else keeping_subnormals(launch)


@dataclass(eq=False, slots=True)
class Launch:
    """Run a kernel. `args` has a buffer or a number for each parameter."""

    kernel: CompiledKernel
    grid: tuple[Size, ...]
    args: tuple[Any, ...]

    def uses(self) -> Iterator[Use]:
        reads, writes = self.kernel.access
        for i, param in enumerate(self.kernel.params):
            if isinstance(param, ir.Array):
                yield self.args[i], i in reads, i in writes

    def run(self) -> None:
        kernel = self.kernel
        grid: Any = self.grid
        if all(grid):
            args = [
                arg._view if isinstance(param, ir.Array) else arg
                for param, arg in zip(kernel.params, self.args, strict=True)
            ]
            if kernel.has_record:
                args.append(kernel.device._faults.view())
            kernel.launch(grid, tuple(args))


@dataclass(eq=False, slots=True)
class Copy:
    """Copy between buffers of one size, which may overlap or be on two devices.

    Attributes:
        is_upload: Whether `src` is a recording's own copy of host data.
    """

    dst: Buffer
    src: Buffer
    is_upload: bool = False

    def uses(self) -> Iterator[Use]:
        yield self.dst, False, True
        yield self.src, True, False

    def run(self) -> None:
        dst, src = self.dst._view, self.src._view
        to, source = self.dst.device, self.src.device
        if not dst.nbytes:
            return
        if to is source:
            to._driver.copy(dst, src)
            return
        # The source's marker must have been reached by the time that the data arrives.
        is_expected = _are_related(source._driver, to._driver)
        if is_expected:
            source._faults.expect_glance()
        if not source._driver.transfer(to._driver, dst, src):
            source.synchronize()
            self.src._raise_faults()
            copy_through_host(to._driver, dst, source._driver, src)
            return
        if not is_expected and source._faults.marker is None:
            source._faults.expect_glance()
            source._driver.wait()
        to._faults.follow([source._faults])


def _are_related(source: Driver, target: Driver) -> bool:
    """Whether a direct copy is to be expected. Only trying it tells for certain."""
    if type(source) is type(target):
        return type(source).transfer is not Driver.transfer
    runner = source.graph_runner
    return bool(runner and runner is target.graph_runner and runner.takes_transfers)


@dataclass(eq=False, slots=True)
class Fill:
    """Set every element of a buffer to the bytes of `pattern`."""

    dst: Buffer
    pattern: bytes

    def uses(self) -> Iterator[Use]:
        yield self.dst, False, True

    def run(self) -> None:
        if self.dst._view.nbytes:
            self.dst.device._driver.fill(self.dst._view, self.pattern)


@dataclass(eq=False, slots=True)
class HostCall:
    """Call Python. `buffers` are among `args`, and arrive as NumPy arrays.

    Attributes:
        buffers: Their positions in `args`.
        writes: The positions of those that the function may change.
    """

    function: Callable[..., object]
    args: tuple[Any, ...]
    buffers: Sequence[int]
    writes: Sequence[int]

    def uses(self) -> Iterator[Use]:
        for i in self.buffers:
            yield self.args[i], True, i in self.writes

    def run(self) -> None:
        if not self.buffers:
            # No read will wait for a device, yet a pending fault must stop the call.
            from runtime_core._api._discovery import open_devices

            for device in open_devices():
                if device._faults.own.issuer.record:
                    with suppress(DeviceLost):  # this step may have no part in that one
                        device.synchronize()
        args, arrays = list(self.args), {}
        for i in self.buffers:
            buffer = self.args[i]
            # A buffer that is passed twice is one array, as it is one memory.
            key = (buffer._start, buffer.dtype, buffer.shape)
            if key not in arrays:
                arrays[key] = buffer.numpy()
                arrays[key].flags.writeable = False
            args[i] = arrays[key]
        for i in self.writes:
            args[i].flags.writeable = True
        self.function(*args)
        for i in self.writes:
            self.args[i].copy_from(args[i])


Command: TypeAlias = Launch | Copy | Fill | HostCall


def submit(command: Command) -> None:
    """Run a command, or record it if this thread is recording."""
    for buffer, _, writes in command.uses():
        buffer._ensure_usable(writes)
    if recorder := thread.recorder:
        recorder.add(command)
        return
    if type(command) is not HostCall:
        for buffer, reads, writes in command.uses():
            buffer._use(reads, writes)
    if timer := hook.timer:
        timer.run(command)
    else:
        command.run()
