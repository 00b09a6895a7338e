"""A client's graph, replayed by the runners of its devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from runtime_core import ArgumentError, ir
from runtime_core.backend import (
    Batch,
    BatchRefused,
    CopyNode,
    FillNode,
    GraphRunner,
    LaunchNode,
    Node,
    Operand,
    Record,
    SequentialRunner,
    TransferNode,
)
from runtime_core.ir.passes import RECORD_LENGTH
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._device import Device
from runtime_core_remote._server._objects import Objects
from runtime_core_remote._server._program import Program
from runtime_core_remote._server._table import TableRules


def require_pattern(pattern: bytes) -> None:
    if len(pattern) not in (1, 2, 4, 8):
        raise ArgumentError("a fill's pattern has 1, 2, 4 or 8 bytes")


def weigh(request: wire.Build) -> int:
    arguments = sum(len(getattr(node, "args", ())) for node in request.nodes)
    links = sum(map(len, request.dependencies))
    return len(request.slots) + len(request.nodes) + arguments + links // 16


class Graph:
    """
    Attributes:
        devices: Those that it uses, by their drivers.
    """

    def __init__(
        self, request: wire.Build, objects: Objects, device: Callable[[int], Device]
    ) -> None:
        self._objects, self._find_device = objects, device
        self._rules = TableRules(request.slots, objects)
        self.devices: dict[object, Device] = {}
        nodes = list(map(self._node, request.nodes))
        self._rules.settle()
        # They only have to be free of cycles: a missing one lets a client's commands
        # race within its own buffers, as the threads of its kernels can anyway.
        earlier = request.dependencies
        is_ordered = all(j < i for i, after in enumerate(earlier) for j in after)
        if not nodes or len(earlier) != len(nodes) or not is_ordered:
            raise ArgumentError("a graph needs nodes that depend only on earlier ones")
        self._parts = list(_split(nodes, self._rules.dtypes, earlier))

    def replay(self, table: wire.Table) -> None:
        values = self._rules.resolve(table)
        for _, runner in self._parts:
            runner.replay(values)

    def replay_timed(self, table: wire.Table) -> Callable[[], float]:
        values = self._rules.resolve(table)
        reads = [runner.replay_timed(values) for _, runner in self._parts]
        return lambda: sum(read() for read in reads)

    def replay_profiled(self, table: wire.Table) -> Callable[[], list[object]]:
        values = self._rules.resolve(table)
        reads = [(span, runner.replay_profiled(values)) for span, runner in self._parts]
        return lambda: [
            (span[node], self.devices[driver].index, *rest)
            for span, read in reads
            for node, driver, *rest in read()
        ]

    def explain(self, labels: Sequence[str]) -> Iterator[str]:
        if len(labels) != self._parts[-1][0].stop:
            raise ArgumentError("a graph needs a label for each node")
        for span, runner in self._parts:
            own = [label[:40] for label in labels[span.start : span.stop]]
            yield f"on the server, {type(runner).__name__} runs {own[0]} to {own[-1]}"
            yield from runner.explain(own.__getitem__)

    def _use(self, device: Device) -> Device:
        return self.devices.setdefault(device.driver, device)

    def _node(self, node: wire.Node) -> Node:
        rules = self._rules
        if isinstance(node, wire.LaunchNode):
            return self._launch(node)
        device = self._use(self._find_device(node.device))
        if isinstance(node, wire.FillNode):
            require_pattern(node.pattern)
            dst = rules.span(node.dst, device, len(node.pattern))
            return FillNode(device.driver, dst, node.pattern)
        target = self._use(self._find_device(node.target))
        dst, src = rules.span(node.dst, target), rules.span(node.src, device)
        rules.same_size(dst, src)
        if target is device:
            return CopyNode(device.driver, dst, src)
        return TransferNode(device.driver, target.driver, dst, src)

    def _launch(self, node: wire.LaunchNode) -> LaunchNode:
        program, rules = self._objects.get(node.program, Program), self._rules
        device = self._use(program.device)
        program.require_count(node.args)
        args: list[Any] = []
        for arg, param, check in zip(
            node.args, program.params, program.checks, strict=True
        ):
            if isinstance(param, ir.Array) and isinstance(arg, wire.Operand):
                args.append(rules.array(arg, device, param))
            elif isinstance(param, ir.Value) and isinstance(arg, wire.Slot):
                args.append(rules.scalar(arg, param.dtype))
            else:
                args.append(check(arg))
        if program.has_record or node.record:
            slot = rules.record(node.record, device)
            record = Operand(slot, 0, 0, Record.NBYTES, (RECORD_LENGTH,))
            args += [record] * program.has_record
        grid = rules.grid(node.grid, program.max_grid)
        return LaunchNode(device.driver, program.compiled, grid, tuple(args))


def _runner_of(node: Node) -> type[GraphRunner] | None:
    """The device's own, if it takes this node."""
    runner = node.driver.graph_runner
    if not runner or runner is not node.target.graph_runner:
        return None
    is_offered = runner.takes_transfers or node.driver is node.target
    return runner if is_offered and runner.accepts(node, node) else None


def _split(
    nodes: Sequence[Node],
    slots: Sequence[ir.DType | None],
    dependencies: Sequence[Sequence[int]],
) -> Iterator[tuple[range, GraphRunner]]:
    """The longest runs of nodes that one runner accepts."""

    def within(span: range) -> list[list[int]]:
        start = span.start
        return [
            sorted({j - start for j in dependencies[i] if j >= start}) for i in span
        ]

    start = 0
    while start < len(nodes):
        first, stop = nodes[start], start + 1
        runner = _runner_of(first)
        while stop < len(nodes) and _runner_of(nodes[stop]) is runner:
            if runner and not runner.accepts(first, nodes[stop]):
                break
            stop += 1
        span = range(start, stop)
        batch = Batch(nodes[start:stop], slots, partial(within, span))
        built: GraphRunner = SequentialRunner(batch)
        with suppress(BatchRefused):
            built = runner(batch) if runner else built
        yield span, built
        start = stop
