"""The graph runner: a batch, on one device or several, as one CUDA graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
from cuda.bindings import driver as cu

from runtime_core import OutOfMemory, cfamily, ir
from runtime_core.backend import (
    Argument,
    Batch,
    BatchRefused,
    CopyNode,
    FillNode,
    GraphRunner,
    LaunchNode,
    Node,
    SequentialRunner,
    Timing,
    TransferNode,
    View,
)
from runtime_core_cuda._context import Refused
from runtime_core_cuda._executable import Executable, Step
from runtime_core_cuda._layout import Layout
from runtime_core_cuda._markers import EventMarker
from runtime_core_cuda._memory import Foreign, address_of
from runtime_core_cuda._nodes import Stamp

if TYPE_CHECKING:
    from runtime_core_cuda._driver import CudaDriver

# Dropped graphs are destroyed at the next wait. Only beyond these does one get forced.
MAX_RETIRED = 32

_VIEW = ir.Array("", np.dtype(np.uint8), 0)


class CudaGraph(GraphRunner):
    """It is launched on the stream of its first node, which the others then follow."""

    node_types = (LaunchNode, CopyNode, FillNode, TransferNode)

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._queues = {
            driver: cast("CudaDriver", driver).queue
            for node in batch.nodes
            for driver in (node.driver, node.target)
        }
        self._queue, *others = self._queues.values()
        self._others = [queue.stream for queue in others]
        slots = [_VIEW if dtype is None else ir.Value(dtype) for dtype in batch.slots]
        self._pack = cfamily.argument_packer(slots, address_of)
        try:
            self._build()
        except (OutOfMemory, Refused) as error:
            raise BatchRefused(error.message) from error

    @classmethod
    def accepts(cls, first: Node, node: Node) -> bool:
        return True

    def replay(self, table: tuple[Argument, ...], /) -> None:
        if self._reaches_all(table):
            self._launch(self._executable, table, _nothing)
        else:
            SequentialRunner(self.batch).replay(table)

    def replay_timed(self, table: tuple[Argument, ...], /) -> Callable[[], float]:
        if not self._reaches_all(table):
            return super().replay_timed(table)
        clock, marks = self._queue.clock, list[EventMarker]()
        self._launch(self._executable, table, lambda: marks.append(clock.mark()))
        return lambda: _time_s(marks[1]) - _time_s(marks[0])

    def replay_profiled(
        self, table: tuple[Argument, ...], /
    ) -> Callable[[], Iterable[Timing]]:
        """Through a twin of the graph, with events of its own around each node."""
        if not self._reaches_all(table):
            return super().replay_profiled(table)
        first = len(self._steps) - len(self.batch.nodes)
        steps, ends, marks = self._steps[:first], list(range(first)), []
        for node, step in zip(self.batch.nodes, self._steps[first:], strict=True):
            queue = self._queues[node.driver]
            with queue.context:
                start, end = queue.clock.unrecorded(), queue.clock.unrecorded()
            at, after = len(steps), tuple(ends[i] for i in step.after)
            steps += [
                Step(Stamp(queue.context, start.event), after),
                replace(step, after=(at,)),
                Step(Stamp(queue.context, end.event), (at + 1,)),
            ]
            ends.append(at + 2)
            marks.append((node.driver, start, end))
        done = list[EventMarker]()
        with self._queue.context:
            self._make_room()
            twin = Executable(self._queue.context, steps)
        try:
            self._launch(twin, table, lambda: done.append(self._queue.clock.mark()))
        finally:
            # Its events must not serve other markers while it may still run.
            held = ExitStack()
            held.callback(twin.close)
            self._queue.context.retired.append(held)

        def read() -> list[Timing]:
            done[-1].wait(None)
            return [
                Timing(i, driver, "graph", start.time_s(), end.time_s())
                for i, (driver, start, end) in enumerate(marks)
            ]

        return read

    def explain(self, label: Callable[[int], str]) -> Iterable[str]:
        kinds = Counter(type(step.node).__name__.lower() for step in self._steps)
        yield "one CUDA graph; nodes: " + ", ".join(
            f"{n} {k}" for k, n in kinds.items()
        )
        for i, step in enumerate(self._steps[-len(self.batch.nodes) :]):
            if step.vary:
                yield f"the host updates {label(i)} when its arguments change"

    def _build(self) -> None:
        context = self._queue.context
        self._make_room()
        layout = Layout(self.batch, self._queues)
        self._peer_slots = layout.peer_slots
        for queue, arena in layout.arenas.items():
            # Each is freed after a wait for its own device, which uploads it.
            queue.context.hold_for(self).callback(arena.free)
            arena.upload()
        self._steps = layout.steps()
        with context:
            self._executable = Executable(context, self._steps)
        # Its steps keep their modules loaded until it is destroyed.
        context.hold_for(self).callback(self._executable.close)

    def _make_room(self) -> None:
        for queue in self._queues.values():
            if len(queue.context.retired) > MAX_RETIRED:
                queue.wait()

    def _reaches_all(self, table: tuple[Argument, ...]) -> bool:
        for slot in self._peer_slots:
            if type(cast(View, table[slot]).handle) is Foreign:
                return False
        return True

    def _launch(
        self,
        executable: Executable,
        table: tuple[Argument, ...],
        mark: Callable[[], object],
    ) -> None:
        """`mark` is called just before the launch, and just after it."""
        stream, words = self._queue.stream, self._pack(table)

        # Graph objects are not safe for threads, so the lock covers the update too.
        def launch() -> None:
            executable.update(words)
            mark()
            stream.context.call(cu.cuGraphLaunch, executable.handle, stream.handle)
            mark()

        with stream.context:
            stream.run_joined(self._others, launch)


def _nothing() -> None:
    pass


def _time_s(marker: EventMarker) -> float:
    marker.wait(None)
    return marker.time_s()
