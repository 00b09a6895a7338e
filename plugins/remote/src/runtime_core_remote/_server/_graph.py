"""Checks a client's graph, and replays it with the runners of its devices."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from runtime_core import ArgumentError, ir
from runtime_core.backend import (
    CopyNode,
    FillNode,
    LaunchNode,
    Marker,
    Node,
    Operand,
    Record,
    Slot,
    Timing,
    TransferNode,
)
from runtime_core.ir.passes import RECORD_LENGTH
from runtime_core_remote import _protocol as wire
from runtime_core_remote._server._batches import BuiltBatch, split_into_batches
from runtime_core_remote._server._damage import admit_overwrite
from runtime_core_remote._server._device import Device
from runtime_core_remote._server._exchange import End, Exchange
from runtime_core_remote._server._objects import Objects
from runtime_core_remote._server._program import Program
from runtime_core_remote._server._rounds import plan_rounds
from runtime_core_remote._server._table import TableRules
from runtime_core_remote._server._tickets import Links

_Values = tuple[Any, ...]


class _EndNode(NamedTuple):
    """This server's half of a transfer to or from another server."""

    is_send: bool
    device: Device
    link: Slot
    view: Operand


def require_pattern(pattern: bytes) -> None:
    if len(pattern) not in (1, 2, 4, 8):
        raise ArgumentError("a fill's pattern must have 1, 2, 4 or 8 bytes")


def weigh(request: wire.Build) -> int:
    """What a graph counts against the session's limit on objects."""
    arguments = sum(len(getattr(node, "args", ())) for node in request.nodes)
    edges = sum(map(len, request.dependencies))
    return len(request.slots) + len(request.nodes) + arguments + edges // 16


