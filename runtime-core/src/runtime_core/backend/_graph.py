"""Batches of recorded commands, and the runners that replay them."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from runtime_core import ir
from runtime_core._base._errors import Error
from runtime_core.backend._driver import Argument, Driver, Marker, Program, View

_STAGING_NBYTES = 64 << 20


class Slot(NamedTuple):
    """A value that varies between replays: its position in the replay's table."""

    position: int


def _resolve(value: Any, table: Sequence[Argument]) -> Any:
    return table[value.position] if type(value) is Slot else value


class Operand(NamedTuple):
    """A view that may vary. It starts `offset + shift` bytes into `base`."""

    base: View | Slot
    offset: int
    shift: int | Slot
    nbytes: int | Slot
    shape: tuple[int | Slot, ...]

    def resolve(self, table: Sequence[Argument]) -> View:
        """The view in one replay."""
        base = _resolve(self.base, table)
        return View(
            base.handle,
            base.offset + self.offset + _resolve(self.shift, table),
            _resolve(self.nbytes, table),
            tuple(_resolve(length, table) for length in self.shape),
        )


class _OnOneDevice:
    __slots__ = ()
    driver: Driver

    @property
    def target(self) -> Driver:
        """The device that the node writes to."""
        return self.driver


@dataclass(frozen=True, slots=True)
class LaunchNode(_OnOneDevice):
    """A launch. If a slot makes a dimension of the grid 0, it does nothing."""

    driver: Driver
    program: Program
    grid: tuple[int | Slot, ...]
    args: tuple[Operand | Slot | bool | int | float, ...]

    def run(self, table: Sequence[Argument]) -> None:
        """Queue this command alone."""
        x, y, z = (_resolve(length, table) for length in self.grid)
        if x and y and z:
            args = (
                arg.resolve(table) if type(arg) is Operand else _resolve(arg, table)
                for arg in self.args
            )
            self.program.launch((x, y, z), tuple(args))


@dataclass(frozen=True, slots=True)
class CopyNode(_OnOneDevice):
    """A copy within one device, whose views may overlap or be empty."""

    driver: Driver
    dst: Operand
    src: Operand

    def run(self, table: Sequence[Argument]) -> None:
        """Queue this command alone."""
        dst = self.dst.resolve(table)
        if dst.nbytes:
            self.driver.copy(dst, self.src.resolve(table))


@dataclass(frozen=True, slots=True)
class FillNode(_OnOneDevice):
    """A fill with one element. Its view may be empty."""

    driver: Driver
    dst: Operand
    pattern: bytes

    def run(self, table: Sequence[Argument]) -> None:
        """Queue this command alone."""
        dst = self.dst.resolve(table)
        if dst.nbytes:
            self.driver.fill(dst, self.pattern)


@dataclass(frozen=True, slots=True)
class TransferNode:
    """A copy from `driver` to `target`, whose views may be empty.

    Only a runner that has `takes_transfers` gets one.
    """

    driver: Driver
    target: Driver
    dst: Operand
    src: Operand

    def run(self, table: Sequence[Argument]) -> None:
        """Queue this command alone."""
        dst, src = self.dst.resolve(table), self.src.resolve(table)
        if dst.nbytes and not self.driver.transfer(self.target, dst, src):
            copy_through_host(self.target, dst, self.driver, src)


def copy_through_host(target: Driver, dst: View, source: Driver, src: View) -> None:
    """Wait for `source`, and queue the copy on `target`."""
    staging = memoryview(bytearray(min(src.nbytes, _STAGING_NBYTES)))
    for start in range(0, src.nbytes, _STAGING_NBYTES):
        part = src.part(start, _STAGING_NBYTES)
        source.copy_out(staging[: part.nbytes], part)
        target.copy_in(dst.part(start, part.nbytes), staging[: part.nbytes])


Node: TypeAlias = LaunchNode | CopyNode | FillNode | TransferNode


class Timing(NamedTuple):
    """When a node ran, on its device's clock, and on which of that device's queues."""

    node: int
    driver: Driver
    queue: str
    start_s: float
    end_s: float


_turns = WeakKeyDictionary[Driver, Any]()
os.register_at_fork(after_in_child=_turns.clear)


