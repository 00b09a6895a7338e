"""What a batch needs beyond its schedule: signals, rings, mappings and table slots."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from runtime_core.backend import (
    Batch,
    BatchRefused,
    CopyNode,
    Node,
    QueuePair,
    Ring,
    Signal,
    Slot,
    TransferNode,
    View,
)
from runtime_core_hcq import _schedule
from runtime_core_hcq._hardware import Hardware
from runtime_core_hcq._schedule import Announce, Queue, Run, Wait


def _ends(node: Any) -> tuple[Hardware, Hardware]:
    return node.driver, getattr(node, "target", node.driver)


def _is_for_engine(node: Node) -> bool:
    if isinstance(node, CopyNode):
        nbytes = node.dst.nbytes
        return isinstance(nbytes, Slot) or nbytes >= _ends(node)[0].small_copy_nbytes
    return isinstance(node, TransferNode)


class Layout:
    """One batch on its queues.

    A replay's table is the batch's, then the epoch, each device's timeline value, and
    each ring's position. A queue's signal is the epoch plus its point, and the kick-off
    signals are the epoch. Epochs grow by `stride`, so no signal is ever reset.

    Attributes:
        postings: For each send and receive, its ring and its place among that ring's.
        mappings: The slots whose views a device must map, each with their owner.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        ends = list(map(_ends, batch.nodes))
        self.devices = list(dict.fromkeys(itertools.chain.from_iterable(ends)))
        self.programs = self._schedule(ends)
        self.stride = len(batch.nodes) + 2
        self.postings: dict[Run, tuple[Ring, int]] = {}
        self.rings: Counter[Ring] = Counter()
        for number, (source, target) in enumerate(ends):
            if source.peer_group != target.peer_group:
                for part, ring in _connect(source, target)._asdict().items():
                    self.postings[Run(number, part)] = ring, self.rings[ring]
                    self.rings[ring] += 1
        self.mappings = {*self._map()}

        slots = map(Slot, itertools.count(len(batch.slots)))
        self.epoch_slot = next(slots)
        self.timeline_slots = [next(slots) for _ in self.devices]
        self.ring_slots = {ring: next(slots) for ring in self.rings}
        self.slot_count = next(slots).position
        self.signals: dict[Queue, Signal] = {}
        self.kicks: dict[object, Signal] = {}

    @property
    def is_plain(self) -> bool:
        """Whether a replay is one submission that needs only the batch's own table."""
        device = self.devices[0]
        return len(self.programs) == 1 and device.in_order and device.counts_submissions

    def make_signals(self) -> None:
        """One queue alone is submitted in one step, and so gets no kick-off."""
        for queue, steps in self.programs.items():
            device = self.devices[queue.device]
            if any(type(step) is Announce for step in steps):
                self.signals[queue] = device.new_signal(self.name(queue))
            if len(self.programs) > 1 and device.peer_group not in self.kicks:
                self.kicks[device.peer_group] = device.new_signal("the kick-off")

    def name(self, queue: Queue) -> str:
        return f"{self.devices[queue.device].name} {engine_name(queue.engine)}"

    def explain(self, label: Callable[[int], str]) -> Iterator[str]:
        for queue, steps in self.programs.items():
            texts = [self._describe(step, label) for step in steps]
            yield f"{self.name(queue)}: " + "; ".join(
                texts if queue.engine else ["join", *texts, "advance the timeline"]
            )

    def _describe(self, step: _schedule.Step, label: Callable[[int], str]) -> str:
        if isinstance(step, Wait):
            return f"wait for {self.name(step.queue)} at {step.point}"
        if isinstance(step, Announce):
            return f"signal {step.point}"
        return f"{'run' if step.part == 'whole' else step.part} {label(step.command)}"

    def _schedule(
        self, ends: list[tuple[Hardware, Hardware]]
    ) -> dict[Queue, list[_schedule.Step]]:
        numbers, nodes = {d: i for i, d in enumerate(self.devices)}, self.batch.nodes
        first, engines = self.devices[0], list(map(_is_for_engine, nodes))
        if (
            len(numbers) == 1
            and first.in_order
            and not (first.copy_queues and any(engines))
        ):
            # Finding the hazards is most of the work, and one such queue needs none.
            return {Queue(0): list(map(Run, range(len(nodes))))}
        commands = [
            _schedule.Command(numbers[source], numbers[target], after, for_engine)
            for (source, target), after, for_engine in zip(
                ends, self.batch.dependencies, engines, strict=True
            )
        ]
        hardware = [
            _schedule.Hardware(d.peer_group, d.copy_queues, d.in_order) for d in numbers
        ]
        return _schedule.schedule(commands, hardware)

    def _map(self) -> Iterator[tuple[Hardware, Slot, Hardware]]:
        """Map the peers' views that are fixed, and yield those that are not."""
        for queue, steps in self.programs.items():
            device = self.devices[queue.device]
            for step in steps if device.needs_mapping else ():
                if not (isinstance(step, Run) and step.part == "whole"):
                    continue
                if isinstance(node := self.batch.nodes[step.command], TransferNode):
                    source, target = _ends(node)
                    owner, base = (
                        (target, node.dst.base)
                        if device is source
                        else (source, node.src.base)
                    )
                    if isinstance(base, View):
                        device.map(base, owner)
                    else:
                        yield device, base, owner


def engine_name(engine: int) -> str:
    return f"copy {engine}" if engine else "compute"


def _connect(source: Hardware, target: Hardware) -> QueuePair:
    if source.transport is None or source.transport is not target.transport:
        raise BatchRefused(f"no transport leads from {source.name} to {target.name}")
    return source.transport.connect(source.peer_group, target.peer_group)