class Graph:
    """This server's share of a client's batch.

    Attributes:
        devices: The devices that the graph uses, by their drivers.
    """

    def __init__(
        self,
        request: wire.Build,
        objects: Objects,
        device: Callable[[int], Device],
        links: Links,
    ) -> None:
        self._objects, self._find_device, self._links = objects, device, links
        self._rules = TableRules(request.slots, objects)
        self.devices: dict[object, Device] = {}
        self._programs: dict[int, Program] = {}
        self._nodes: list[Any] = list(map(self._node, request.nodes))
        self._rules.settle()
        # The dependencies only have to be free of cycles. If one is missing, commands
        # race within the client's own buffers, as the threads of its kernels can too.
        nodes, earlier = self._nodes, request.dependencies
        is_ordered = all(j < i for i, after in enumerate(earlier) for j in after)
        if not nodes or len(earlier) != len(nodes) or not is_ordered:
            raise ArgumentError("a graph needs nodes that depend only on earlier ones")

        def batches(numbers: list[int]) -> list[BuiltBatch]:
            return list(split_into_batches(numbers, nodes, self._rules.dtypes, earlier))

        is_transfer = [isinstance(node, _EndNode) for node in nodes]
        self._spans_hosts = any(is_transfer)
        self._rounds = [
            (batches(before), transfers, batches(beside))
            for before, transfers, beside in plan_rounds(is_transfer, earlier)
        ]

    def replay(self, table: wire.Table) -> None:
        self._run(table, lambda built, values: built.runner.replay(values))

    def replay_timed(self, table: wire.Table) -> Callable[[], float]:
        if self._spans_hosts:
            start_s = self._time_when_idle()
            self.replay(table)
            seconds = self._time_when_idle() - start_s
            reads: list[Callable[[], float]] = [lambda: seconds]
        else:
            reads = []
            self._run(
                table, lambda built, v: reads.append(built.runner.replay_timed(v))
            )
        self._require_no_damage()
        return lambda: sum(read() for read in reads)

    def replay_profiled(self, table: wire.Table) -> Callable[[], list[object]]:
        reads: list[tuple[Sequence[int], Callable[[], Iterable[Timing]]]] = []
        marks: dict[int, list[Marker]] = {}

        def mark(numbers: list[int]) -> None:
            for i in numbers:
                marks.setdefault(i, []).append(self._nodes[i].device.driver.mark())

        def timings() -> Iterator[object]:
            for numbers, read in reads:
                for node, driver, *rest in read():
                    yield (numbers[node], self.devices[driver].index, *rest)
            for number, markers in marks.items():
                times_s = [each.time_s() for each in markers if each.wait(None)]
                yield (number, self._nodes[number].device.index, "network", *times_s)

        self._run(
            table,
            lambda built, v: reads.append(
                (built.numbers, built.runner.replay_profiled(v))
            ),
            mark,
        )
        self._require_no_damage()
        return lambda: list(timings())

    def explain(self, labels: Sequence[str]) -> Iterator[str]:
        if len(labels) != len(self._nodes):
            raise ArgumentError("a graph needs a label for each node")

        def describe(batches: list[BuiltBatch]) -> Iterator[str]:
            for numbers, runner, refusal in batches:
                own = [labels[i][:40] for i in numbers]
                yield f"{type(runner).__name__} runs {', '.join(own)}"
                if refusal:
                    yield f"  one by one, as {refusal}"
                yield from (f"  {line}" for line in runner.explain(own.__getitem__))

        for before, transfers, beside in self._rounds:
            yield from describe(before)
            for i in transfers:
                verb = "send" if self._nodes[i].is_send else "receive"
                yield f"{verb} {labels[i][:40]}"
            yield from describe(beside)
            if transfers:
                yield "wait for those transfers"

    def _run(
        self,
        table: wire.Table,
        replay: Callable[[BuiltBatch, _Values], object],
        at_transfers: Callable[[list[int]], object] = lambda _: None,
    ) -> None:
        """Run all rounds. `at_transfers` is called before and after each exchange."""
        values = self._rules.resolve(table)
        for before, transfers, beside in self._rounds:
            if not transfers:
                self._run_batches(beside, values, replay)
                continue
            self._run_batches(before, values, replay)
            at_transfers(transfers)
            exchange = Exchange([self._end(i, values) for i in transfers])
            try:
                self._run_batches(beside, values, replay)
            finally:
                # Even after an error, or the links would use memory that may be freed.
                exchange.finish()
            at_transfers(transfers)

    def _run_batches(
        self,
        batches: list[BuiltBatch],
        values: _Values,
        replay: Callable[[BuiltBatch, _Values], object],
    ) -> None:
        damaged = [d.damage.ranges for d in self.devices.values() if d.damage.ranges]
        if not damaged or not any(
            id(handle) in ranges
            for handle in self._rules.handles(values)
            for ranges in damaged
        ):
            for built in batches:
                replay(built, values)
            return
        for node in (node for built in batches for node in built.runner.batch.nodes):
            if isinstance(node, LaunchNode):
                self._launch_amid_damage(node, values)
            elif self._admits(node, values):
                node.run(values)

    def _launch_amid_damage(self, node: LaunchNode, values: _Values) -> None:
        def resolve(field: Any) -> Any:
            if type(field) is Operand:
                return field.resolve(values)
            return values[field.position] if type(field) is Slot else field

        if all(grid := tuple(map(resolve, node.grid))):
            args = tuple(map(resolve, node.args))
            self._programs[id(node.program)].launch_amid_damage(grid, args)

    def _admits(
        self, node: CopyNode | FillNode | TransferNode, values: _Values
    ) -> bool:
        source, target = self.devices[node.driver], self.devices[node.target]
        reads = [] if isinstance(node, FillNode) else [node.src.resolve(values)]
        return admit_overwrite(
            [(source.damage, view) for view in reads],
            target.damage,
            node.dst.resolve(values),
        )

    def _end(self, number: int, values: _Values) -> End:
        is_send, device, link, view = self._nodes[number]
        link = self._links.find(values[link.position])
        return End(is_send, device, link, view.resolve(values))

    def _time_when_idle(self) -> float:
        for device in self.devices.values():
            device.driver.wait()
        return time.perf_counter()

    def _require_no_damage(self) -> None:
        for device in self.devices.values():
            device.damage.require_none()

    def _use(self, device: Device) -> Device:
        return self.devices.setdefault(device.driver, device)

    def _node(self, node: wire.Node) -> Node | _EndNode:
        rules = self._rules
        if isinstance(node, wire.LaunchNode):
            return self._launch(node)
        device = self._use(self._find_device(node.device))
        if isinstance(node, wire.SendNode):
            link = rules.scalar(node.link, wire.DTYPES["int64"])
            is_send = type(node) is wire.SendNode
            return _EndNode(is_send, device, link, rules.span(node.view, device))
        if isinstance(node, wire.FillNode):
            require_pattern(node.pattern)
            dst = rules.span(node.dst, device, len(node.pattern))
            return FillNode(device.driver, dst, node.pattern)
        target = self._use(self._find_device(node.target))
        dst, src = rules.span(node.dst, target), rules.span(node.src, device)
        rules.same_size(dst, src)
        if target is device:
            return CopyNode(device.driver, dst, src)
        device.suppliers.add(device)
        return TransferNode(device.driver, target.driver, dst, src)

    def _launch(self, node: wire.LaunchNode) -> LaunchNode:
        program, rules = self._objects.get(node.program, Program), self._rules
        device = self._use(program.device)
        self._programs[id(program.compiled)] = program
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
