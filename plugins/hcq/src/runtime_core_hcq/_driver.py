"""A driver and a graph runner for any device that has a timeline and a queue."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from runtime_core import ir
from runtime_core.backend import (
    Argument,
    Batch,
    CopyNode,
    Driver,
    GraphRunner,
    LaunchNode,
    Marker,
    Operand,
    Slot,
    View,
)
from runtime_core_hcq._queue import ComputeQueue, Timeline

_LENGTH = np.dtype(np.int64)


class QueueGraph(GraphRunner):
    """Encodes a batch once. A replay is one submission."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        driver = batch.nodes[0].driver
        assert isinstance(driver, QueueDriver)
        queue = driver.compute_queue(batch.slots)
        # One in-order queue satisfies every dependency.
        for node in batch.nodes:
            if isinstance(node, LaunchNode):
                queue.exec(node.program, node.grid, node.args)
            elif isinstance(node, CopyNode):
                queue.copy(node.dst, node.src)
            else:
                queue.fill(node.dst, node.pattern)
        self._submit = queue.finish()

    def replay(self, table: tuple[Argument, ...], /) -> None:
        self._submit(table)


class _Timestamp(Marker):
    def __init__(self, driver: QueueDriver) -> None:
        queue = driver.compute_queue(())
        self._read = queue.timestamp()
        queue.finish()(())
        self._driver = driver
        self._value = driver.timeline.promised()

    def wait(self, timeout_s: float | None) -> bool:
        return self._driver.timeline.wait(self._value, timeout_s)

    def time_s(self) -> float:
        return self._read()

    def peek(self, data: memoryview, src: View) -> None:
        self._driver.peek(data, src)


class QueueDriver(Driver):
    """Derives waits, markers, copies, fills and graphs from a timeline and a queue."""

    graph_runner = QueueGraph

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        queue = self.compute_queue([None, None, _LENGTH])
        queue.copy(*(Operand(Slot(i), 0, 0, Slot(2), ()) for i in range(2)))
        self._submit_copy = queue.finish()

    @abstractmethod
    def compute_queue(self, slots: Sequence[ir.DType | None]) -> ComputeQueue:
        """A new encoder, whose tables are laid out as `Batch.slots` describes."""

    @abstractmethod
    def peek(self, data: memoryview, src: View) -> None:
        """Copy a few bytes to the host as they are now, past the queue."""

    def wait(self) -> None:
        self.timeline.wait(self.timeline.promised())

    def mark(self) -> Marker:
        return _Timestamp(self)

    def copy(self, dst: View, src: View) -> None:
        self._submit_copy((dst, src, dst.nbytes))

    def fill(self, dst: View, pattern: bytes) -> None:
        queue = self.compute_queue(())
        queue.fill(Operand(dst, 0, 0, dst.nbytes, ()), pattern)
        queue.finish()(())
