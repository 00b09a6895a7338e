"""A whole driver from a vendor's few commands."""

from __future__ import annotations

from functools import cached_property

from runtime_core import ir
from runtime_core.backend import (
    Argument,
    Batch,
    CopyNode,
    FillNode,
    LaunchNode,
    Marker,
    Node,
    Operand,
    Program,
    View,
)
from runtime_core_hcq._graph import QueueGraph, Stamps
from runtime_core_hcq._hardware import Hardware


def fixed(view: View) -> Operand:
    """An operand that is the same in every submission."""
    return Operand(view, 0, 0, view.nbytes, view.shape)


class QueueDriver(Hardware):
    """Derives launches, copies, fills, waits, events and graphs from the encoder.

    Each eager command is a graph of one. A driver may override any with a faster way.
    """

    graph_runner = QueueGraph

    def wait(self) -> None:
        self.timeline.wait(self.promised())
        self._reap()

    def mark(self) -> Marker:
        self._reap()
        return _Timestamp(self)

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

    def _run(self, node: Node) -> None:
        QueueGraph(Batch([node], (), lambda: [()])).replay(())

    @cached_property
    def _idle(self) -> QueueGraph:
        """A graph that does nothing, for its timestamps."""
        self._spare = Stamps(self, 1)
        nowhere = Operand(self._spare.view, 0, 0, 0, ())
        return QueueGraph(Batch([FillNode(self, nowhere, b"\0")], (), lambda: [()]))


class QueueProgram(Program):
    """The base of a `QueueDriver`'s programs."""

    def __init__(self, driver: QueueDriver) -> None:
        self.driver = driver

    def launch(self, grid: ir.Dim3, args: tuple[Argument, ...], /) -> None:
        operands = tuple(fixed(arg) if isinstance(arg, View) else arg for arg in args)
        self.driver._run(LaunchNode(self.driver, self, grid, operands))


class _Timestamp(Marker):
    def __init__(self, driver: QueueDriver) -> None:
        self._driver = driver
        (self._value,), (self._stamps,) = driver._idle.replay_stamped("replay", ())

    def wait(self, timeout_s: float | None) -> bool:
        return self._driver.timeline.wait(self._value, timeout_s)

    def time_s(self) -> float:
        return self._stamps.read_ns()[0] / 1e9

    def peek(self, data: memoryview, src: View) -> None:
        self._driver.peek(data, src)
