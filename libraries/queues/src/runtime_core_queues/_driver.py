"""A whole driver from a vendor's few commands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from runtime_core import ir
from runtime_core.backend import (
    Argument,
    Batch,
    BatchRefused,
    CopyNode,
    Driver,
    FillNode,
    LaunchNode,
    Marker,
    Node,
    Operand,
    Program,
    Slot,
    TransferNode,
    View,
)
from runtime_core_queues._graph import QueueGraph
from runtime_core_queues._hardware import Hardware
from runtime_core_queues._markers import Markers

# `dst` and `src` of a copy whose table is its two views and its size.
ANY_COPY = tuple(Operand(Slot(i), 0, 0, Slot(2), ()) for i in range(2))
ANY_COPY_SLOTS = None, None, np.dtype(np.int64)


def fixed(view: View) -> Operand:
    """An operand that is the same in every submission."""
    return Operand(view, 0, 0, view.nbytes, view.shape)


def _alone(node: Node, slots: Sequence[ir.DType | None] = ()) -> Batch:
    return Batch([node], slots, lambda: [()])


class QueueDriver(Hardware):
    """Derives eager commands, waits, events and graphs from the encoder.

    Each eager command is a graph of one. A driver may override any with a faster way.
    """

    graph_runner = QueueGraph

    def wait(self) -> None:
        self.timeline.wait(self.promised())
        self._reap()

    def mark(self) -> Marker:
        self._reap()
        return self._markers.mark()

    def copy_in(self, dst: View, data: memoryview) -> None:
        self.wait()
        self.poke(dst, data)

    def copy_out(self, data: memoryview, src: View) -> None:
        self.wait()
        self.peek(data, src)

    def copy(self, dst: View, src: View) -> None:
        self._run(CopyNode(self, fixed(dst), fixed(src)))

    def fill(self, dst: View, pattern: bytes) -> None:
        self._run(FillNode(self, fixed(dst), pattern))

    def transfer(self, target: Driver, dst: View, src: View) -> bool:
        if target not in self._transfers:
            self._transfers[target] = self._transfer_graph(target)
        if graph := self._transfers[target]:
            graph.replay((dst, src, src.nbytes))
        return graph is not None

    def _run(self, node: Node) -> None:
        QueueGraph(_alone(node)).replay(())

    def _transfer_graph(self, target: Driver) -> QueueGraph | None:
        """One copy whose views and size are slots, if there is a way to `target`."""
        if not isinstance(target, Hardware):
            return None
        node = TransferNode(self, target, *ANY_COPY)
        try:
            return QueueGraph(_alone(node, ANY_COPY_SLOTS))
        except BatchRefused:
            return None

    @cached_property
    def _transfers(self) -> dict[Driver, QueueGraph | None]:
        return {}

    @cached_property
    def _markers(self) -> Markers:
        return Markers(self)


class QueueProgram(Program):
    """The base of a `QueueDriver`'s programs."""

    def __init__(self, driver: QueueDriver) -> None:
        self.driver = driver

    def launch(self, grid: ir.Dim3, args: tuple[Argument, ...], /) -> None:
        operands = tuple(fixed(arg) if isinstance(arg, View) else arg for arg in args)
        self.driver._run(LaunchNode(self.driver, self, grid, operands))
