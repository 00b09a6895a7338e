"""What a batch needs beyond its schedule: signals, rings, mappings and table slots."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, cast

import numpy as np

from runtime_core import ir
from runtime_core.backend import (
    Batch,
    BatchRefused,
    CopyNode,
    Node,
    Operand,
    QueuePair,
    Ring,
    Signal,
    Slot,
    TransferNode,
)
from runtime_core_queues import _schedule
from runtime_core_queues._hardware import Hardware
from runtime_core_queues._mapping import Mappings, unpin
from runtime_core_queues._schedule import Announce, Queue, Run, Wait

_INT64 = np.dtype(np.int64)


def _is_for_engine(node: Node) -> bool:
    if isinstance(node, CopyNode):
        nbytes, device = node.dst.nbytes, cast(Hardware, node.driver)
        return isinstance(nbytes, Slot) or nbytes >= device.small_copy_nbytes
    return isinstance(node, TransferNode)


def _new_slot(slots: list[ir.DType | None], dtype: ir.DType | None) -> Slot:
    slots.append(dtype)
    return Slot(len(slots) - 1)


class Layout:
    """One batch on its queues.

    A replay's table is the batch's, then the epoch, each device's timeline value, each
    ring's position, and the views that were pinned for it. A queue's signal is the
    epoch plus its point, and the kick-off signals are the epoch. Epochs grow by
    `stride`, so no signal is ever reset.

    Attributes:
        slots: As in `Batch`, for that whole table.
        postings: For each send and receive, its ring and its place among that ring's.
        borrowed: For each direct copy between devices, `dst` and `src` for its queue.
    """

    def __init__(self, batch: Batch, devices: Sequence[Hardware] = ()) -> None:
        """`devices` take part even if no command is theirs."""
        self.batch = batch
        ends: list[Any] = [(node.driver, node.target) for node in batch.nodes]
        self.devices: list[Hardware] = [*dict.fromkeys(itertools.chain(devices, *ends))]
        pairs = list(itertools.starmap(cache(self._connect), ends))
        self.programs = self._schedule(ends, pairs)
        self.stride = len(batch.nodes) + 2
        self.postings: dict[Run, tuple[Ring, int]] = {}
        self.rings: Counter[Ring] = Counter()
        for number, pair in enumerate(pairs):
            for part, ring in pair._asdict().items() if pair else ():
                self.postings[Run(number, part)] = ring, self.rings[ring]
                self.rings[ring] += 1

        self.slots = list(batch.slots)
        new_slot = partial(_new_slot, self.slots)
        self.epoch_slot = new_slot(_INT64)
        self.timeline_slots = [new_slot(_INT64) for _ in self.devices]
        self.ring_slots = {ring: new_slot(_INT64) for ring in self.rings}
        self.mappings = Mappings(partial(new_slot, None))
        self.borrowed: dict[int, tuple[Operand, Operand]] = {}
        self.signals: dict[Queue, Signal] = {}
        self.kicks: dict[object, Signal] = {}

    @property
    def is_plain(self) -> bool:
        """Whether a replay is one submission that needs only the batch's own table."""
        device = self.devices[0]
        return len(self.programs) == 1 and device.in_order and device.counts_submissions

    def acquire(self) -> None:
        """Make the signals and the fixed mappings. `release` undoes any part of it."""
        makers: dict[Queue, Hardware] = {}
        for queue, steps in self.programs.items():
            device = self.devices[queue.device]
            # One queue alone is submitted in one step, and so needs no kick-off.
            if len(self.programs) > 1 and device.peer_group not in self.kicks:
                self.kicks[device.peer_group] = device.new_signal("the kick-off")
            for step in steps:
                if type(step) is Wait:
                    setter = self.devices[step.queue.device]
                    if setter.peer_group == device.peer_group:
                        makers.setdefault(step.queue, setter)
                    else:
                        makers[step.queue] = next(d for d in self.devices if d.is_host)
                elif type(step) is Run and step.part == "whole":
                    self._borrow(device, step.command)
        for queue, maker in makers.items():
            self.signals[queue] = maker.new_signal(self.name(queue))

    def release(self) -> None:
        unpin(self.mappings.fixed_pins)
        for signal in (*self.signals.values(), *self.kicks.values()):
            signal.free()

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

    def _connect(self, source: Hardware, target: Hardware) -> QueuePair | None:
        """None if one of the two can reach the other's memory."""
        if source.peer_group == target.peer_group:
            return None
        if source.is_host != target.is_host:
            group = (target if source.is_host else source).peer_group
            # Its peers may have to wait for the same signals.
            if all(d.maps_host for d in self.devices if d.peer_group == group):
                return None
        if source.transport is None or source.transport is not target.transport:
            raise BatchRefused(
                f"no transport leads from {source.name} to {target.name}"
            )
        return source.transport.connect(source.peer_group, target.peer_group)

    def _schedule(
        self, ends: list[tuple[Hardware, Hardware]], pairs: list[QueuePair | None]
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
            _schedule.Command(numbers[source], numbers[target], after, for_engine, pair)
            for (source, target), after, for_engine, pair in zip(
                ends, self.batch.dependencies, engines, pairs, strict=True
            )
        ]
        hardware = [
            _schedule.Hardware(d.peer_group, d.copy_queues, d.in_order, d.is_host)
            for d in numbers
        ]
        return _schedule.schedule(commands, hardware)

    def _borrow(self, device: Hardware, command: int) -> None:
        node = self.batch.nodes[command]
        if type(node) is TransferNode:
            self.borrowed[command] = (
                self.mappings.borrow(device, node.dst, cast(Hardware, node.target)),
                self.mappings.borrow(device, node.src, cast(Hardware, node.driver)),
            )


def engine_name(engine: int) -> str:
    return f"copy {engine}" if engine else "compute"