def between_markers(driver: Driver, run: Callable[[], None]) -> tuple[Marker, Marker]:
    """Mark the queue around some work, with no other thread's timed work between."""
    with _turns.setdefault(driver, threading.RLock()):
        start = driver.mark()
        run()
        return start, driver.mark()


def times_s(*markers: Marker) -> list[float]:
    """Wait, and give the time at which each was reached."""
    for marker in markers:
        marker.wait(None)
    return [marker.time_s() for marker in markers]


class Batch:
    """Consecutive commands that one runner replays.

    Attributes:
        nodes: The commands. Running them in this order is always right.
        slots: For each entry of a replay's table, the dtype of a scalar, or None for
            a `View`. Sizes, shifts and grids are int64.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        slots: Sequence[ir.DType | None],
        find_dependencies: Callable[[], Sequence[Sequence[int]]],
    ) -> None:
        self.nodes = tuple(nodes)
        self.slots = tuple(slots)
        self._find_dependencies = find_dependencies

    @cached_property
    def dependencies(self) -> Sequence[Sequence[int]]:
        """For each node, the earlier ones that must finish first, in any replay."""
        return self._find_dependencies()


class BatchRefused(Error, NotImplementedError):
    """A runner cannot replay a batch, so the core runs its commands one by one.

    If its cause is a `MemoryError`, the core first empties its caches and tries once
    more.
    """


class GraphRunner(ABC):
    """Replays one batch.

    The constructor takes the `Batch`, does all work that grows with its length, and
    may raise `BatchRefused`. The core keeps the batch's fixed memory alive. A runner
    may be dropped while replays are queued, and those must still finish.

    Attributes:
        node_types: The classes of the nodes that the runner can replay. It is never
            given another node: the core runs those itself, between the runner's
            batches. The default is `LaunchNode`, `CopyNode` and `FillNode`, plus
            `TransferNode` if the class sets `takes_transfers`.
        takes_transfers: Whether the runner is offered copies between two devices that
            both have this runner. If the class sets `node_types`, this follows from it.
    """

    node_types: ClassVar[tuple[type[Node], ...]] = (LaunchNode, CopyNode, FillNode)
    takes_transfers = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A class may set either attribute, so make the other one agree with it.
        if "node_types" in vars(cls):
            cls.takes_transfers = TransferNode in cls.node_types
        else:
            local = tuple(kind for kind in cls.node_types if kind is not TransferNode)
            cls.node_types = (*local, TransferNode) if cls.takes_transfers else local

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    @classmethod
    def accepts(cls, first: Node, node: Node) -> bool:
        """Whether `node` can be in a batch that starts with `first`.

        Both are on drivers that have this runner. If a node is not accepted even as
        its own first, it runs alone between batches.
        """
        return node.driver is first.driver

    @abstractmethod
    def replay(self, table: tuple[Argument, ...], /) -> None:
        """Queue the batch, in order with the driver's other work.

        `table` has a value for each slot. Any thread may call this, also while
        earlier replays still run. Its cost should not grow with the batch.
        """

    def replay_timed(self, table: tuple[Argument, ...], /) -> Callable[[], float]:
        """Like `replay`. The result waits, and gives the most seconds on any device."""
        nodes = self.batch.nodes
        drivers = {driver for n in nodes for driver in (n.driver, n.target)}
        starts = [driver.mark() for driver in drivers]
        self.replay(table)
        pairs = list(zip(starts, [driver.mark() for driver in drivers], strict=True))
        return lambda: max(end - start for start, end in (times_s(*p) for p in pairs))

    def replay_profiled(
        self, table: tuple[Argument, ...], /
    ) -> Callable[[], Iterable[Timing]]:
        """Like `replay`. The result waits, and gives the time of every node.

        By default the nodes run one by one, between markers.
        """
        marked = [
            (node.target, between_markers(node.target, partial(node.run, table)))
            for node in self.batch.nodes
        ]
        return lambda: [
            Timing(i, driver, "compute", *times_s(*markers))
            for i, (driver, markers) in enumerate(marked)
        ]

    def explain(self, label: Callable[[int], str]) -> Iterable[str]:
        """Lines for `Graph.explain`, in which `label(i)` stands for node `i`."""
        return ()


class SequentialRunner(GraphRunner):
    """The default runner, which queues the commands one by one from Python."""

    def replay(self, table: tuple[Argument, ...], /) -> None:
        for node in self.batch.nodes:
            node.run(table)
