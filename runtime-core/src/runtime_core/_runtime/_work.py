"""Timed work, as profiles and the debug log get it.

Issuing it costs the same for any number of commands: what they touched in this replay
is worked out from the table only when somebody asks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime_core import ir
from runtime_core._dtypes import DType
from runtime_core._runtime._commands import Command, Compiled, Copy, Fill, Launch
from runtime_core.backend import Operand, Slot, Timing, View

if TYPE_CHECKING:
    from runtime_core._runtime._device import Device


class Use(NamedTuple):
    """A buffer of a command."""

    device: Device
    dtype: DType
    operand: Operand
    reads: bool
    writes: bool


class Task(NamedTuple):
    """What is the same in each run of a command.

    Attributes:
        devices: For a copy, the source comes first. A host call has none.
    """

    name: str
    kind: str
    devices: tuple[Device, ...]
    uses: tuple[Use, ...]
    grid: tuple[int | Slot, ...] = ()


def launch_task(kernel: Compiled, node: Any) -> Task:
    """The task of a `LaunchNode` of this kernel."""
    device, (reads, writes) = kernel.device, kernel.access
    uses = (
        Use(device, param.dtype, node.args[i], i in reads, i in writes)
        for i, param in enumerate(kernel.params)
        if isinstance(param, ir.Array)
    )
    return Task(kernel.name, "kernel", (device,), tuple(uses), node.grid)


def task_of(command: Command, node: Any) -> Task:
    """The task of a command and its node, or of anything with the node's operands."""
    if isinstance(command, Launch):
        return launch_task(command.kernel, node)
    assert isinstance(command, Copy | Fill)
    dst = Use(command.dst.device, command.dst.dtype, node.dst, False, True)
    if isinstance(command, Fill):
        return Task("fill", "fill", (dst.device,), (dst,))
    src = Use(command.src.device, command.src.dtype, node.src, True, False)
    return Task("copy", "copy", (src.device, dst.device), (dst, src))


def _locate(device: Device, view: View) -> View:
    """The same bytes, with a handle that only tells what overlaps."""
    handle, start = view.handle, view.offset
    if space := device.capabilities.dlpack_device:
        return View(space, device._driver.address(handle) + start, *view[2:])
    space = id(device), handle if type(handle) is int else id(handle)
    return View(space, start, *view[2:])


class Origin(NamedTuple):
    """Where commands are in a capture.

    Attributes:
        first: The number of the first in `explain()`.
        unlogged: The numbers of those that stay out of the debug log.
    """

    graph: str
    first: int
    unlogged: Sequence[range]

    def is_logged(self, place: int) -> bool:
        """Whether the command that is `place` after the first is."""
        return not any(self.first + place in numbers for numbers in self.unlogged)


class Tasks:
    """Commands that are issued as one."""

    def __init__(self, tasks: Iterable[Task], origin: Origin | None = None) -> None:
        self.origin = origin
        self._bases: dict[int, Device] = {}
        self.items = [t._replace(uses=tuple(map(self._place, t.uses))) for t in tasks]
        self.devices = {d._driver: d for task in self.items for d in task.devices}

    def locate(self, table: Sequence[Any]) -> list[Any]:
        """The table for the tasks' operands."""
        located = [None if type(value) is View else value for value in table]
        for position, device in self._bases.items():
            located[position] = _locate(device, table[position])
        return located

    def _place(self, use: Use) -> Use:
        base = use.operand.base
        if isinstance(base, Slot):
            self._bases[base.position] = use.device
            return use
        operand = use.operand._replace(base=_locate(use.device, base))
        return use._replace(operand=operand)


class Done(NamedTuple):
    """One command as it ran.

    Attributes:
        place: Its position among the tasks that were issued with it.
        views: One for each of the task's uses. A handle only names an address space.
        times: On each device that took part, or on None for the host, in the order of
            the data: the queue, and the start and end on that device's clock.
    """

    task: Task
    place: int
    views: list[View]
    times: list[tuple[Device | None, str, float, float]]

    @property
    def nbytes(self) -> int:
        """What a copy or a fill writes, or the buffers that a kernel touches."""
        if self.task.kind == "host call":
            return 0
        if self.task.kind == "copy":
            return self.views[0].nbytes
        pairs = zip(self.task.uses, self.views, strict=True)
        touched = {view[:3] for use, view in pairs if use.reads or use.writes}
        return sum(nbytes for _, _, nbytes in touched)

    @property
    def shapes(self) -> tuple[str, ...]:
        pairs = zip(self.task.uses, self.views, strict=True)
        return tuple(_spell(use.dtype, view.shape) for use, view in pairs)


@cache
def _name(dtype: DType) -> str:
    return dtype.name  # NumPy works it out each time


def _spell(dtype: DType, shape: Sequence[int]) -> str:
    return f"{_name(dtype)}{list(shape)}"


class Work:
    """One run of some tasks, which may not have ended."""

    def __init__(
        self, tasks: Tasks, table: Sequence[Any], read: Callable[[], Iterable[Timing]]
    ) -> None:
        self.tasks, self._table = tasks, table
        self._read = read

    def wait(self) -> list[Timing]:
        """Block until it has ended, and let go of what the device holds for it."""
        timings = list(self._read())
        self._read = timings.copy
        return timings

    def commands(self) -> Iterator[Done]:
        """Wait, and give those that had anything to do, in order."""
        tasks, table = self.tasks, self._table
        times: dict[int, list[Any]] = {}
        for node, driver, *rest in self.wait():
            times.setdefault(node, []).append((tasks.devices.get(driver), *rest))
        for node, task in enumerate(tasks.items):
            views = [use.operand.resolve(table) for use in task.uses]
            grid = [table[n.position] if type(n) is Slot else n for n in task.grid]
            is_empty = task.kind in ("copy", "fill") and not views[0].nbytes
            if node in times and all(grid) and not is_empty:
                times[node].sort(key=lambda at: at[0] not in task.devices[:1])
                yield Done(task, node, views, times[node])
