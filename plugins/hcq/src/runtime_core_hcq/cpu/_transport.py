"""The transport between `cpu` peer groups: rings in this process's memory.

There is no network card, so the queue that posts a receive also moves the bytes.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from runtime_core.backend import QueuePair, Slot, Transport, View
from runtime_core_hcq.cpu import _processor
from runtime_core_hcq.cpu._packets import PacketEncoder, PacketRing
from runtime_core_hcq.cpu._signals import new_queue
from runtime_core_queues import Patch, fixed_operand


class _Ring(PacketRing):
    @cached_property
    def _queue(self) -> _processor.Queue:
        return new_queue(self.name)

    def post(self, position: int, view: View) -> None:
        encoder = PacketEncoder(self._queue, [np.dtype(np.int64)])
        encoder.post(self, Patch(Slot(0)), fixed_operand(view))
        encoder.finish()((position,))


class InProcessTransport(Transport):
    def __init__(self) -> None:
        self._pairs: dict[tuple[object, object], QueuePair] = {}

    def connect(self, source: object, target: object) -> QueuePair:
        if (source, target) not in self._pairs:
            send = _Ring(f"the sends from {source} to {target}")
            receive = _Ring(f"the receives of {target} from {source}", send)
            self._pairs.setdefault((source, target), QueuePair(send, receive))
        return self._pairs[source, target]
