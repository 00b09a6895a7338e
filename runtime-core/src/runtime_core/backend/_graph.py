"""Batches of recorded commands, and the runners that replay them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from runtime_core import ir
from runtime_core._errors import Error
from runtime_core.backend._driver import Argument, Driver, Program, View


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


@dataclass(frozen=True, slots=True)
class LaunchNode:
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
class CopyNode:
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
class FillNode:
    """A fill with one element. Its view may be empty."""

    driver: Driver
    dst: Operand
    pattern: bytes

    def run(self, table: Sequence[Argument]) -> None:
        """Queue this command alone."""
        dst = self.dst.resolve(table)
        if dst.nbytes:
            self.driver.fill(dst, self.pattern)


Node: TypeAlias = LaunchNode | CopyNode | FillNode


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
    """A runner cannot replay a batch, so the core runs its commands one by one."""


class GraphRunner(ABC):
    """Replays one batch.

    The constructor takes the `Batch`, does all work that grows with its length, and
    may raise `BatchRefused`. The core keeps the batch's fixed memory alive. A runner
    may be dropped while replays are queued, and those must still finish.
    """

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


class SequentialRunner(GraphRunner):
    """The default runner, which queues the commands one by one from Python."""

    def replay(self, table: tuple[Argument, ...], /) -> None:
        for node in self.batch.nodes:
            node.run(table)
