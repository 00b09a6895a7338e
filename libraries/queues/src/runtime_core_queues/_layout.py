"""Gives a scheduled batch its signals, rings, mappings and table slots."""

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
from runtime_core_queues._hardware import Hardware, engine_name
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


class QueueLayout:
    """One batch, spread over the queues of its devices.

    A replay's table starts with the batch's own table. Then come the replay's *epoch*,
    each device's timeline value, each ring's position, and the views that were pinned
    for this replay.

    A queue announces a point by setting its signal to the epoch plus that point. The
    host starts a replay by setting the *kick-off* signals to the epoch. Each replay's
    epoch is `stride` above the last, so no signal is ever reset.

    Attributes:
        actions_by_queue: The schedule.
        slots: The layout of the whole table, as in `Batch.slots`.
        postings: For each send and receive, its ring, and how many of the batch's
            postings to that ring come before it.
        borrowed: For each direct copy between devices, `dst` and `src` as the queue
            that runs it refers to them.
        kicks: The kick-off signal of each peer group.
    """

    def __init__(self, batch: Batch, devices: Sequence[Hardware] = ()) -> None:
        """Schedule the batch. `devices` take part even if they have no command."""
        self.batch = batch
        ends: list[Any] = [(node.driver, node.target) for node in batch.nodes]
        self.devices: list[Hardware] = [*dict.fromkeys(itertools.chain(devices, *ends))]
        pairs = list(itertools.starmap(cache(self._connect), ends))
        self.actions_by_queue = self._schedule(ends, pairs)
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
        return (
            len(self.actions_by_queue) == 1
            and device.in_order
            and device.counts_submissions
        )

    def acquire(self) -> None:
        """Make the signals and the fixed mappings.

        If this fails halfway, `release` still undoes what was done.
        """
        makers: dict[Queue, Hardware] = {}
        for queue, actions in self.actions_by_queue.items():
            device = self.devices[queue.device]
            # A single queue gets the whole replay at once, and so needs no kick-off.
            if len(self.actions_by_queue) > 1 and device.peer_group not in self.kicks:
                self.kicks[device.peer_group] = device.new_signal("the kick-off")
            for action in actions:
                if type(action) is Wait:
                    setter = self.devices[action.queue.device]
                    if setter.peer_group == device.peer_group:
                        makers.setdefault(action.queue, setter)
                    else:
                        makers[action.queue] = next(
                            d for d in self.devices if d.is_host
                        )
                elif type(action) is Run and action.part == "whole":
                    self._borrow(device, action.command)
        for queue, maker in makers.items():
            self.signals[queue] = maker.new_signal(self.name(queue))

    def release(self) -> None:
        unpin(self.mappings.fixed_pins)
        for signal in (*self.signals.values(), *self.kicks.values()):
            signal.free()

    def name(self, queue: Queue) -> str:
        return f"{self.devices[queue.device].name} {engine_name(queue.engine)}"

    def explain(self, label: Callable[[int], str]) -> Iterator[str]:
        for queue, actions in self.actions_by_queue.items():
            texts = [self._describe(action, label) for action in actions]
            yield f"{self.name(queue)}: " + "; ".join(
                texts if queue.engine else ["join", *texts, "advance the timeline"]
            )

    def _describe(
        self, action: _schedule.QueueAction, label: Callable[[int], str]
    ) -> str:
        if isinstance(action, Wait):
            return f"wait for {self.name(action.queue)} at {action.point}"
        if isinstance(action, Announce):
            return f"signal {action.point}"
        verb = "run" if action.part == "whole" else action.part
        return f"{verb} {label(action.command)}"

    def _connect(self, source: Hardware, target: Hardware) -> QueuePair | None:
        """The rings for a copy, or None if one device can reach the other's memory."""
        if source.peer_group == target.peer_group:
            return None
        if source.is_host != target.is_host:
            group = (target if source.is_host else source).peer_group
            # The device's peers may have to wait for the host's signals too.
            if all(d.maps_host for d in self.devices if d.peer_group == group):
                return None
        if source.transport is None or source.transport is not target.transport:
            raise BatchRefused(
                f"no transport leads from {source.name} to {target.name}"
            )
        return source.transport.connect(source.peer_group, target.peer_group)

    def _schedule(
        self, ends: list[tuple[Hardware, Hardware]], pairs: list[QueuePair | None]
    ) -> dict[Queue, list[_schedule.QueueAction]]:
        numbers, nodes = {d: i for i, d in enumerate(self.devices)}, self.batch.nodes
        first, engines = self.devices[0], list(map(_is_for_engine, nodes))
        if (
            len(numbers) == 1
            and first.in_order
            and not (first.copy_queues and any(engines))
        ):
            # A single in-order queue needs no waits. That saves finding the
            # dependencies, which is most of the work.
            return {Queue(0): list(map(Run, range(len(nodes))))}
        commands = [
            _schedule.Command(numbers[source], numbers[target], after, for_engine, pair)
            for (source, target), after, for_engine, pair in zip(
                ends, self.batch.dependencies, engines, pairs, strict=True
            )
        ]
        traits = [
            _schedule.DeviceTraits(d.peer_group, d.copy_queues, d.in_order, d.is_host)
            for d in numbers
        ]
        return _schedule.schedule(commands, traits)

    def _borrow(self, device: Hardware, command: int) -> None:
        node = self.batch.nodes[command]
        if type(node) is TransferNode:
            self.borrowed[command] = (
                self.mappings.borrow(device, node.dst, cast(Hardware, node.target)),
                self.mappings.borrow(device, node.src, cast(Hardware, node.driver)),
            )
